"""A read of a quantized or offloaded layer is a copy. An edit of it in place is written back, as if it were none."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import unsupported
from .._storage.base import Side, Storage


class _CopiedLayer:
    def __init__(self, storage: Storage, layer: int, side: Side, tensor: Tensor) -> None:
        self._storage, self._layer, self._side, self.tensor = storage, layer, side, tensor
        self._entry = weakref.ref(storage.raw(layer, side))
        self._has_pending_rows = storage.has_pending_rows(layer)  # Writing one side then rewrites the other.

    def write_back(self) -> None:
        storage, layer, side = self._storage, self._layer, self._side
        if self._entry() is not storage.raw(layer, side):
            if storage.stored(layer) != self.tensor.shape[2]:
                return  # The cache has moved on. A dynamic one has other tensors by then too.
            if not self._has_pending_rows:
                reason = f"layer {layer} has changed since it was read; read it again before an edit in place"
                raise unsupported(storage.cache, reason)
        storage.put(layer, side, self.tensor)
        self._entry, self._has_pending_rows = weakref.ref(storage.raw(layer, side)), False


class LayerCopy(Tensor):  # type: ignore[misc]
    """What is computed from it is a plain tensor, unless it shares its memory."""

    _source: _CopiedLayer

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        copies = [given for given in tree_leaves((args, kwargs)) if isinstance(given, cls)]
        with torch._C.DisableTorchFunctionSubclass():
            versions = [_version(given) for given in copies]
            result = function(*args, **(kwargs or {}))
            for given, version in zip(copies, versions, strict=True):
                if _version(given) != version:
                    given._source.write_back()
            return tree_map_only(Tensor, lambda tensor: _linked(tensor, copies), result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return plain(self).__deepcopy__(memo)

    def __repr__(self, **options: Any) -> str:
        return repr(plain(self))


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _linked(tensor: Tensor, copies: list[LayerCopy]) -> Tensor:
    is_new = type(tensor) is Tensor and tensor.layout == torch.strided
    shared = (given for given in copies if given.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr())
    return tensor if not is_new or (given := next(shared, None)) is None else _wrapped(tensor, given._source)


def _wrapped(tensor: Tensor, source: _CopiedLayer) -> LayerCopy:
    wrapped: LayerCopy = tensor.as_subclass(LayerCopy)
    wrapped._source = source
    return wrapped


def written_back(storage: Storage, layer: int, side: Side, tensor: Tensor) -> Tensor:
    if type(tensor) is not Tensor or tensor is storage.raw(layer, side):
        return tensor
    if tensor.is_inference():  # Such a tensor does not count its changes.
        with torch.inference_mode(False):
            tensor = tensor.clone()
    return _wrapped(tensor, _CopiedLayer(storage, layer, side, tensor))


def plain(tensor: Any) -> Any:
    if not isinstance(tensor, LayerCopy):
        return tensor
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.as_subclass(Tensor)
