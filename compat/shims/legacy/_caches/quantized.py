"""Quantized caches under the names of 4.42-4.53, and those of 4.54-4.55."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from transformers import cache_utils

from ..._caches.quantized import MendedHQQCache
from ..._storage.base import Side
from ..._storage.detect import storage_for
from ..._storage.lineage import overrides
from ..._storage.quantized import QuantizedStorage
from ...port._lists import HAS_LAYERS, HAS_PROCESSORS, Entries, list_property, recount_quantized
from ...port._refusals import refusal
from .._inspection.callers import note_caller
from .._inspection.restoring import restore

_OPTIONS = ("nbits", "axis_key", "axis_value", "q_group_size", "residual_length")


class CacheConfig:
    """What the old configuration classes had in common."""

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **overrides: Any) -> Any:
        return cls(**{**config_dict, **overrides})

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    def update(self, **changes: Any) -> dict[str, Any]:
        vars(self).update({name: changes.pop(name) for name in list(changes) if name in vars(self)})
        return changes


@dataclasses.dataclass
class QuantizedCacheConfig(CacheConfig):
    backend: str = "quanto"
    nbits: int = 4
    axis_key: int = 0
    axis_value: int = 0
    q_group_size: int = 64
    residual_length: int = 128
    compute_dtype: torch.dtype = torch.float16
    device: str = "cpu"

    def validate(self) -> None:
        allowed = {"nbits": (1, 2, 3, 4, 8), "axis_key": (0, 1, -1), "axis_value": (0, 1, -1)}
        wrong = [name for name, values in allowed.items() if getattr(self, name) not in values]
        wrong += [name for name, least in (("q_group_size", 1), ("residual_length", 0)) if getattr(self, name) < least]
        if wrong:
            raise ValueError(f"`{wrong[0]}` cannot be {getattr(self, wrong[0])}")


def current_options(cache_config: Any) -> Any:
    """Turn a `cache_config` for `generate` into what this release takes."""
    if not HAS_LAYERS or (not hasattr(cache_config, "backend") and not isinstance(cache_config, dict)):
        return cache_config
    options = dict(cache_config if isinstance(cache_config, dict) else vars(cache_config))
    if HAS_PROCESSORS or "backend" not in options:
        return options
    kept = {name: value for name, value in options.items() if name not in ("compute_dtype", "device")}
    return {**kept, "backend": options["backend"].lower()}


def _is_old_config(given: Any) -> bool:
    return hasattr(given, "nbits") and hasattr(given, "residual_length")


def quantized_init(construct: Callable[..., None] | None, backend: str | None) -> Callable[..., None]:
    """Accept one old configuration object, where later releases want a backend and the model's config."""

    def init(cache: Any, *args: Any, **kwargs: Any) -> None:
        given = args[0] if args else kwargs.get("cache_config")
        if construct is not None and not _is_old_config(given):
            construct(cache, *args, **kwargs)
            return
        note_caller(f"{type(cache).__name__}(cache_config)")
        if not _is_old_config(given):
            raise refusal(f"{type(cache).__name__} is gone", "Use kvcompat.quantized_cache(config).")
        if overrides(cache, "update"):
            raise refusal(
                "A quantized cache with its own update() relies on the old storage", "Subclass kvcompat.ListCache."
            )
        name = "" if overrides(cache, "_quantize") else (backend or getattr(given, "backend", "quanto")).lower()
        _build(cache, {"": "", "hqq": "HQQ", "quanto": "Quanto"}[name], given)

    return init


