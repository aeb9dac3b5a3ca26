"""An evicted cache reports the tokens that it has seen, as a sliding window does, so that stock code is correct on it.

Its first eviction moves a cache to a subclass of the same name, and emptying it moves it back.
"""

import copyreg
import functools
import inspect
import pydoc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any

from torch import Tensor
from transformers.cache_utils import Cache

from .._errors import unsupported
from .._probes import is_called_by_itself, outside_caller, running_variables
from .._storage import positions
from .._storage.base import Storage
from .._storage.detect import storage_for
from .._storage.lineage import ORIGINAL_CLASS, original_class
from .._storage.own import HeldStorage
from . import operations
from .model_calls import describes_slots, running_call, unequal_layers, why_wrong

NOTICE_EVICTIONS = "_kvcompat_notice_evictions"
_FIRST_LAYER, _SIZED_FOR = "_kvcompat_first_layer", "_kvcompat_sized_for"


class ReportedLength(Enum):
    """What the cache tells the model, where the shims see to positions and masks themselves."""

    STORED = auto()
    WHOLE_SEQUENCE = auto()  # As if nothing had been evicted.


_told: ContextVar[tuple[Any, ReportedLength | None]] = ContextVar("report", default=(None, None))


@contextmanager
def reporting(cache: Any, report: ReportedLength) -> Iterator[None]:
    token = _told.set((cache, report))
    try:
        yield
    finally:
        _told.reset(token)


