"""Checks on what FlashAttention-2 is given. They need neither a GPU nor flash-attn."""

from .shims.fa2 import ContractError, ContractWarning, check, guard, repair

__all__ = ["ContractError", "ContractWarning", "check", "guard", "repair"]
