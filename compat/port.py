"""Adapters that keep code written for one release of transformers correct on the later ones."""

from .shims.port import (
    apply_rotary,
    attention,
    call_with_tuples,
    flash_attention,
    layer_hook,
    patch_attention,
    prepare_inputs,
    rotary,
)

__all__ = [
    "apply_rotary",
    "attention",
    "call_with_tuples",
    "flash_attention",
    "layer_hook",
    "patch_attention",
    "prepare_inputs",
    "rotary",
]
