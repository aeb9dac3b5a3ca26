"""Every model had `generate` until 4.51. The Auto classes add it back, and importing a class directly does not."""

import functools
from typing import Any

from transformers import GenerationMixin, PreTrainedModel

from .._inspection.written_for import note_repair, written_for
from .._state.mode import MODE
from .._state.wrapping import wrap


def _construct(stock: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    # Not when the class is defined: a subclass that then names GenerationMixin first would have no order of bases.
    cls = type(model)
    if not issubclass(cls, GenerationMixin) and written_for(cls).expects_generate:
        note_repair("generation-mixin", cls)
        MODE.on_exit(functools.partial(setattr, cls, "__bases__", cls.__bases__))
        cls.__bases__ = (*cls.__bases__, GenerationMixin)
    stock(model, *args, **kwargs)


def install() -> None:
    if not issubclass(PreTrainedModel, GenerationMixin):
        wrap(PreTrainedModel, "__init__", _construct)
