"""`create_causal_mask` and its kin used to take `input_embeds`, and `cache_position` after the mask."""

import functools
import inspect
from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache

from ..._find import USUAL_KEYWORD, model_keyword
from ...port import _static
from .._imports.names import serve_changed
from .._inspection.written_for import MASK_BUILDERS

_RENAMED = {"input_embeds": "inputs_embeds"}
_OLD_ORDER = (
    *("config", "input_embeds", "attention_mask", "cache_position", USUAL_KEYWORD, "position_ids"),
    *("or_mask_function", "and_mask_function"),
)


class _Positioned:
    """A model's own cache class, which derives from nothing, and answers the mask builders as they used to ask."""

    def __init__(self, cache: Any, positions: Tensor) -> None:
        self._cache, self._positions = cache, positions

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def get_query_offset(self, layer_idx: int = 0) -> int:
        return int(self._positions[0])

    get_seq_length = get_query_offset

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> Any:
        return self._cache.get_mask_sizes(self._positions, layer_idx)


def _taking_old_arguments(stock: Any) -> Any:
    names = inspect.signature(stock).parameters
    if "input_embeds" in names:
        return stock
    renamed = {**_RENAMED, USUAL_KEYWORD: model_keyword(names)}

    @functools.wraps(stock)
    def build(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 3 and isinstance(args[3], Tensor):
            args, kwargs = (), {**dict(zip(_OLD_ORDER, args, strict=False)), **kwargs}
        if "cache_position" not in names and (positions := kwargs.pop("cache_position", None)) is not None:
            # Now the cache says where the new tokens are.
            _static.before_pass(cache := kwargs.get(USUAL_KEYWORD), positions)
            if cache is not None and not isinstance(cache, Cache):
                kwargs[USUAL_KEYWORD] = _Positioned(cache, positions)
        return stock(*args, **{renamed.get(name, name): value for name, value in kwargs.items()})

    return build


def install() -> None:
    for name in (*MASK_BUILDERS, "create_masks_for_generate"):
        serve_changed(name, "mask-builder-arguments", _taking_old_arguments)
