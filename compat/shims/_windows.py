"""How far back a configuration lets each layer attend."""

from typing import Any

_LIMITED = ("sliding", "chunked", "local")


def shortest_window(config: Any) -> int | None:
    kinds = getattr(config, "layer_types", None) or getattr(config, "attention_layers", None) or ["sliding"]
    is_limited = any(word in str(kinds) for word in (*_LIMITED, "compressed"))
    if not is_limited or getattr(config, "use_sliding_window", True) is False:
        return None
    sizes = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size", "window_size"))
    return min((size for size in sizes if isinstance(size, int) and size > 0), default=None)


def full_layers(config: Any) -> set[int]:
    """List the layers that the configuration exempts from its window."""
    kinds = getattr(config, "layer_types", None) or ()
    return {layer for layer, kind in enumerate(kinds) if not any(word in kind for word in _LIMITED)}
