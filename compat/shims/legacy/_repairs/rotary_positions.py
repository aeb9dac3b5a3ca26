"""`apply_rotary_pos_emb` looked up `position_ids` in tables, then ignored them, and from 5.0 does not take them."""

import functools
import inspect
from typing import Any

from torch import Tensor

from .._names import serve_changed


def _taking_positions(stock: Any) -> Any:
    # With kernels installed it is a module.
    parameters = inspect.signature(stock if inspect.isroutine(stock) else stock.forward).parameters
    positions = parameters.get("position_ids")
    if list(parameters)[:4] != ["q", "k", "cos", "sin"] or (positions and positions.default is positions.empty):
        return stock

    @functools.wraps(stock, updated=())
    def apply(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *more: Any, **options: Any) -> Any:
        position_ids = options.pop("position_ids", None)
        if more and not isinstance(more[0], int):
            position_ids, more = more[0], more[1:]
        if more:
            options["unsqueeze_dim"] = more[0]
        if position_ids is not None and cos.ndim == 2 and options.get("unsqueeze_dim", 1):
            cos, sin = cos[position_ids], sin[position_ids]
        return stock(q, k, cos, sin, **options)

    return apply


def install() -> None:
    serve_changed("apply_rotary_pos_emb", "rotary-position-ids", _taking_positions)
