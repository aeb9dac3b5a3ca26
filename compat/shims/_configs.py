"""What the constructors need to know from a model's configuration."""

from typing import Any

from ._errors import describe, unavailable


def check_config(config: Any) -> None:
    if not hasattr(config, "to_dict"):
        raise TypeError(f"config must be a model's configuration, not {describe(config)}")


def decoder_config(config: Any, cache_name: str, tokens: int | None) -> Any:
    """Return the text decoder's part, for a cache whose every layer keeps up to `tokens` tokens."""
    check_config(config)
    if getattr(config, "is_encoder_decoder", False):
        raise unavailable(cache_name, "it is built for decoder-only models")
    config = getattr(config, "text_config", None) or config
    # Until 4.52 Gemma 2 and its kin cut their mask to the window, which suits only a HybridCache.
    cuts_mask = str(getattr(config, "cache_implementation", "")).startswith("hybrid") and not hasattr(
        config, "layer_types"
    )
    window = getattr(config, "sliding_window", None)
    if cuts_mask and window and (tokens is None or tokens > window):
        raise unavailable(
            cache_name, f"beyond its window of {window} tokens {config.model_type} needs its own HybridCache"
        )
    return config


def check_only_attention(config: Any, cache_name: str) -> None:
    kinds = getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ()
    others = set(kinds) - {"attention", "full_attention", "sliding_attention", "chunked_attention"}
    if others or not hasattr(config, "num_attention_heads"):
        raise unavailable(cache_name, f"it cannot hold the state of {min(others, default=config.model_type)} layers")
