"""Lets a model go on from a cache that holds fewer tokens than it has seen."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .._errors import unsupported
from .._patching import held_by_anyone, surrounded
from .._storage import positions
from .._storage.base import Storage
from .._storage.static import StaticStorage
from .._view.view import CacheView
from .traits import Traits

_USE_HOOKS = "evict with kvcompat.compress, which makes a mask for each layer"


def is_under_hooks(model: Any) -> bool:
    """`compress` and `on_attention` correct positions and masks themselves."""
    return held_by_anyone(("decoder", id(part)) for part in model.modules())


def check_can_go_on(model: Any, traits: Traits, kv: CacheView, new: int) -> None:
    storage = kv._storage
    if traits.is_encoder_decoder or "position_ids" not in traits.parameters:
        raise unsupported(model, "it takes no position_ids, so it cannot go on after an eviction")
    if isinstance(storage, StaticStorage):
        raise unsupported(storage.cache, "forward follows an eviction on dynamic and quantized caches only")
    if traits.window is not None and kv.seen_tokens + new > traits.window:
        raise unsupported(
            model, f"after an eviction the sequence must stay within its window of {traits.window} tokens"
        )
    if len({storage.stored(layer) for layer in positions.attention_layers(storage)}) > 1:
        raise unsupported(storage.cache, f"its layers hold different numbers of tokens; {_USE_HOOKS}")


def describe_slots(storage: Storage, inputs: dict[str, Any], stored: int, seen: int, new: int) -> None:
    """The model reads a mask by the slots of its cache, and the caller may describe the whole sequence."""
    mask = inputs.get("attention_mask")
    if mask is None or mask.ndim != 2:
        return
    if mask.shape[1] not in (stored + new, seen + new):
        raise ValueError(
            f"the attention mask has {mask.shape[1]} columns; the cache has seen {seen} tokens, holds {stored}, "
            f"and gets {new} more"
        )
    evictions = filter(any, map(storage.eviction, range(storage.slots())))
    unknown = max((found.at_position for found in evictions if not found.padding_lines_up), default=0)
    if mask.all() or (mask.shape[1] == seen + new and mask[:, :unknown].all()):
        inputs["attention_mask"] = mask[:, -(stored + new) :]
    elif mask.shape[1] != stored + new or inputs.get("position_ids") is None:
        raise unsupported(
            storage.cache, f"after an eviction it is not known which of its tokens are padding; {_USE_HOOKS}"
        )


@contextmanager
def rotary_tables_reaching(model: Any, tokens: int) -> Iterator[None]:
    """Up to 4.47 some models cut the table to the stored length, and then look up true positions in it."""

    def lengthened(forward: Callable[..., Any], /, like: Any, seq_len: int | None = None) -> Any:
        return forward(like, seq_len=max(seq_len or 0, tokens))

    with ExitStack() as stack:
        for part in model.modules():
            if "Rotary" in type(part).__name__ and list(inspect.signature(part.forward).parameters)[1:] == ["seq_len"]:
                stack.enter_context(surrounded(part, "forward", lengthened))
        yield
