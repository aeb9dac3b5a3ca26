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
    encoder = model.get_encoder()
    # An encoder of another type, such as BERT in an EncoderDecoderModel, is a whole model that can decode too.
    is_whole = getattr(encoder, "config", model.config).model_type != model.config.model_type
    return reads_variable(inspect.unwrap(type(encoder).forward), "kwargs") or is_whole


class DecoderOnlyHalves(getattr(cache_utils, "EncoderDecoderCache", object)):  # type: ignore[misc]
    """Attention takes its half of the cache before it writes."""

    @property
    def self_attention_cache(self) -> Any:
        is_unused = not any(vars(self).get("is_updated", {}).values())
        if is_unused and running_self(GenerationMixin.__module__, _RUNS_THE_ENCODER) is not None:
            raise unsupported(self, "generate would let the encoder write into it; let generate make its own cache")
        # Up to 4.48 a cache is a module, which keeps its parts in a table of its own.
        return (vars(self) if "self_attention_cache" in vars(self) else self._modules)["self_attention_cache"]

    @self_attention_cache.setter
    def self_attention_cache(self, half: Any) -> None:
        vars(self)["self_attention_cache"] = half  # type: ignore[index]
