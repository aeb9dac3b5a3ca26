"""Catches an attention layer's call of the function that it looks up in transformers' attention interface."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from .._patching import overridden

# From 4.48. Eager attention is each modeling file's own function, and is not in the table.
# https://github.com/huggingface/transformers/pull/35235
_TABLE, _EAGER = "ALL_ATTENTION_FUNCTIONS", "eager_attention_forward"


class AttentionCall(NamedTuple):
    function: Callable[..., Any]
    attention: Any
    queries: Tensor
    keys: Tensor
    values: Tensor
    mask: Any
    others: tuple[Any, ...]
    options: dict[str, Any]

    def run(self) -> Any:
        function, attention, queries, keys, values, mask, others, options = self
        return function(attention, queries, keys, values, mask, *others, **options)


class Receiver(Protocol):
    awaited: Any  # The attention module whose call it takes.

    def receive(self, function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Stand in for `function(*args, **options)`. The mask is the fifth of `args`."""


receiver_of_pass: ContextVar[Receiver | None] = ContextVar("receiver", default=None)


def file_that_looks_up(forward: Any) -> ModuleType | None:
    """Return the module of this function, if it names the interface."""
    function = inspect.unwrap(forward)
    if _TABLE not in getattr(getattr(function, "__code__", None), "co_names", ()):
        return None
    return sys.modules.get(function.__globals__["__name__"])


def files_of(attention: Any) -> set[ModuleType]:
    """Any of its forwards may be the one that computes attention, since one can call another."""
    forwards = [attention.forward, *(vars(kind).get("forward") for kind in type(attention).__mro__)]
    return {file for forward in forwards if (file := file_that_looks_up(forward)) and hasattr(file, _TABLE)}


@contextmanager
def interface_watched(file: ModuleType) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(overridden(file, _TABLE, _InterfaceTable(getattr(file, _TABLE))))
        if hasattr(file, _EAGER):
            eager = getattr(file, _EAGER)
            stack.enter_context(overridden(file, _EAGER, functools.wraps(eager)(_watched(eager))))
        yield


class _InterfaceTable:
    """Stands for the table in one modeling file. Any use but a lookup goes to the table itself."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return _watched(self._table[name])

    def __setitem__(self, name: str, function: Callable[..., Any]) -> None:
        self._table[name] = function

    def __iter__(self) -> Any:
        return iter(self._table)

    def get_interface(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        return _watched(self._table.get_interface(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)


def _watched(function: Callable[..., Any]) -> Callable[..., Any]:
    def attend(*args: Any, **kwargs: Any) -> Any:
        receiver = receiver_of_pass.get()
        if receiver is None or len(args) < 4 or args[0] is not receiver.awaited:
            return function(*args, **kwargs)
        receiver.awaited = None  # The function may be the eager one, which is watched too.
        try:
            return receiver.receive(function, args if args[4:] else (*args, kwargs.pop("attention_mask", None)), kwargs)
        finally:
            receiver.awaited = args[0]

    return attend
