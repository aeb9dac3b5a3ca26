"""From 5.0 loading and tying need what `post_init` sets. A constructor did not have to call it."""

from typing import Any

from transformers import PreTrainedModel

from .._inspection.written_for import note_repair, written_for
from .._state.mode import MODE

_SET_BY_IT = "all_tied_weights_keys"


class _OnFirstUse:
    def __get__(self, model: Any, cls: Any = None) -> Any:
        if model is None or not written_for(type(model)).is_foreign or "init_weights" in vars(model):
            raise AttributeError(_SET_BY_IT)
        note_repair("post-init", type(model))
        vars(model)["init_weights"] = lambda: None  # Its author chose how the weights start.
        try:
            PreTrainedModel.post_init(model)
        finally:
            del vars(model)["init_weights"]
        return vars(model)[_SET_BY_IT]


def install() -> None:
    if hasattr(PreTrainedModel, "get_expanded_tied_weights_keys"):
        MODE.patch(PreTrainedModel, _SET_BY_IT, _OnFirstUse())
