"""`create_causal_mask` and its kin took `input_embeds` until 5.1, and `cache_position` after the mask until 5.3."""

import functools
import inspect
from typing import Any

from torch import Tensor

from ..._find import USUAL_KEYWORD, model_keyword
from .._names import serve_changed
from .._written_for import MASK_BUILDERS

_RENAMED = {"input_embeds": "inputs_embeds"}


def _taking_old_arguments(stock: Any) -> Any:
    names = inspect.signature(stock).parameters
    if "input_embeds" in names:
        return stock
    renamed = {**_RENAMED, USUAL_KEYWORD: model_keyword(names)}

    @functools.wraps(stock)
    def build(*args: Any, **kwargs: Any) -> Any:
        if "cache_position" not in names:  # The cache says where the new tokens are.
            kwargs.pop("cache_position", None)
            if len(args) > 3 and isinstance(args[3], Tensor):
                args = (*args[:3], *args[4:])
        return stock(*args, **{renamed.get(name, name): value for name, value in kwargs.items()})

    return build


def install() -> None:
    for name in (*MASK_BUILDERS, "create_masks_for_generate"):
        serve_changed(name, "mask-builder-arguments", _taking_old_arguments)
