"""The members that an attention module had up to 4.47."""

from typing import Any

from ._flash import flash_attention, upad_input
from ._parts import kind_of

_IN_THE_CONFIG = {
    "num_heads": "num_attention_heads",
    "num_key_value_heads": "num_key_value_heads",
    "hidden_size": "hidden_size",
    "max_position_embeddings": "max_position_embeddings",
}


def _rope_theta(attention: Any) -> Any:
    return {**(getattr(attention.config, "rope_parameters", None) or {}), **vars(attention.config)}["rope_theta"]


SETTINGS = {
    name: property(lambda attention, setting=setting: getattr(attention.config, setting))  # type: ignore[misc]
    for name, setting in _IN_THE_CONFIG.items()
} | {"rope_theta": property(_rope_theta)}
FLASH_MEMBERS: dict[str, Any] = {
    "_flash_attention_forward": flash_attention,
    "_upad_input": upad_input,
    # Only flash-attn before 2.1 aligned its causal mask to the top left.
    "_flash_attn_uses_top_left_mask": property(lambda _: False),
}


class _OldAttributes:
    __slots__ = ("_attention",)

    def __init__(self, attention: Any) -> None:
        self._attention = attention

    def __getattr__(self, name: str) -> Any:
        member = SETTINGS.get(name) or FLASH_MEMBERS.get(name)
        if member is None or hasattr(self._attention, name):
            return getattr(self._attention, name)
        return member.__get__(self._attention)


def attributes(attention: Any) -> Any:
    """Give an object from which the module's old members can be read. The module's own come first."""
    return _OldAttributes(attention) if kind_of(attention) == "attention" else attention
