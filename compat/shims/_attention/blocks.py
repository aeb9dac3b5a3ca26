"""The open `with` blocks, and which of them a call is under."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from .._errors import unsupported
from .._patching import listed, shared
from . import requests
from .step import AttentionStep

Role = Literal["watch", "evict", "replace"]


@dataclass(eq=False)
class Block:
    role: Role
    function: Callable[[AttentionStep], Any]
    parts: frozenset[int]  # The `id` of each part of the model that it covers.
    patch: Callable[[], AbstractContextManager[Any]]
    owner: threading.Thread = field(default_factory=threading.current_thread)
    is_installed: bool = False  # It covers every request.
    key: object = field(default_factory=object)


_open: list[Block] = []
_held: ContextVar[tuple[Block, ...]] = ContextVar("held", default=())
_alone: ContextVar[Block | None] = ContextVar("alone", default=None)


@contextmanager
def opened(block: Block) -> Iterator[None]:
    with (
        shared(block, block.patch),
        listed(_open, block),
        nullcontext() if block.is_installed else requests.entering(block.key),
    ):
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
    me, held, keys = threading.current_thread(), _held.get(), requests.entered()
    covering = [block for block in tuple(_open) if id(part) in block.parts and block not in held]
    blocks = [block for block in held if id(part) in block.parts and (block.owner is not me or block in _open)]
    new = [block for block in covering if block.is_installed or block.key in (keys or ())]
    if blocks:  # The call has begun, so only its own code can add to them.
        new = [block for block in new if block.owner is me or block.role == "watch"]
    elif keys is None:
        new += _for_an_unknown_caller(me, [block for block in covering if block not in new], part)
    if not new:
        yield blocks
        return
    with ExitStack() as stack:
        for block in new:
            stack.enter_context(shared(block, block.patch))
        stack.callback(_held.reset, _held.set((*held, *new)))
        yield blocks + new


def _for_an_unknown_caller(me: threading.Thread, others: list[Block], part: object) -> list[Block]:
    """A thread that takes work from a queue may be working for the owner of a block, or for another request."""
    others = [block for block in others if block.owner is not me]
    if any(block.role != "watch" for block in others):
        raise unsupported(
            part,
            "another thread has a block open on it, which may not be meant for this one. Enter a block in this thread "
            "too, such as compress(model, lambda step: None), or use install() for one that covers every thread",
        )
    return [block for block in others if block.owner is threading.main_thread()]
