"""A cache of a model's own class, or in a form of its own. It may have `key_cache` lists beside its other state."""

from typing import Any

from torch import Tensor

from .._errors import unsupported
from . import states
from .base import Side, filled
from .lists import ListStorage


class OwnStorage(ListStorage):
    """Up to 5.4 each model with linear attention has a cache class of its own."""

    __slots__ = ()

    @property
    def state(self) -> Any:
        return self.cache

    def _list(self, side: Side) -> list[object]:
        entries: list[object] = vars(self.cache).get("key_cache" if side == "keys" else "value_cache", [])
        return entries

    def slots(self) -> int:
        return len(self._list("keys"))

    def holds_keys(self, layer: int) -> bool:
        return self.state is None or filled(self.raw(layer, "keys")) is not None

    def get(self, layer: int, side: Side) -> Tensor | None:
        if not self.holds_keys(layer):
            raise unsupported(self.cache, f"layer {layer} holds no keys; `attention_layers` lists those that do")
        return super().get(layer, side)

    def has_other_state(self) -> bool:
        return self.state is not None

    def check_whole_cache(self, operation: str) -> None:
        if self.has_other_state():
            raise unsupported(self.cache, f"{operation} cannot be done to the state that the model keeps in it")

    def check_other_state(self, operation: str) -> None:
        if operation == "reset()":
            raise unsupported(self.cache, "only its model can make it anew; a cache from cache_for can be reset")

    def other_batch_size(self) -> int | None:
        return states.batch_size(self.state)

    def select_all_rows(self, rows: Tensor, batch: int) -> None:
        states.with_rows(self.cache, self.cache, rows, batch)

    def counter(self) -> int:
        if not self.slots():
            raise unsupported(self.cache, "it does not count tokens; a cache from cache_for does")
        return 0

    def set_counter(self, tokens: int) -> None:
        """The layers' own counts are all that it has."""

    def raise_counter(self, tokens: int) -> None:
        self.set_counter(max(tokens, self.counter()))


class HeldStorage(OwnStorage):
    """What `cache_for` gives such a model, or one that takes tuples. `state` is None if keys and values are all."""

    __slots__ = ()

    @property
    def state(self) -> Any:
        return self.cache.state

    def written(self, side: Side) -> int:
        self.check_readable()
        return super().written(side)

    def check_readable(self, layer: int | None = None) -> None:
        if self.cache.hides_keys:
            raise unsupported(self.cache, "this model keeps its keys in a form of its own, which cannot be read")

    def check_other_state(self, operation: str) -> None:
        """It can be reordered and emptied, whatever it holds."""

    def other_batch_size(self) -> int | None:
        return None if self.state is None else int(self.cache.rows)

    def select_all_rows(self, rows: Tensor, batch: int) -> None:
        if self.state is None:
            ListStorage.select_all_rows(self, rows, batch)
        else:
            self.cache.state, self.cache.rows = states.with_rows(self.cache, self.state, rows, batch), len(rows)

    counter, set_counter = ListStorage.counter, ListStorage.set_counter

    def clear(self) -> None:
        self.cache.key_cache, self.cache.value_cache, self.cache.state, self.cache.hides_keys = [], [], None, False
