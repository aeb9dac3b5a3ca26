"""From 4.54 beam search calls a model's `_reorder_cache` for cache objects too. An older one turns them into tuples."""

from typing import Any

from transformers import PreTrainedModel

from ...port._lists import HAS_LAYERS
from .._inspection.callers import adapter_of, is_adapter, old_function
from .._inspection.written_for import note_repair, written_for
from .._state.mode import MODE, on_each_subclass


class _OnlyForTuples:
    """A descriptor, since the method may be static."""

    def __init__(self, own: Any) -> None:
        self.__func__ = own

    def __get__(self, model: Any, cls: Any = None) -> Any:
        own = self.__func__.__get__(model, cls)
        if model is None or not written_for(type(model)).reorders_only_tuples:
            return own

        @adapter_of(own)
        def reorder(*args: Any, **kwargs: Any) -> Any:
            if len(args) != 2 or not hasattr(args[0], "reorder_cache"):
                return own(*args, **kwargs)
            note_repair("reorder-cache", type(model))
            args[0].reorder_cache(args[1])
            return args[0]

        return reorder


def _visit(cls: Any) -> None:
    own = vars(cls).get("_reorder_cache")
    if old_function(own) and not isinstance(own, _OnlyForTuples) and not is_adapter(own):
        MODE.patch(cls, "_reorder_cache", _OnlyForTuples(own))


def install() -> None:
    if HAS_LAYERS:
        on_each_subclass(PreTrainedModel, _visit)
