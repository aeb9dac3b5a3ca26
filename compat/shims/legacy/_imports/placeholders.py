"""Stand-ins for what is gone. One can be imported, subclassed and used in isinstance, and refuses any other use."""

import re
from abc import ABCMeta
from typing import Any

from ...port._refusals import refusal
from .._state.mode import GoneAttributeError

USE_HOOKS = "To see or evict queries, keys and values, use kvcompat.on_attention or kvcompat.compress."

_ADVICE = {
    "SinkCache": "Use kvcompat.compress with the policy in examples/streaming_llm.py.",
    "MambaCache": "Let the model make its own cache.",
    "CacheProcessor": "Subclass kvcompat.ListCache.",
    "QuantizedCacheProcessor": "Use kvcompat.quantized_cache, or subclass kvcompat.ListCache.",
    r"\w+(FlashAttention2|SdpaAttention|_ATTENTION_CLASSES)": USE_HOOKS,
    "_update_causal_mask|_prepare_4d_causal_attention_mask_with_cache_position": (
        "Use transformers.masking_utils.create_causal_mask, or pass a four-dimensional attention_mask."
    ),
    r"_?(greedy_search|(\w*beam|contrastive)_search|(beam_)?sample|assisted_decoding)": "Call generate.",
}
_ANY_OTHER = "Copy it from a release that has it, or pin one; `kvcompat explain` on this error names them."


def advice_for(name: str) -> str:
    return next((advice for pattern, advice in _ADVICE.items() if re.fullmatch(pattern, name)), _ANY_OTHER)


class _Placeholder(ABCMeta):
    _kvcompat_refusal: tuple[str, str]

    def _refuse(cls, *args: Any, **kwargs: Any) -> Any:
        raise refusal(*cls._kvcompat_refusal)

    __call__ = __bool__ = __iter__ = __contains__ = __getitem__ = __setitem__ = __format__ = __fspath__ = _refuse
    __add__ = __radd__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or "_kvcompat_refusal" not in vars(cls):
            raise refusal(*cls._kvcompat_refusal, GoneAttributeError)
        return _Placeholder(name, (), {"_kvcompat_refusal": cls._kvcompat_refusal})

    def __setattr__(cls, name: str, value: Any) -> None:
        # A patch would reach nothing.
        if "_kvcompat_refusal" in vars(cls) and not name.startswith(("__", "_abc")):
            cls._refuse()
        super().__setattr__(name, value)

    def __delattr__(cls, name: str) -> None:
        cls._refuse()


def placeholder(name: str, what: str) -> type:
    return _Placeholder(name, (), {"_kvcompat_refusal": (what, advice_for(name))})
