"""Tells attention back ends apart by the mask that they take, since their names are open to anyone."""

import sys
from typing import Any

from .._errors import unsupported

FLASH = "flash_attention_2"
IMPLEMENTATIONS = ("eager", "sdpa", FLASH)


def _registered(module: str, table: str) -> Any:
    return getattr(sys.modules.get(f"transformers.{module}"), table, {})


def _alike(implementation: str | None, table: Any) -> str | None:
    if implementation in IMPLEMENTATIONS:
        return implementation
    function = table.get(implementation)
    return next((name for name in IMPLEMENTATIONS if function is not None and table.get(name) is function), None)


def masks_like(implementation: str | None) -> str | None:
    """Name the one of IMPLEMENTATIONS whose mask this back end takes."""
    masks = _registered("masking_utils", "ALL_MASK_ATTENTION_FUNCTIONS")
    return _alike(implementation, masks) if implementation in masks else attends_like(implementation)


def attends_like(implementation: str | None) -> str | None:
    """Name the one of IMPLEMENTATIONS whose function this back end goes through."""
    return _alike(implementation, _registered("modeling_utils", "ALL_ATTENTION_FUNCTIONS"))


def check_takes_masks_by_head(implementation: str | None, cache: object) -> None:
    """Eager attention and sdpa do, and torch's sdpa can stand in for FlashAttention."""
    if attends_like(implementation) is None:
        raise unsupported(
            cache,
            f"the heads kept different padding or numbers of tokens, and {implementation} takes one mask for all; "
            "keep the same tokens in every head, or use an unpadded batch",
        )
