"""Up to 5.3 `generate` hands a cache that it was given to the encoder too, and some encoders write into it."""

import inspect
from typing import Any

from transformers import GenerationMixin, cache_utils

from .._errors import unsupported
from .._probes import has_constant, reads_variable, running_self

_RUNS_THE_ENCODER = "_prepare_encoder_decoder_kwargs_for_generation"


def encoder_may_get_the_cache(model: Any) -> bool:
    prepare = getattr(GenerationMixin, _RUNS_THE_ENCODER, None)
    if prepare is None or has_constant(inspect.unwrap(prepare), "past_key_values") or not hasattr(model, "get_encoder"):
        return False
    forward = inspect.unwrap(type(model.get_encoder()).forward)
    return any(reads_variable(forward, name) for name in ("kwargs", "past_key_values"))


class DecoderOnlyHalves(getattr(cache_utils, "EncoderDecoderCache", object)):  # type: ignore[misc]
    """Attention takes its half of the cache before it writes."""

    @property
    def self_attention_cache(self) -> Any:
        half = vars(self)["self_attention_cache"]
        is_unused = not any(vars(self).get("is_updated", {}).values())
        if is_unused and running_self(GenerationMixin.__module__, _RUNS_THE_ENCODER) is not None:
            raise unsupported(self, "generate would let the encoder write into it; let generate make its own cache")
        return half

    @self_attention_cache.setter
    def self_attention_cache(self, half: Any) -> None:
        vars(self)["self_attention_cache"] = half  # type: ignore[index]
