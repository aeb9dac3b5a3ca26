"""Finds the FlashAttention functions of this process: of flash-attn 2, 3 and 4, and of kernels from the Hub."""

import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

NAMES = (
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_kvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_with_kvcache",
)

_PACKAGES = ("flash_attn", "flash_attn_interface", "flash_attn_3.flash_attn_interface", "flash_attn.cute")
# transformers keeps here what it loaded last, from wherever that came.
_IN_TRANSFORMERS = {
    "_flash_fn": "flash_attn_func",
    "_flash_varlen_fn": "flash_attn_varlen_func",
    "_flash_with_kvcache_fn": "flash_attn_with_kvcache",
}


def import_packages() -> None:
    for name in _PACKAGES:
        with suppress(Exception):  # What cannot be imported cannot be called either.
            importlib.import_module(name)


def entry_points() -> dict[int, tuple[str, Any]]:
    """Give each loaded function and its name, by the id of the function beneath all wrappers."""
    return {id(inspect.unwrap(function)): (name, function) for name, function in _candidates() if callable(function)}


def _candidates() -> Iterator[tuple[str, Any]]:
    holder = sys.modules.get("transformers.modeling_flash_attention_utils")
    yield from ((name, getattr(holder, variable, None)) for variable, name in _IN_TRANSFORMERS.items())
    from_the_hub: list[Any] = getattr(sys.modules.get("kernels"), "get_loaded_kernels", list)()
    for module in (*map(sys.modules.get, _PACKAGES), *(loaded.module for loaded in from_the_hub)):
        yield from ((name, getattr(module, name, None)) for name in NAMES)
