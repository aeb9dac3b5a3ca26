"""A model that was given no cache returned tuples until 4.47. torch.jit can trace those, and no cache object."""

from itertools import zip_longest
from typing import Any

from transformers.cache_utils import Cache

from ..._storage.lineage import halves
from .._inspection.callers import caller
from .._state.mode import MODE


class _Traceable(tuple[Any, ...]):
    """Code that takes the tensors out of the cache itself still can."""

    cache: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cache, name)


def _tensors(cache: Any) -> list[Any]:
    """Not through the old lists, which measure each tensor, and so make the tracer warn."""
    if (both := halves(cache)) is not None:
        return [own + cross for own, cross in zip_longest(*map(_tensors, both), fillvalue=())]
    if "layers" in vars(cache):
        return [(layer.keys, layer.values) for layer in cache.layers if hasattr(layer, "keys")]
    return list(zip(cache.key_cache, cache.value_cache, strict=True))


def _traceable(item: Any) -> Any:
    if not isinstance(item, Cache):
        return item
    MODE.note_repair("traced-cache", caller())
    layers = _Traceable(_tensors(item))
    layers.cache = item
    return layers


def with_traceable_cache(output: Any) -> Any:
    if isinstance(output, tuple):
        return tuple(map(_traceable, output))
    for name, item in list(output.items()) if isinstance(output, dict) else ():
        output[name] = _traceable(item)
    return output
