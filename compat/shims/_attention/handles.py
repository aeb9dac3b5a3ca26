"""What `on_attention`, `compress` and `replace_attention` return: a block to enter, or to install."""

import warnings
from collections.abc import Callable
from contextlib import ContextDecorator, ExitStack
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, finalize

from .._errors import unsupported
from .blocks import Block, Role, opened
from .patches import patched
from .plan import DecoderPlan

_NEVER_ENTERED = "a block of kvcompat was made and never entered, so it did nothing; use `with`, or call its install()"

_in_force: set[ExitStack] = set()  # A block stays open even if nobody keeps it.
_alarms: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Handle:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        _in_force.add(stack)

    def remove(self) -> None:
        """Take the hook away. A second call does nothing."""
        _in_force.discard(self._stack)
        self._stack.close()


class Hook(ContextDecorator):
    def __init__(self, model: Any, plans: dict[Any, DecoderPlan], role: Role, function: Callable[..., Any]) -> None:
        self._made_from = model, plans, role, function
        self._entered: Handle | None = None
        self._if_unused = finalize(self, _never_entered, model, plans)

    def install(self) -> Handle:
        """Put the hook on the model for every thread and task, until the result's `remove()`."""
        return self._open(is_installed=True)

    def __enter__(self) -> None:
        if self._entered is not None:
            raise RuntimeError("this block is open already; make a new one for each request")
        self._entered = self._open(is_installed=False)

    def __exit__(self, *error: object) -> None:
        entered, self._entered = self._entered, None
        if entered is not None:
            entered.remove()

    def _recreate_cm(self) -> "Hook":
        """As a decorator, it opens a block for each call."""
        self._if_unused.detach()
        return Hook(*self._made_from)

    def _open(self, *, is_installed: bool) -> Handle:
        model, plans, role, function = self._made_from
        self._if_unused.detach()
        stack = ExitStack()
        forget_unentered(model)
        parts, patch = frozenset(map(id, model.modules())), partial(patched, model, plans)
        stack.enter_context(opened(Block(role, function, parts, patch, is_installed=is_installed)))
        return Handle(stack)


def _never_entered(model: Any, plans: dict[Any, DecoderPlan]) -> None:
    # An error raised here would be lost, so the model's next call raises it.
    if model not in _alarms:
        _alarms[model] = [decoder.register_forward_pre_hook(_alarm) for decoder in plans]
    warnings.warn(_NEVER_ENTERED, RuntimeWarning, stacklevel=3)


def _alarm(decoder: Any, args: Any) -> None:
    if models := [model for model in list(_alarms) if decoder in model.modules()]:
        for model in models:
            forget_unentered(model)
        raise unsupported(decoder, _NEVER_ENTERED)


def forget_unentered(model: Any) -> None:
    for handle in _alarms.pop(model, ()):
        handle.remove()
