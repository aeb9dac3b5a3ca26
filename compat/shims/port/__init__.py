"""The calling conventions of old releases. Legacy mode applies the same ones to code that cannot be edited."""

from ._attention import attention, patch_attention
from ._flash import flash_attention
from ._generation import prepare_inputs
from ._rotary import apply_rotary, rotary
from ._tuples import call_with_tuples, layer_hook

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
