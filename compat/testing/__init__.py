"""The test kit: tiny models, oracles that use no cache, the reference kernel, and a check for custom caches."""

from .cache_check import check_cache
from .eviction import evicted_logits
from .flash import reference_kernel
from .models import tiny_model
from .oracle import uncached_logits
from .weights import token_ids

__all__ = ["check_cache", "evicted_logits", "reference_kernel", "tiny_model", "token_ids", "uncached_logits"]
