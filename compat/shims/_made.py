"""What the caches that the shims build have in common."""

from ._view import view


class WholeCacheMethods:
    """Gives `crop` and `reset` one meaning. It goes in front of a stock class."""

    def crop(self, tokens: int) -> None:
        """Remove the last `-tokens` tokens, or keep the first `tokens`. 0 does nothing, as `generate` expects."""
        kv, tokens = view(self), int(tokens)
        if tokens:
            kv.truncate(tokens if tokens > 0 else max(kv.seen_tokens + tokens, 0))

    def reset(self) -> None:
        view(self).reset()
