"""The open `with` blocks, and which of them a call is under."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from .._errors import unsupported
from .._patching import listed, shared
from .step import AttentionStep

Role = Literal["watch", "evict", "replace"]


@dataclass(eq=False)
class Block:
    role: Role
    function: Callable[[AttentionStep], Any]
    parts: frozenset[int]  # The `id` of each part of the model that it covers.
    patch: Callable[[], AbstractContextManager[Any]]
    owner: threading.Thread = field(default_factory=threading.current_thread)


_open: list[Block] = []
_held: ContextVar[tuple[Block, ...]] = ContextVar("held", default=())
_alone: ContextVar[Block | None] = ContextVar("alone", default=None)


@contextmanager
def opened(block: Block) -> Iterator[None]:
    with shared(block, block.patch), listed(_open, block):
        yield


@contextmanager
def alone(block: Block) -> Iterator[None]:
    """Apply a block in this thread only, and no other block."""
    token = _alone.set(block)
    try:
        with shared(block, block.patch):
            yield
    finally:
        _alone.reset(token)


@contextmanager
def held_for(part: object) -> Iterator[list[Block]]:
    """Give the blocks that a call of `part` is under. They last until it ends, even if another thread leaves them."""
    if (block := _alone.get()) is not None:
        yield [block]
        return
    me, held = threading.current_thread(), _held.get()
    covering = [block for block in tuple(_open) if id(part) in block.parts and block not in held]
    blocks = [block for block in held if id(part) in block.parts and (block.owner is not me or block in _open)]
    if blocks:
        new = [block for block in covering if block.owner is me or block.role == "watch"]
    else:
        new = _meant_for(me, covering, part)
    if not new:
        yield blocks
        return
    with ExitStack() as stack:
        for block in new:
            stack.enter_context(shared(block, block.patch))
        stack.callback(_held.reset, _held.set((*held, *new)))
        yield blocks + new


def _meant_for(me: threading.Thread, blocks: list[Block], part: object) -> list[Block]:
    """A worker's block may be for a helper that it has started. It is never for a request with a block of its own."""
    main = threading.main_thread()
    others = [block for block in blocks if block.role != "watch" and block.owner not in (me, main)]
    if any(block.owner is me and block.role != "watch" for block in blocks):
        return [block for block in blocks if block not in others]
    if len({block.owner for block in others if block.owner.is_alive()}) > (0 if me is main else 1):
        raise unsupported(
            part,
            "another thread has a block open on it, which may not be meant for this one. Enter a block in this thread "
            "too; compress(model, lambda step: None) evicts nothing",
        )
    return blocks
