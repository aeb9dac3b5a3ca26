"""A cache for a model that cannot be handed one: `forward` gives the model what it takes, and keeps what comes back."""

from typing import Any, NoReturn

from .._errors import unsupported


class _OnlyForForward:
    """A model that read this directly would not update it, so any such use is refused."""

    def _refuse(self, *args: object) -> NoReturn:
        raise unsupported(
            self,
            "on this release the model takes no cache that it could update. Run it with kvcompat.forward, "
            "read the cache with kvcompat.view, and let generate make its own",
        )

    __getitem__ = __iter__ = __len__ = _refuse

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


class HeldCache(_OnlyForForward):
    _kvcompat_held = True

    def __init__(self) -> None:
        self.key_cache: list[Any] = []
        self.value_cache: list[Any] = []
        self.state: Any = None  # What the model returned, if that is more than keys and values.
        self.hides_keys = False  # The state has keys that the lists do not show.
        self.rows = self._seen_tokens = 0

    def get_seq_length(self) -> int:
        return self._seen_tokens


class HeldEncoderDecoderCache(_OnlyForForward):
    _kvcompat_halves = True

    def __init__(self, own: Any, cross: Any) -> None:
        self.self_attention_cache, self.cross_attention_cache = own, cross
        self.is_updated: dict[int, bool] = {}

    def get_seq_length(self) -> int:
        return int(self.self_attention_cache.get_seq_length())
