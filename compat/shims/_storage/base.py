"""What a storage layout has to provide."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Container, Mapping
from typing import Any, Literal, NamedTuple

from torch import Tensor

Side = Literal["keys", "values"]
SIDES: tuple[Side, Side] = ("keys", "values")
OTHER_SIDE: dict[Side, Side] = {"keys": "values", "values": "keys"}

# The attribute in which a cache or layer remembers evictions. It holds built-in types only,
# so that a pickled cache opens without this package.
EVICTION_ATTRIBUTE = "_kvcompat_eviction"

_MAX_NESTING = 8


class Eviction(NamedTuple):
    """How far a layer's own count lags behind the tokens it has seen."""

    tokens: int = 0
    at_position: int = 0  # There is no rolling back to before this position.
    is_tail: bool = False  # What is left is the end of the sequence, in order, as in a sliding window.
    padding_lines_up: bool = False  # Its slots are padding just where the end of the attention mask has some.


NO_EVICTION = Eviction()


class Storage(ABC):
    """Raw access to one cache. Callers validate; a storage only knows where things are kept."""

    __slots__ = ("cache", "filled_flags")

    # The cache's attributes whose tensors this storage looks after.
    known_state: tuple[str, ...] = ("key_cache", "value_cache")

    reads_a_copy = False

    def __init__(self, cache: Any) -> None:
        self.cache = cache
        # For a cross-attention cache, its owner's record of the layers that need no recomputing.
        self.filled_flags: dict[int, bool] | None = None

    @abstractmethod
    def slots(self) -> int:
        """Count the layers that exist, filled or not."""

    @abstractmethod
    def raw(self, layer: int, side: Side) -> Any:
        """Return the layout's ordinary entry: a tensor, a placeholder, or None if there is no such slot."""

    @abstractmethod
    def set_raw(self, layer: int, side: Side, tensor: Tensor) -> None:
        """Set that entry, in an existing slot or the next one."""

    def get(self, layer: int, side: Side) -> Tensor | None:
        """Return the stored tokens, or None where nothing has been written."""
        return filled(self.raw(layer, side))

    def has(self, layer: int, side: Side) -> bool:
        return self.get(layer, side) is not None

    def put(self, layer: int, side: Side, tensor: Tensor) -> None:
        self.set_raw(layer, side, tensor)

    def plain(self, layer: int) -> tuple[Tensor, Tensor] | None:
        """Return a filled layer if that takes no copying or searching: the fast path."""
        return None

    def swap(self, layer: int, keys: Tensor, values: Tensor) -> bool:
        """Replace a plain layer's tensors, and change no count. False leaves it to the general path."""
        return False

    def protected(self, layer: int, side: Side, tensor: Tensor) -> Tensor:
        """Return `tensor`, or a copy if writing elsewhere in the cache could change it."""
        return tensor

    def cut(self, layer: int, tokens: int) -> None:
        kept = [(side, self.get(layer, side)) for side in SIDES]
        for side, tensor in kept:
            if tensor is not None:
                self.put(layer, side, tensor[:, :, :tokens])
        self.set_counted(layer, tokens)

    def select_rows(self, layer: int, rows: Tensor) -> None:
        for side in SIDES:
            if (tensor := self.get(layer, side)) is not None:
                self.put(layer, side, tensor.index_select(0, rows.to(tensor.device)))

    def select_all_rows(self, rows: Tensor, batch: int) -> None:
        for layer in range(self.slots()):
            if self.holds_keys(layer) and self.has(layer, "keys"):
                self.select_rows(layer, rows)

    def has_pending_rows(self, layer: int) -> bool:
        """Tell whether a reorder is noted and not yet carried out."""
        return False

    def has_other_state(self) -> bool:
        """Tell whether some layer keeps more than keys and values, or something else."""
        return False

    def other_batch_size(self) -> int | None:
        """Count the rows of that state, if it holds anything."""
        return None

    def max_tokens(self) -> int | None:
        return None

    def has_records(self) -> bool:
        """False says quickly that no layer has had an eviction."""
        return True

    @abstractmethod
    def eviction(self, layer: int) -> Eviction: ...

    @abstractmethod
    def set_eviction(self, layer: int, eviction: Eviction) -> None: ...

    @abstractmethod
    def clear(self) -> None:
        """Leave the tensors as a new cache has them."""

    def holds_keys(self, layer: int) -> bool:
        """Tell an ordinary attention layer from one that `get` would refuse."""
        return True

    def window(self, layer: int) -> int | None:
        """Return the size of the layer's sliding window, if it has one."""
        return None

    def stored(self, layer: int) -> int:
        keys = self.get(layer, "keys")
        return 0 if keys is None else int(keys.shape[-2])

    def counted(self, layer: int) -> int:
        """Return the length that transformers builds this layer's mask from."""
        return self.stored(layer)

    def set_counted(self, layer: int, tokens: int) -> None:  # noqa: B027
        """Set that length, where it is kept apart from the tensor."""

    def counter(self) -> int:
        """Return the count of seen tokens that the cache keeps by itself, or 0."""
        return 0

    def set_counter(self, tokens: int) -> None:  # noqa: B027
        """Set that count, where there is one."""

    def raise_counter(self, tokens: int) -> None:  # noqa: B027
        """Set that count if it is lower."""

    def check_writable(self) -> None:  # noqa: B027
        """Raise if the cache cannot be changed."""

    def check_fits(self, layer: int, side: Side, tensor: Tensor) -> None:  # noqa: B027
        """Raise if the layer cannot hold this tensor."""

    def check_whole_cache(self, operation: str) -> None:  # noqa: B027
        """Raise if some layer has state that changing keys and values would leave behind."""

    def check_other_state(self, operation: str) -> None:
        """Raise if that state cannot be reordered or emptied either."""
        self.check_whole_cache(operation)

    def check_readable(self, layer: int | None = None) -> None:  # noqa: B027
        """Raise if the cache, or this layer of it, has keys that a read would not show."""

    def written(self, side: Side) -> int:
        """Count the layers up to the last one in use; empty ones before it keep their index."""
        length = self.slots()
        while length and self.holds_keys(length - 1) and not self.has(length - 1, side):
            length -= 1
        return length


def filled(entry: object) -> Tensor | None:
    """Return `entry` unless it is a placeholder."""
    # An unwritten layer is [] on 4.45-4.50, a flat empty tensor on 4.51-4.53 and None after.
    # https://github.com/huggingface/transformers/pull/33861
    if isinstance(entry, Tensor) and (entry.ndim == 4 or entry.numel()):
        return entry
    return None


def other_tensors(owner: object, known: Container[str], counts: Callable[[Tensor], bool] = lambda _: True) -> list[str]:
    """Name the attributes of `owner`, apart from `known`, that hold a tensor which counts."""

    def holds_tensor(value: object, depth: int = 0) -> bool:
        if isinstance(value, (Mapping, list, tuple, set, deque)) and depth < _MAX_NESTING:
            items = value.values() if isinstance(value, Mapping) else value
            return any(holds_tensor(item, depth + 1) for item in items)
        return isinstance(value, Tensor) and counts(value)

    state = ((name, value) for name, value in vars(owner).items() if not name.startswith("_kvcompat_"))
    return [name for name, value in state if name not in known and holds_tensor(value)]
