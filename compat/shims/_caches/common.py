"""What the caches that the shims build have in common: the checks of a configuration, `crop` and `reset`."""

from typing import Any

from .._errors import describe, unavailable
from .._view.view import view


def check_config(config: Any) -> None:
    if not hasattr(config, "to_dict"):
        raise TypeError(f"config must be a model's configuration, not {describe(config)}")


def decoder_config(config: Any, cache_name: str, tokens: int | None) -> Any:
    """Return the text decoder's part, for a cache whose every layer keeps up to `tokens` tokens."""
    check_config(config)
    if getattr(config, "is_encoder_decoder", False):
        raise unavailable(cache_name, "it is built for decoder-only models")
    config = getattr(config, "text_config", None) or config
    if (window := hybrid_window(config)) and (tokens is None or tokens > window):
        raise unavailable(
            cache_name, f"beyond its window of {window} tokens {config.model_type} needs its own HybridCache"
        )
    return config


def hybrid_window(config: Any) -> int | None:
    """Until 4.52 Gemma 2 and its kin cut their mask to the window, which suits only a HybridCache."""
    # https://github.com/huggingface/transformers/pull/37866
    is_hybrid = str(getattr(config, "cache_implementation", "")).startswith("hybrid")
    if not is_hybrid or hasattr(config, "layer_types"):
        return None
    return getattr(config, "sliding_window", None) or getattr(config, "attention_chunk_size", None)


def check_only_attention(config: Any, cache_name: str) -> None:
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    others = set(kinds) - {"attention", "full_attention", "sliding_attention", "chunked_attention"}
    if others or not hasattr(config, "num_attention_heads"):
        raise unavailable(cache_name, f"it cannot hold the state of {min(others, default=config.model_type)} layers")


class WholeCacheMethods:
    """Gives `crop` and `reset` one meaning. It goes in front of a stock class."""

    def crop(self, tokens: int) -> None:
        """Remove the last `-tokens` tokens, or keep the first `tokens`. 0 does nothing, as `generate` expects."""
        kv, tokens = view(self), int(tokens)
        if tokens:
            kv.truncate(tokens if tokens > 0 else max(kv.seen_tokens + tokens, 0))

    def reset(self) -> None:
        view(self).reset()