def _build(cache: Any, prefix: str, config: Any) -> None:
    options = {name: getattr(config, name) for name in _OPTIONS}
    # A subclass of the old cache packed by itself. Now the layer, or the processor, does.
    own = {name: staticmethod(getattr(cache, name)) for name in ("_quantize", "_dequantize") if overrides(cache, name)}
    if HAS_PROCESSORS:
        processor = type("Processor", (getattr(cache_utils, f"{prefix}QuantizedCacheProcessor"),), own)
        cache_utils.Cache.__init__(cache, cache_utils.DynamicLayer)
        cache.cache_processor = processor(cache, **options, compute_dtype=config.compute_dtype, device=config.device)
        # The stock class of these two releases miscounts, which gives wrong tokens.
        cache.__class__ = _fixed(cache.__class__)
        cache._kvcompat_rows = {}
        return
    base = getattr(cache_utils, f"{prefix}QuantizedLayer")
    layer = type(base.__name__, (base,), {**own, "__init__": lambda made: base.__init__(made, **options)})
    layer.options, layer.compute_dtype = options, config.compute_dtype  # type: ignore[attr-defined]
    cache_utils.Cache.__init__(cache, layer_class_to_replicate=layer)


@functools.cache
def _fixed(cls: type) -> type:
    return type(cls.__name__, (MendedHQQCache.__bases__[0], cls), {"__module__": __name__})


def _storage(cache: Any) -> QuantizedStorage:
    storage = storage_for(cache)
    if not isinstance(storage, QuantizedStorage):
        raise AttributeError(f"this {type(cache).__name__} is not quantized")
    return storage


class _Packed(Entries):
    storage: QuantizedStorage

    def __init__(self, side: Side, cache: Any) -> None:
        self.storage, self.side = _storage(getattr(cache, "cache", cache)), side

    def peek(self, layer: int) -> Any:
        return self.storage.packed(layer, self.side)

    def put(self, layer: int, entry: Any) -> None:
        if layer >= len(self):
            raise refusal("A packed layer cannot be added by itself", "Assign to kvcompat.view(cache)[i].")
        self.storage.set_packed(layer, self.side, entry)
        recount_quantized(self.storage, layer)


def _of_quantizer(name: str) -> property:
    def assign(cache: Any, value: Any) -> None:
        if name in ("_quantize", "_dequantize"):
            raise refusal(f"The cache's layers do not call its {name}", "Override it in a subclass.")
        if "layers" not in vars(cache):
            return  # A subclass, before it calls super().__init__() with the same options.
        storage = _storage(cache)
        getattr(vars(cache).get("layer_class_to_replicate"), "options", {})[name] = value
        for layer in range(storage.slots()):
            setattr(storage.quantizer(layer), name, value)

    return property(lambda cache: getattr(_storage(cache).quantizer(0), name), assign)


class _ProcessorView:
    """`cache.cache_processor`, as far as it showed the quantized store."""

    def __init__(self, cache: Any) -> None:
        self.cache = cache

    _quantized_keys = list_property("_quantized_keys", functools.partial(_Packed, "keys"))
    _quantized_values = list_property("_quantized_values", functools.partial(_Packed, "values"))

    def __getattr__(self, name: str) -> Any:
        return getattr(_storage(self.cache).quantizer(0), name)


def install() -> None:
    if not HAS_LAYERS:
        return
    stock = cache_utils.QuantizedCache
    for name, backend in {"QuantizedCache": None, "HQQQuantizedCache": "hqq", "QuantoQuantizedCache": "quanto"}.items():
        if inspect.isclass(kind := vars(cache_utils).get(name)):
            restore(kind, __init__=quantized_init(kind.__init__, backend))
    sides: dict[str, Side] = {"_quantized_key_cache": "keys", "_quantized_value_cache": "values"}
    restore(stock, **{name: list_property(name, functools.partial(_Packed, side)) for name, side in sides.items()})
    restore(stock, **{name: _of_quantizer(name) for name in (*_OPTIONS, "_quantize", "_dequantize")})
    restore(stock, compute_dtype=property(_of_quantizer("compute_dtype").fget))
    if not HAS_PROCESSORS:
        restore(
            cache_utils.Cache, cache_processor=property(lambda c: _ProcessorView(c) if isinstance(c, stock) else None)
        )
