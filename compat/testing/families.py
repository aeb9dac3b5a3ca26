"""The families of tiny models, and how each differs from Llama."""

from typing import NamedTuple


class Family(NamedTuple):
    is_on_every_release: bool = False
    takes_hooks: bool = False  # The plain implementation in reference.py then covers it too.
    has_window: bool = False
    has_experts: bool = False
    has_attention_bias: bool = False
    has_head_norms: bool = False
    head_size_options: tuple[str, ...] = ()  # Options of its configuration that must be told the size of a head.
    layer_types: tuple[str, ...] = ()


FAMILY = {
    "llama": Family(is_on_every_release=True, takes_hooks=True),
    "mistral": Family(is_on_every_release=True, takes_hooks=True, has_window=True),
    "mixtral": Family(is_on_every_release=True, takes_hooks=True, has_window=True, has_experts=True),
    "qwen2": Family(is_on_every_release=True, takes_hooks=True, has_attention_bias=True),
    "qwen3": Family(takes_hooks=True, has_head_norms=True, head_size_options=("head_dim",)),
    "gemma2": Family(has_window=True, head_size_options=("head_dim", "query_pre_attn_scalar")),
    "lfm2": Family(layer_types=("conv", "full_attention", "conv")),
}
ON_EVERY_RELEASE = tuple(name for name, family in FAMILY.items() if family.is_on_every_release)
TAKING_HOOKS = tuple(name for name, family in FAMILY.items() if family.takes_hooks)


def traits_of(name: str) -> Family:
    """Any other name only seeds the weights of a model like Llama."""
    return FAMILY.get(name, Family())
