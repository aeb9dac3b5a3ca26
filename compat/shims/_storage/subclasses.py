"""A subclass that counts its own tokens may keep some of them outside its keys and values, as KIVI does."""

import torch
from torch import Tensor

from .._errors import unsupported
from .._probes import is_running
from .base import Storage, other_tensors
from .layers import LayerStorage
from .lineage import original_class
from .lists import ListStorage
from .processor import ProcessorStorage

_PACKED = (torch.uint8, torch.int8, torch.int32)


def looks_like_tokens(tensor: Tensor) -> bool:
    """Scores and positions, which a cache that evicts may keep, have fewer axes."""
    return tensor.ndim >= 4 or (tensor.ndim > 1 and tensor.dtype in _PACKED)


class _CountingItself(Storage):
    __slots__ = ()

    def plain(self, layer: int) -> None:
        return None

    def check_readable(self, layer: int | None = None) -> None:
        cache = self.cache
        names = other_tensors(cache, self.known_state, looks_like_tokens)
        # Its own methods may use a view, and know what it shows.
        kind = original_class(cache)
        if layer is None or not names or any(is_running(own, cache) for own in (kind.update, kind.get_seq_length)):
            return
        try:
            counted = int(cache.get_seq_length(layer))
        except TypeError:  # It takes no layer.
            counted = int(cache.get_seq_length())
        shown = self.counted(layer)
        if counted > shown + self.eviction(layer).tokens:
            raise unsupported(
                cache, f"layer {layer} shows {shown} of its {counted} tokens, and the rest may be in `{names[0]}`"
            )


class _Lists(_CountingItself, ListStorage):
    __slots__ = ()


class _Processor(_CountingItself, ProcessorStorage):
    __slots__ = ()


class _Layers(_CountingItself, LayerStorage):
    __slots__ = ()


COUNTING_ITSELF: dict[type[Storage], type[Storage]] = {
    ListStorage: _Lists,
    ProcessorStorage: _Processor,
    LayerStorage: _Layers,
}
