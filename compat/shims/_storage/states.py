"""State that is not a list of keys and values, such as linear attention's. All of it has the batch on one axis."""

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from .._errors import unsupported
from .lineage import is_layer_class

# What a cache remembers of the positions that an image took: for each row, the next position less the tokens seen;
# and the count of tokens from which that holds.
POSITION_SHIFTS = "_kvcompat_shifts"

_BATCH_SIZES = ("batch_size", "max_batch_size")
_LAYER_SIZES = ("sliding_window", "number_of_states", "config")


def is_stock(owner: object) -> bool:
    return type(owner).__module__.startswith("transformers.")


def _is_cache_object(value: object) -> bool:
    return type(value).__name__.endswith(("Cache", "Layer")) and hasattr(value, "__dict__")


def _tensors(state: Any) -> Iterator[tuple[Tensor, int]]:
    """Give each tensor with the axis of its rows."""
    if isinstance(state, Tensor):
        yield state, 0
    elif isinstance(state, (dict, list, tuple)):
        for item in state.values() if isinstance(state, dict) else state:
            yield from _tensors(item)
    elif _is_cache_object(state):
        is_whole = type(state).__name__.endswith("Cache") and not is_layer_class(type(state))
        for value in vars(state).values():
            # Mamba's own cache stacks its layers in one tensor.
            yield from [(value, 1)] if is_whole and isinstance(value, Tensor) else _tensors(value)


def batch_size(state: Any) -> int | None:
    """None means that it holds nothing yet. Tensors of fewer than two axes are counters and placeholders."""
    return next((int(tensor.shape[axis]) for tensor, axis in _tensors(state) if tensor.ndim > 1), None)


def _changed(state: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Objects, lists and dictionaries are changed in place, since others may hold them."""
    if isinstance(state, Tensor):
        return change(state)
    if isinstance(state, tuple):
        return tuple(_changed(item, change) for item in state)
    if isinstance(state, list):
        state[:] = [_changed(item, change) for item in state]
    elif isinstance(state, dict):
        state.update({name: _changed(item, change) for name, item in state.items()})
    elif _is_cache_object(state):
        _changed(vars(state), change)
    return state


def with_rows(cache: object, state: Any, rows: Tensor, batch: int) -> Any:
    """Reorder `state`, which belongs to `cache`. An axis may hold each row's heads too, as Bloom's does."""
    chosen = {}
    for tensor, axis in _tensors(state):
        if tensor.ndim < 2 or not tensor.shape[axis]:
            continue
        if tensor.shape[axis] % batch:
            raise unsupported(cache, f"it holds a tensor of shape {list(tensor.shape)} for a batch of {batch}")
        by_row = tensor.unflatten(axis, (batch, -1))
        chosen[id(tensor)] = by_row.index_select(axis, rows.to(tensor.device)).flatten(axis, axis + 1), tensor
    if _is_cache_object(state):
        vars(state).update({name: len(rows) for name in _BATCH_SIZES if vars(state).get(name) == batch})
    return _changed(state, lambda tensor: chosen.get(id(tensor), (tensor,))[0])


def tensors_in(state: Any) -> list[Tensor]:
    return [tensor for tensor, _ in _tensors(state)]


def cloned(cache: Any) -> Any:
    """Like deepcopy, which refuses tensors that have a gradient."""
    return copy.deepcopy(cache, {id(tensor): tensor.clone() for tensor in tensors_in(cache)})


def emptied(cache: object, layer: Any) -> Any:
    """Make a layer anew. Its own reset() would keep the batch size, and on some releases its tokens."""
    parameters = inspect.signature(type(layer)).parameters
    takes_any = any(found.kind is found.VAR_KEYWORD for found in parameters.values())
    sizes = {name: vars(layer)[name] for name in _LAYER_SIZES if name in vars(layer)}
    try:
        return type(layer)(**{name: size for name, size in sizes.items() if takes_any or name in parameters})
    except (TypeError, AttributeError) as error:
        raise unsupported(
            cache, f"a {type(layer).__name__} cannot be emptied; make a new one with cache_for"
        ) from error
