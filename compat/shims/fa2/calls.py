"""Gets in front of every call to a FlashAttention kernel, wherever its functions were imported."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch

from .._patching import listed, rebind_everywhere, shared
from . import contract
from .entry_points import entry_points, import_packages
from .newer import OWN_PARAMETERS, check_newer

Listener = Callable[[str, tuple[Any, ...], dict[str, Any]], None]


# These take their arguments as flash-attn's functions do.
def _dense(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> None:
    contract.check_dense(q, k, v, wrapped=True)


def _varlen(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: Any = None,
    max_seqlen_k: Any = None,
    *options: Any,
    block_table: Any = None,
    **__: Any,
) -> None:
    block_table = options[8] if len(options) > 8 else block_table
    contract.check_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table, wrapped=True)


def _kvcache(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    k: Any = None,
    v: Any = None,
    rotary_cos: Any = None,
    rotary_sin: Any = None,
    cache_seqlens: Any = None,
    cache_batch_idx: Any = None,
    cache_leftpad: Any = None,
    block_table: Any = None,
    *_: Any,
    **__: Any,
) -> None:
    rows = cache_batch_idx, cache_leftpad, block_table
    contract.check_kvcache(q, k_cache, v_cache, k, v, cache_seqlens, *rows, wrapped=True)


def _varlen_qkvpacked(qkv: Any, cu_seqlens: Any, max_seqlen: Any, *_: Any, **__: Any) -> None:
    q, k, v = qkv.unbind(-3)
    _varlen(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)


_CHECKS: dict[str, Callable[..., None]] = {
    "flash_attn_func": _dense,
    "flash_attn_qkvpacked_func": lambda qkv, *_, **__: _dense(*qkv.unbind(-3)),
    "flash_attn_kvpacked_func": lambda q, kv, *_, **__: _dense(q, *kv.unbind(-3)),
    "flash_attn_varlen_func": _varlen,
    "flash_attn_varlen_qkvpacked_func": _varlen_qkvpacked,
    "flash_attn_varlen_kvpacked_func": lambda q, kv, *rest, **named: _varlen(q, *kv.unbind(-3), *rest, **named),
    "flash_attn_with_kvcache": _kvcache,
}


def check_call(entry_point: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """A call to FlashAttention 3 or 4 comes with all of its arguments by name, defaults too."""
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return  # Reading the lengths would ruin the CUDA graph.
    if OWN_PARAMETERS.isdisjoint(kwargs):
        _CHECKS[entry_point](*args, **kwargs)
    else:
        check_newer(kwargs)


@contextmanager
def intercepted(listener: Listener) -> Iterator[None]:
    """Call `listener(entry_point, args, kwargs)` before each call."""
    import_packages()
    found = entry_points()
    key = "flash", frozenset(found)
    with shared(key, lambda: _wrapped_everywhere(found)) as listeners, listed(listeners, listener):
        yield


@contextmanager
def _wrapped_everywhere(found: Mapping[int, tuple[str, Any]]) -> Iterator[list[Listener]]:
    listeners: list[Listener] = []
    names = {key: name for beneath, (name, function) in found.items() for key in (beneath, id(function))}
    own_names = {getattr(function, "__name__", "") for _, function in found.values()}
    wrappers: dict[int, Any] = {}

    def wrap(value: Any) -> Any:
        name = names.get(id(value))
        # From 5.x transformers keeps one of them inside a wrapper of its own.
        if name is None and type(value) is FunctionType and value.__name__ in own_names:
            name = names.get(id(inspect.unwrap(value)))
        if name is not None and id(value) not in wrappers:
            wrappers[id(value)] = _announced(name, value, listeners)
        return wrappers.get(id(value))

    rebind_everywhere(wrap)
    try:
        yield listeners
    finally:
        # A new search, since releases from 4.54 import on first use and may have picked up a wrapper.
        originals = {id(wrapper): wrapper.__wrapped__ for wrapper in wrappers.values()}
        rebind_everywhere(lambda value: originals.get(id(value)))


def _announced(name: str, function: Callable[..., Any], listeners: list[Listener]) -> Callable[..., Any]:
    signature = inspect.signature(function)
    is_newer = not OWN_PARAMETERS.isdisjoint(signature.parameters)

    @functools.wraps(function)  # transformers reads the signature.
    def announced(*args: Any, **kwargs: Any) -> Any:
        described = args, kwargs
        if is_newer:
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            described = (), {**kwargs, **call.arguments}
        for listener in dict.fromkeys(listeners):
            listener(name, *described)
        return function(*args, **kwargs)

    return announced
