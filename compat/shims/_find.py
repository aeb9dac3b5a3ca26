"""The keywords of a forward pass that carry the cache or describe it, and finding the cache among them."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from transformers.cache_utils import Cache

# Attention takes `past_key_value` to 4.55, `past_key_values` to 5.23, and then `cache`.
# https://github.com/huggingface/transformers/pull/39956
KEYWORDS = ("cache", "past_key_values", "past_key_value")
OLDEST_KEYWORD = KEYWORDS[-1]  # Only layers took it.
USUAL_KEYWORD = "past_key_values"  # Models take it on every release.
MODEL_KEYWORDS = (*KEYWORDS[:2], "cache_params", "state")  # The last two are Mamba's and RWKV's.
AMBIGUOUS_KEYWORDS = frozenset({"cache"})  # Other code gives these names to other things.

# On 4.54.0-4.55.2 generate works these out from positions, wrongly. Without them each layer measures its own keys.
# https://github.com/huggingface/transformers/pull/40161
LENGTHS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def model_keyword(parameters: Container[str]) -> str:
    """Choose the newest name for the cache among a model's parameters. Older ones may warn."""
    return next((name for name in KEYWORDS if name in parameters and name != OLDEST_KEYWORD), USUAL_KEYWORD)


def find_cache(args: Iterable[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
    """Return the cache that a hook's `args` and `kwargs` hold, or None if the call has none."""
    if isinstance(args, Mapping):
        raise TypeError("find_cache takes the positional arguments first: find_cache(args, kwargs)")
    for name in KEYWORDS:
        found = kwargs.get(name) if kwargs else None
        # A legacy tuple is known only by its name: position embeddings are a tuple of tensors too.
        if isinstance(found, Cache) or (name not in AMBIGUOUS_KEYWORDS and found is not None):
            return found
    return next((found for found in args if isinstance(found, Cache)), None)