def with_stored_length(cache: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The same for one call, and quick enough for every layer."""
    token = _told.set((cache, ReportedLength.STORED))
    try:
        return function(*args, **kwargs)
    finally:
        _told.reset(token)


def _report_of(cache: Any) -> ReportedLength | None:
    owner, report = _told.get()
    return report if owner is cache else None


def track(storage: Storage) -> None:
    """Call this once the cache has had an eviction."""
    cache = storage.cache
    if hasattr(type(cache), ORIGINAL_CLASS) or isinstance(storage, HeldStorage) or storage.filled_flags is not None:
        return
    cache.__class__ = _evicted_class(type(cache))  # type: ignore[arg-type]
    vars(cache)[_FIRST_LAYER] = _first_layer(storage) or 0


def untrack(cache: Any) -> None:
    if hasattr(type(cache), ORIGINAL_CLASS):
        cache.__class__ = original_class(cache)
    for name in (_FIRST_LAYER, _SIZED_FOR):
        vars(cache).pop(name, None)


def bring_up_to_date(storage: Storage) -> None:
    """The cache may come from an older pickle, or have been emptied through its lists or layers."""
    if hasattr(type(storage.cache), ORIGINAL_CLASS):
        if _was_emptied(storage):
            operations.forget_sequence(storage)
            untrack(storage.cache)
    elif positions.is_evicted(storage):
        track(storage)


def _first_layer(storage: Storage) -> int | None:
    return next((i for i in range(storage.slots()) if storage.holds_keys(i) and storage.has(i, "keys")), None)


def _was_emptied(storage: Storage) -> bool:
    if (layer := _first_layer(storage)) is None:
        return True
    return not storage.stored(layer) and storage.eviction(layer).tokens < max(storage.eviction(layer).at_position, 1)


def _current_storage(cache: Any) -> Storage:
    """A `ListCache` may have dropped more tokens by itself."""
    if notice := getattr(cache, NOTICE_EVICTIONS, None):
        notice()
    return storage_for(cache)


def _stock(cache: Any, name: str) -> Any:
    return getattr(super(type(cache), cache), name)


def _asked_layer(storage: Storage, layer: int | None) -> int | None:
    """A cache answers for its first attention layer in place of one that has no keys."""
    if _was_emptied(storage):
        return None
    if layer is None or not storage.holds_keys(layer):
        return _first_layer(storage)
    return layer if storage.has(layer, "keys") else None


def _reports_stored(storage: Storage, layer: int) -> bool:
    cache = storage.cache
    if (report := _report_of(cache)) is not None:
        return report is ReportedLength.STORED
    if (call := running_call(cache)) is None:
        return False
    if call.is_in_a_layer:  # Transformers asks for a position there, and other code for the size of the keys.
        return not outside_caller().startswith("transformers.")
    return describes_slots(call, storage, vars(cache).get(_FIRST_LAYER, layer))


def check_running_call(cache: Any, *, counts_itself: bool = False) -> None:
    if _report_of(cache) is not None or (call := running_call(cache)) is None:
        return
    storage = _current_storage(cache)
    if _was_emptied(storage):
        return
    positions.check_count_is_known(cache)
    first = _first_layer(storage) or 0
    was_sized = vars(cache).pop(_SIZED_FOR, None) == positions.seen_by_layer(storage, first)
    if reason := why_wrong(call, storage, first, was_sized=was_sized, counts_itself=counts_itself):
        raise unsupported(cache, reason)


def get_seq_length(cache: Any, *args: Any, **kwargs: Any) -> Any:
    if _report_of(cache) is not ReportedLength.STORED and not is_called_by_itself(cache):
        storage = _current_storage(cache)
        layer = _asked_layer(storage, args[0] if args else kwargs.get("layer_idx", 0))
        if layer is not None and storage.eviction(layer).tokens and not _reports_stored(storage, layer):
            return positions.seen_by_layer(storage, layer)
    return _stock(cache, "get_seq_length")(*args, **kwargs)


def get_query_offset(cache: Any, layer_idx: int = 0) -> Any:
    return cache.get_seq_length(layer_idx)


def get_mask_sizes(cache: Any, *args: Any, **kwargs: Any) -> Any:
    storage = _current_storage(cache)
    layer = _asked_layer(storage, args[1] if len(args) > 1 else kwargs.get("layer_idx", 0))
    if layer is None or _reports_stored(storage, layer):
        return _stock(cache, "get_mask_sizes")(*args, **kwargs)
    query: Any = args[0] if args else kwargs.get("query_length", kwargs.get("cache_position"))
    new = len(query) if isinstance(query, Tensor) and query.ndim else int(query)
    seen, evicted = positions.seen_by_layer(storage, layer), storage.eviction(layer).tokens
    if _report_of(cache) is None:
        vars(cache)[_SIZED_FOR] = seen
        if new == 1 and layer in unequal_layers(storage):
            return 1, seen  # A mask of one column suits layers of any length.
    elif evicted:
        return seen + new, 0
    if evicted and storage.window(layer) is None:
        return storage.stored(layer) + new, evicted
    length, offset = _stock(cache, "get_mask_sizes")(*args, **kwargs)
    return length, seen + new - length if evicted else offset


def update(cache: Any, *args: Any, **kwargs: Any) -> Any:
    stock = super(type(cache), cache).update
    if (args[2] if len(args) > 2 else kwargs.get("layer_idx")) == vars(cache).get(_FIRST_LAYER, 0):
        check_running_call(cache)
        bring_up_to_date(storage_for(cache))
    return stock(*args, **kwargs)


def get_usable_length(cache: Any, new_seq_length: int, layer_idx: int | None = 0) -> Any:
    if not layer_idx and outside_caller().startswith("transformers.") and not is_called_by_itself(cache):
        # Such a model cuts its rotary table and checks its mask by this length, except under FlashAttention.
        call = running_call(cache)
        check_running_call(
            cache, counts_itself=call is None or "flash" not in str(call.decoder.config._attn_implementation)
        )
    return with_stored_length(cache, _stock(cache, "get_usable_length"), new_seq_length, layer_idx)


def __getitem__(cache: Any, layer: Any) -> Any:
    # Models that know only tuples, or that make a copy, read the tensors before their first layer runs.
    if layer == 0 and outside_caller().startswith("transformers"):
        call = running_call(cache)
        if call is not None and not call.is_in_a_layer:
            check_running_call(cache, counts_itself=True)
    _check_is_not_being_copied(cache)
    return _stock(cache, "__getitem__")(layer)


def __iter__(cache: Any) -> Any:
    _check_is_not_being_copied(cache)
    return _stock(cache, "__iter__")()


def _check_is_not_being_copied(cache: Any) -> None:
    """`DynamicCache(cache)` and `from_legacy_cache(cache)` take the tensors alone."""
    is_copied = any(running_variables(Cache.__module__, name) for name in ("__init__", "from_legacy_cache"))
    if is_copied and _report_of(cache) is None and running_call(cache) is None:
        positions.check_fits_a_tuple(storage_for(cache))


def to_legacy_cache(cache: Any) -> Any:
    if _report_of(cache) is None and not outside_caller().startswith("transformers."):
        positions.check_fits_a_tuple(storage_for(cache))
    return _stock(cache, "to_legacy_cache")()


def batch_split(cache: Any, *args: Any, **kwargs: Any) -> Any:
    if positions.has_evictions(storage_for(cache)):
        raise unsupported(cache, "splitting it would lose the eviction")
    return _stock(cache, "batch_split")(*args, **kwargs)


def crop(cache: Any, *args: Any, **kwargs: Any) -> None:
    """A positive number counts the tokens of the whole sequence, and a negative one the tokens to remove."""
    (tokens,) = map(int, (*args, *kwargs.values()))
    storage, stock = _current_storage(cache), _stock(cache, "crop")
    if not positions.has_evictions(storage) or (tokens == 0 and _takes_zero_for_nothing(original_class(cache))):
        stock(*args, **kwargs)
    elif (kept := tokens if tokens >= 0 else positions.seen_tokens(storage) + tokens) <= 0:
        reset(cache)
    elif any(getattr(layer, "record_past", False) for layer in vars(cache).get("layers", ())):
        # Only such a layer knows how to roll back what has left its window.
        positions.check_not_before_eviction(storage, kept)
        stock(min(kept - positions.seen_tokens(storage), 0))
    else:
        operations.roll_back(storage, kept)


def _takes_zero_for_nothing(kind: Any) -> bool:
    """Up to 5.13 a stock `crop(0)` empties the cache."""
    is_stock = kind.crop.__module__.startswith("transformers.")
    return not is_stock or "tokens_to_remove" in inspect.signature(kind.crop).parameters


def reset(cache: Any) -> None:
    operations.reset(storage_for(cache))
    untrack(cache)


def __reduce_ex__(cache: Any, protocol: int) -> Any:
    """The pickle looks this module up by name, so that it also opens where kvcompat is not installed."""
    make, _, *state = _stock(cache, "__reduce_ex__")(max(protocol, 2))
    if make is not copyreg.__newobj__:  # type: ignore[attr-defined]
        raise unsupported(cache, "its own way of being copied would lose the eviction")
    module = _OnLoad(pydoc.locate, __name__)
    return _OnLoad(getattr, module, new_evicted_cache.__name__, make), (original_class(cache),), *state


class _OnLoad:
    """In a pickle it stands for what `function(*args)` gives when the pickle is loaded."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call

    def __call__(self, kind: Any) -> Any:  # The module `copy` loads nothing.
        return new_evicted_cache(kind)


def new_evicted_cache(kind: Any) -> Any:
    """Stored pickles name this function."""
    cache = kind.__new__(kind)
    cache.__class__ = _evicted_class(kind)
    return cache


_METHODS = (
    *(get_seq_length, get_query_offset, get_mask_sizes, get_usable_length, update, __getitem__, __iter__),
    *(to_legacy_cache, batch_split, crop, reset, __reduce_ex__),
)


@functools.cache
def _evicted_class(kind: Any) -> Any:
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__slots__": (), ORIGINAL_CLASS: kind}
    evicted = type(kind)(kind.__name__, (kind,), names)
    for method in _METHODS:  # Afterwards, since the base may wrap the methods of each subclass.
        if any(method.__name__ in vars(base) for base in kind.__mro__):
            setattr(evicted, method.__name__, method)
    return evicted
