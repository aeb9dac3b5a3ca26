"""`quantized_cache`: the release's own quantized cache, with its bugs fixed."""

import copy
import importlib.util
import inspect
from typing import Any, cast

import torch
import transformers
from torch import Tensor
from transformers import cache_utils

from .._errors import unavailable
from .._storage.base import SIDES
from .._storage.detect import storage_for
from .._storage.quantized import QuantizedStorage
from .._validate import check_dtype, positive_count, token_count
from .._view.view import view
from .common import WholeCacheMethods, check_only_attention, decoder_config

_BITS = {"hqq": (4, 1, 2, 3, 8), "quanto": (4, 2), "fp8": (8,)}  # The first is the default.
_STOCK = getattr(cache_utils, "QuantizedCache", None)
_STOCK_ARGUMENTS = inspect.signature(_STOCK.__init__).parameters if _STOCK else {}


class _Fixed(WholeCacheMethods):
    """Keeps the stock storage, and takes every length from what is stored in it."""

    is_croppable = True

    def _storage(self) -> QuantizedStorage:
        return cast(QuantizedStorage, storage_for(self))

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        return self._storage().append(layer_idx, key_states, value_states)

    # On 4.54-4.55 the stock length drifts after a flush, and the mask covers only the residual.
    def get_seq_length(self, layer_idx: int | None = 0, cache_position: Any = None) -> int:
        return self._storage().stored(layer_idx or 0)

    def get_mask_sizes(self, query: Tensor | int, layer_idx: int = 0) -> tuple[int, int]:
        return self._storage().stored(layer_idx) + (query if isinstance(query, int) else len(query)), 0

    # The stock versions of these act on the residual alone.
    def reorder_cache(self, beam_idx: Tensor) -> None:
        view(self).reorder(beam_idx)

    def batch_select_indices(self, indices: Any) -> None:
        if len(view(self)):
            view(self).reorder(self._all_rows()[torch.as_tensor(indices).cpu()])

    def batch_repeat_interleave(self, repeats: int) -> None:
        if len(view(self)):
            view(self).reorder(self._all_rows().repeat_interleave(repeats))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # quanto's tensors cannot be copied. A packed part is never changed in place, so copies share it.
        storage = self._storage()
        packed = (storage.packed(layer, side) for layer in range(storage.slots()) for side in SIDES)
        memo.update({id(part): part for part in packed if isinstance(part, Tensor)})
        memo[id(self)] = twin = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    def _all_rows(self) -> Tensor:
        return torch.arange(len(view(self)[0][0]))


def _base(name: str) -> Any:
    # Up to 4.53 each backend has a class of its own.
    return getattr(cache_utils, name) if "cache_config" in _STOCK_ARGUMENTS else _STOCK or cache_utils.Cache


# Stored pickles name these three classes.
class MendedHQQCache(_Fixed, _base("HQQQuantizedCache")):  # type: ignore[misc]
    pass


class MendedQuantoCache(_Fixed, _base("QuantoQuantizedCache")):  # type: ignore[misc]
    pass


class MendedFp8Cache(_Fixed, _base("QuantizedCache")):  # type: ignore[misc]
    pass


def quantized_cache(
    config: Any,
    *,
    backend: str = "hqq",
    bits: int | None = None,
    residual_length: int | None = None,
    group_size: int | None = None,
    dtype: torch.dtype | None = None,
) -> Any:
    """Make an empty quantized cache for the model that has this `config`.

    `bits` is 4 by default. Groups of `group_size` (64) numbers share a scale, and up to `residual_length` (128) new
    tokens wait in full precision. fp8 has 8 bits and neither option. Without `dtype` the cache follows the model.
    """
    backend = str(backend).strip().lower()
    if backend not in _BITS:
        raise ValueError(f"backend must be one of {', '.join(_BITS)}, not {backend!r}")
    options = _options(backend, bits, residual_length, group_size)
    check_dtype(dtype)
    config = decoder_config(config, "QuantizedCache", None)
    check_only_attention(config, "QuantizedCache")
    if getattr(config, "num_kv_shared_layers", 0) and "config" not in _STOCK_ARGUMENTS:
        raise unavailable("QuantizedCache", "layers that share keys would read only the residual")
    _check_backend(backend)
    kind: Any = {"hqq": MendedHQQCache, "quanto": MendedQuantoCache, "fp8": MendedFp8Cache}[backend]
    if "cache_config" in _STOCK_ARGUMENTS:
        cache = kind(cache_utils.QuantizedCacheConfig(backend.replace("hqq", "HQQ"), **options))
    elif "config" in _STOCK_ARGUMENTS:
        # From 5.14 a sliding model is refused, although its mask works on layers that keep every token.
        cache = kind(backend, transformers.LlamaConfig(num_hidden_layers=config.num_hidden_layers), **options)
    else:
        cache = kind(backend, **options)
    cache._kvcompat_rows, cache._kvcompat_dtype = {}, dtype
    return cache


def _options(backend: str, bits: int | None, residual_length: int | None, group_size: int | None) -> dict[str, int]:
    bits = _BITS[backend][0] if bits is None else token_count("bits", bits)
    if bits not in _BITS[backend]:
        raise ValueError(f"bits must be one of {sorted(_BITS[backend])} for {backend}, not {bits}")
    if backend == "fp8":
        if residual_length is not None or group_size is not None:
            raise ValueError("fp8 has one scale and no residual, so it takes neither group_size nor residual_length")
        return {}
    group_size = 64 if group_size is None else positive_count("group_size", group_size)
    if bits != 3 and group_size * bits % 8:
        raise ValueError(f"group_size must be a multiple of {8 // bits} for {bits} bits, not {group_size}")
    residual_length = 128 if residual_length is None else token_count("residual_length", residual_length)
    return {"nbits": bits, "q_group_size": group_size, "residual_length": residual_length}


def _check_backend(backend: str) -> None:
    if _STOCK is None:
        raise unavailable("QuantizedCache", "this release has none; they begin with 4.42")
    if backend == "fp8":
        if not hasattr(cache_utils, "Fp8QuantizedLayer"):
            raise unavailable("QuantizedCache", "this release has no fp8 backend; it begins with 5.21")
        return
    # quanto became optimum-quanto in 4.46.
    # https://github.com/huggingface/transformers/pull/31732
    is_renamed = backend == "quanto" and hasattr(transformers.utils, "is_optimum_quanto_available")
    module = "optimum.quanto" if is_renamed else backend
    if not (importlib.util.find_spec(module.partition(".")[0]) and importlib.util.find_spec(module)):
        package = module.replace(".", "-")
        raise ModuleNotFoundError(f"the {backend} backend is not installed: pip install {package}", name=module)
