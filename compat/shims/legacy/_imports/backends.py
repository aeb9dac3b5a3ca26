"""Until 4.47 each attention backend had a class, such as `LlamaFlashAttention2`, and the plain one was eager.

Those classes come back as subclasses. What old code sets on one applies to the layers that use its backend.
"""

import ast
import functools
import inspect
import sys
from types import ModuleType
from typing import Any

from ...port._backends import SUFFIXES, ByBackend, backend_class_name, backend_of
from ...port._refusals import refusal
from ...port._releases import Minor
from .._inspection.age import Age, age, unknown_release
from .._inspection.call_sites import parsed, siblings
from .._inspection.callers import is_old_module, old_function
from .._inspection.restoring import IfNeeded
from .._state.mode import MODE
from .lost_members import BACKEND_CLASSES
from .placeholders import USE_HOOKS

_OLDEST = 4, 37
_SPANS = {name: span for span, names in BACKEND_CLASSES.items() for name in names.split()}
_served: dict[tuple[type, str], Any] = {}
stock_forwards: dict[type, Any] = {}  # As they were before any library replaced them.


class _BackendClass(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return super().__instancecheck__(instance) or _class_of(instance) is cls

    def __setattr__(cls, name: str, value: Any) -> None:
        base: Any = cls.__base__
        if cls in _served.values() and name != "forward":
            if name.startswith("__") and inspect.isfunction(value):
                raise refusal(f"No model builds a {cls.__name__}, whose {name} is replaced", USE_HOOKS)
            if not isinstance(vars(base).get(name), _ByBackend):
                MODE.patch(base, name, _ByBackend(base, name, _class_of))
        super().__setattr__(name, value)


class _ByBackend(ByBackend):
    def __get__(self, layer: Any, cls: Any = None) -> Any:
        if isinstance(found := self.member_for(layer), IfNeeded):
            return found.serve(layer, cls, sys._getframe(1))
        return super().__get__(layer, cls)


def _class_of(layer: Any) -> Any:
    """It goes by the backend that the model was built for, also in a call that falls back to eager attention."""
    if not _served or not hasattr(layer, "__dict__"):
        return None
    return _served.get((type(layer), getattr(vars(layer).get("config"), "_attn_implementation_internal", "")))


def old_class(module: ModuleType, name: str) -> Any:
    backend = next((backend for backend, suffix in SUFFIXES.items() if name.endswith(suffix)), None)
    base = backend and vars(module).get(name.replace(SUFFIXES[backend], "Attention"))
    if backend is None or name not in _SPANS or base not in stock_forwards:
        return None
    if (base, backend) not in _served:
        MODE.on_exit(_served.clear)
        _served[base, backend] = _BackendClass(
            name, (base,), {"forward": stock_forwards[base], "__module__": base.__module__}
        )
    return _served[base, backend]


def is_patched(layer: Any) -> bool:
    own = _class_of(layer)
    return own is not None and own.forward is not stock_forwards[type(layer)]


def forward_of(layer: Any, replaced: Any) -> Any:
    """Give the forward that the layer's backend class has, or None if that of the plain class applies.

    `replaced` is the old code that stands on the plain class, if any.
    """
    if (own := _class_of(layer)) is not None and is_patched(layer):
        return own.forward
    cls, backend = type(layer), backend_of(layer)
    if replaced is None or backend not in SUFFIXES or cls not in stock_forwards:
        return None
    span = _SPANS.get(backend_class_name(cls, backend))
    return stock_forwards[cls] if span and _is_for_eager_only(cls, replaced, *span) else None


def running_forward(layer: Any) -> Any:
    """Give the old code that attends for this layer, if any."""
    if own := old_function(vars(layer).get("forward")):
        return own
    replaced = old_function(type(layer).forward)
    return replaced if (chosen := forward_of(layer, replaced)) is None else old_function(chosen)


def _is_for_eager_only(cls: type, forward: Any, first: Minor, gone: Minor) -> bool:
    written, owners = age(forward, gone), _patched_as(cls.__name__, forward)
    # `type(layer).forward = ...` reached the class of whichever backend the layer had.
    if written is Age.NEW or owners - {cls.__name__}:
        return False
    if any(base is cls for base, _ in _served):  # The library knows of the other classes.
        return True
    if written is not Age.OLD or not owners:
        return False
    since = Age.NEW if first <= _OLDEST else age(forward, first)
    if since is Age.UNKNOWN:
        raise unknown_release(
            forward, first, f"A patch of {cls.__name__}, for a model that does not use eager attention,"
        )
    return since is Age.NEW


@functools.lru_cache(maxsize=256)
def _patched_as(name: str, forward: Any) -> set[str]:
    """Tell how the source names the class whose forward it replaces."""
    module, path = forward.__globals__.get("__name__"), forward.__code__.co_filename
    script = getattr(sys.modules["__main__"], "__file__", "") if is_old_module("__main__") else ""
    for source in (path, *siblings(module, path), script):
        if owners := set(_owners_of_forwards(parsed(source))) & {name, "type", "__class__"}:
            return owners
    return set()


def _owners_of_forwards(tree: ast.AST) -> list[str]:
    """Name what gets a new `forward`, by assignment or through a call such as `setattr`."""
    owners = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node.attr == "forward" and isinstance(node.ctx, ast.Store):
            owners.append(node.value)
        elif isinstance(node, ast.Call) and [getattr(given, "value", None) for given in node.args[1:2]] == ["forward"]:
            owners.append(node.args[0])
    named = (getattr(owner, "func", owner) for owner in owners)
    return [getattr(owner, "attr", None) or getattr(owner, "id", "") for owner in named]
