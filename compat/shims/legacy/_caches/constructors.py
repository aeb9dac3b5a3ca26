"""The old ways to make a cache: constructor forms, and pickles."""

import inspect
from collections.abc import Callable
from typing import Any

from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache

from ...port import _static
from ...port._lists import HAS_LAYERS, HAS_PROCESSORS, forget_edits, set_counter
from ...port._refusals import refusal
from ...port._tuples import fill
from .._inspection.callers import note_caller
from .._inspection.restoring import restore
from .._state.mode import MODE
from . import static

_STATIC_CLASSES = ("StaticCache", "SlidingWindowCache", "HybridCache", "HybridChunkedCache", "OffloadedStaticCache")
_OLD_STATIC_ORDER = ("config", "max_batch_size", "max_cache_len", "device", "dtype", "layer_device_map")


def _dynamic_init(cache: Any, data: Any = None, *args: Any, **kwargs: Any) -> None:
    if kwargs.get("cache_processor") is not None and not HAS_PROCESSORS:
        raise refusal("Only 4.54 and 4.55 had cache processors", "Use kvcompat.quantized_cache or ListCache.")
    forget_edits(cache)
    old = [kwargs.pop(name, None) for name in ("_distributed_cache_data", "num_hidden_layers")]
    pairs = next((given for given in (data, old[0], kwargs.pop("ddp_cache_data", None)) if given is not None), None)
    pairs = [] if pairs is None or isinstance(pairs, int) else list(pairs)
    if any(given is not None for given in old) or isinstance(data, int):
        note_caller("DynamicCache's old arguments")
    if "config" in inspect.signature(DynamicCache.__init__).parameters:
        DynamicCache.__init__(cache, pairs or None, *args, **kwargs)
        return
    # The pairs are refused to 4.44, dropped to 4.49, and shifted on 4.54-4.55.
    DynamicCache.__init__(cache, **kwargs)
    for layer, (keys, values) in enumerate(pairs):
        DynamicCache.update(cache, keys, values, layer)


def static_init(construct: Callable[..., None]) -> Callable[..., None]:
    accepted = inspect.signature(construct).parameters
    takes_batch = "offloading" not in inspect.signature(cache_utils.StaticCache.__init__).parameters

    def init(cache: Any, *args: Any, **kwargs: Any) -> None:
        has_two_sizes = (len(args) > 2 and not isinstance(args[2], bool)) or (
            len(args) == 2 and "max_cache_len" in kwargs
        )
        if not (has_two_sizes or kwargs.keys() & {"batch_size", "max_batch_size"}):
            construct(cache, *args, **kwargs)
            return
        note_caller(f"{type(cache).__name__}'s old arguments")
        options = {**dict(zip(_OLD_STATIC_ORDER, args, strict=False)), **kwargs}
        batch = max(options.pop(name, None) or 0 for name in ("batch_size", "max_batch_size"))
        config = options["config"]
        options["max_cache_len"] = options.get("max_cache_len") or config.max_position_embeddings
        if takes_batch:
            options["batch_size" if "batch_size" in accepted else "max_batch_size"] = batch
            construct(
                cache,
                **{name: value for name, value in options.items() if value is not None or name == "device" in accepted},
            )
        else:
            construct(cache, config=config, max_cache_len=options["max_cache_len"])
            vars(cache)[_static.ROOM] = options["max_cache_len"]
            _static.remember_shape(cache, config, batch, options.get("dtype"), options.get("device"))

    return init


def _stored_pairs(state: dict[str, Any]) -> list[Any]:
    if "key_cache" in state:
        pairs = zip(state["key_cache"], state["value_cache"], strict=True)
        return [(keys, values) if len(keys) else (None, None) for keys, values in pairs]
    return [(layer.keys, layer.values) for layer in state["layers"]]


def _is_current(cache: Any, state: dict[str, Any]) -> bool:
    if getattr(cache, "_kvcompat_lists", False) or not state.keys() & {"key_cache", "layers"}:
        return True
    if not HAS_LAYERS:
        return "layers" not in state and ("seen_tokens" not in state or not hasattr(Cache, "seen_tokens"))
    if "layers" not in state:  # Some of transformers' own classes keep lists.
        return "key_cache" in vars(type(cache)) or type(cache).__module__.startswith("transformers.models.")
    marks = vars(cache_utils.DynamicLayer()).keys() & {"is_initialized"}
    layers = [layer for layer in state["layers"] if isinstance(layer, cache_utils.CacheLayerMixin)]
    is_of_processor_era = "cache_processor" in state and not HAS_PROCESSORS
    return not is_of_processor_era and all(marks <= vars(layer).keys() for layer in layers)


def _setstate(inherited: Any) -> Callable[[Any, Any], None]:
    def setstate(cache: Any, state: Any) -> None:
        if isinstance(state, dict) and inherited is None:
            # https://github.com/huggingface/transformers/pull/32168
            state = {**state, **state.get("_modules", {})}  # From 4.44 to 4.49 a cache was a Module.
            if "seen_tokens" in state and getattr(cache, "_kvcompat_lists", False):
                state["_seen_tokens"] = state.pop("seen_tokens")
        if not isinstance(state, dict) or _is_current(cache, state):
            if inherited:
                inherited(cache, state)
            else:
                vars(cache).update(state)
            return
        note_caller("a pickle of an old release")
        layers = {type(layer).__name__ for layer in state.get("layers", ())}
        is_plain = (
            layers <= {"DynamicLayer"} and not state.get("cache_processor") and "_quantized_key_cache" not in state
        )
        if not isinstance(cache, DynamicCache) or not is_plain:
            raise refusal(
                f"This {type(cache).__name__} was pickled with another layout",
                "On the old release save list(kvcompat.view(cache)), and load it with kvcompat.dynamic_cache.",
            )
        DynamicCache.__init__(cache)
        stock = fill(DynamicCache(), _stored_pairs(state))
        old_names = {"key_cache", "value_cache", "seen_tokens", "_seen_tokens", "cache_processor"}
        vars(cache).update({name: value for name, value in state.items() if name not in old_names}, **vars(stock))
        if (seen := state.get("_seen_tokens", state.get("seen_tokens"))) is not None:
            if HAS_LAYERS:
                set_counter(cache, seen)
            else:
                cache._seen_tokens = seen

    return setstate


def install() -> None:
    restore(DynamicCache, __init__=_dynamic_init)
    for kind in {vars(cache_utils)[name] for name in _STATIC_CLASSES if name in vars(cache_utils)}:
        if "__init__" in vars(kind):
            restore(kind, __init__=static_init(kind.__init__))
    MODE.patch(Cache, "__setstate__", _setstate(getattr(Cache, "__setstate__", None)))
    static.install()
