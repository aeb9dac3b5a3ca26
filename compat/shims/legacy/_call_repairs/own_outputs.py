"""From 5.24 `generate` looks for the cache only under `cache`. An output class of a model's own has an older name."""

import inspect
import operator
from typing import Any

from transformers.utils import ModelOutput

from ..._find import USUAL_KEYWORD
from .._inspection.callers import is_old_module
from .._state.mode import MODE, on_each_subclass

_OTHER_NAMES = ("cache_params", "state", "mems", "past_buckets_states")
_IS_RENAMED = isinstance(vars(ModelOutput).get(USUAL_KEYWORD), property)


def pass_cache_on(outputs: Any, model_kwargs: dict[str, Any], place: Any) -> None:
    if not _IS_RENAMED or not isinstance(outputs, dict) or dict.__contains__(outputs, "cache"):
        return
    for name in (USUAL_KEYWORD, *_OTHER_NAMES):
        if (cache := dict.get(outputs, name)) is not None:
            MODE.note_repair("output-field", place)
            model_kwargs["cache" if name == USUAL_KEYWORD else name] = cache


def _visit(cls: Any) -> None:
    fields = inspect.get_annotations(cls)
    if (
        is_old_module(cls.__module__)
        and USUAL_KEYWORD in fields
        and not hasattr(cls, "cache")
        and "cache" not in fields
    ):
        MODE.patch(cls, "cache", property(operator.attrgetter(USUAL_KEYWORD)))


def install() -> None:
    if _IS_RENAMED:
        on_each_subclass(ModelOutput, _visit)
