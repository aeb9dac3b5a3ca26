"""Gives the modules of transformers a class through which old code sees old names. Their contents stay as they are."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

from transformers.utils.import_utils import _LazyModule

from ...port._refusals import refusal
from .._inspection.call_sites import unbound_names
from .._inspection.callers import importer, is_old, old_function
from .._inspection.instructions import has_fallback, imports_module, is_importing, spells_out, would_crash_without
from .._state.mode import MISSING, MODE, GoneAttributeError, GoneImportError
from . import backends, cache_classes, old_values
from .placeholders import advice_for, placeholder

_STOCK = "_kvcompat_stock"
_changed: dict[str, Callable[[Any], Any]] = {}


class _Serving(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return _old_name(self, name, sys._getframe(1))


def _exported(module: ModuleType) -> Any:
    """Before a module had `__all__`, a star import brought all its names. Old code gets those that it would miss."""
    if is_old(frame := sys._getframe(1)):
        for name in unbound_names(frame.f_code.co_filename, frame.f_lineno):
            found = vars(module).get(name, MISSING)
            if name not in frame.f_globals and found is MISSING:
                found = cache_classes.old_class(module, name) or _old_value(module, name)
            if found is not MISSING and (name not in frame.f_globals or _is_from_transformers(frame.f_globals[name])):
                MODE.note_repair("removed-imports", frame)
                is_changed = name in _changed and old_function(found) is None
                frame.f_globals[name] = _changed[name](found) if is_changed else found
    if "__all__" not in vars(module):
        raise AttributeError("__all__")
    return vars(module)["__all__"]


def _is_from_transformers(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("transformers.")


def _old_value(module: ModuleType, name: str) -> Any:
    return backends.old_class(module, name) or old_values.old_value(module, name)


def _old_name(module: ModuleType, name: str, frame: FrameType) -> Any:
    # The import system asks a package first, and looks for a module of that name only after a no.
    if name.endswith("__") or not is_old(frame) or _is_import_system(frame):
        if name in cache_classes.ALIASES and module.__name__ == cache_classes.HOME:
            return cache_classes.ALIASES[name]
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    if (found := cache_classes.old_class(module, name)) is not None:
        MODE.note(name, frame)
        return found
    what = f"{module.__name__} has no {name}"
    if not would_crash_without(frame, name):
        raise refusal(what, advice_for(name), GoneImportError if is_importing(frame) else GoneAttributeError)
    MODE.note(name, frame)
    MODE.note_repair("removed-imports", frame)
    found = _old_value(module, name)
    return placeholder(name, what) if found is MISSING else found


def _lazy_getattr(stock: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    def lazy_getattr(module: Any, name: str) -> Any:
        frame = sys._getframe(1)
        if not is_old(frame) or not f"{module.__name__}.".startswith("transformers."):
            return stock(module, name)
        if cache_classes.old_class(module, name) is None:
            try:
                return stock(module, name)
            except AttributeError:
                pass
            except (ModuleNotFoundError, RuntimeError) as error:
                # A package may go on listing a name that its module has lost.
                if not isinstance(error.__cause__, AttributeError) or name not in str(error.__cause__):
                    raise
        return _old_name(module, name, frame)

    return lazy_getattr


def _is_import_system(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "importlib._bootstrap"


def serve_changed(name: str, change: str, make_old: Callable[[Any], Any]) -> None:
    """Where old code spells out a name that still exists, give it `make_old` of the stock value."""
    made: dict[int, Any] = {}
    _changed[name] = make_old

    def get(module: ModuleType) -> Any:
        if name not in vars(module):
            raise AttributeError(name)
        stock, frame = vars(module)[name], sys._getframe(1)
        if not is_old(frame) or not spells_out(frame, name) or old_function(stock) is not None:
            return stock
        if id(stock) not in made:
            made[id(stock)] = make_old(stock)
            if made[id(stock)] is not stock:
                setattr(made[id(stock)], _STOCK, stock)
        if made[id(stock)] is not stock:
            MODE.note_repair(change, frame)
        return made[id(stock)]

    def put(module: ModuleType, value: Any) -> None:
        # Code that puts back what it read must put back the stock value.
        is_served = any(value is served for served in made.values())
        vars(module)[name] = getattr(value, _STOCK, value) if is_served else value

    MODE.patch(_Serving, name, property(get, put, lambda module: vars(module).__delitem__(name)))


class _ServingFinder:
    """Makes each module of transformers that is imported later a serving one, and stands in for those that are gone."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("transformers."):
            return None
        if (spec := PathFinder.find_spec(name, path)) is not None:
            if spec.loader is not None:
                vars(spec.loader)["create_module"] = lambda spec: _Serving(spec.name)
            return spec
        if not is_old(frame := importer()) or not imports_module(frame, name):
            return None
        if has_fallback(frame):
            raise refusal(f"There is no module {name}", advice_for(name), GoneImportError)
        MODE.on_exit(functools.partial(_forget, name))
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Serving(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _forget(name: str) -> None:
    package, _, last = name.rpartition(".")
    sys.modules.pop(name, None)
    getattr(sys.modules.get(package), "__dict__", {}).pop(last, None)


def _serve(module: ModuleType) -> None:
    if type(module) is ModuleType:
        module.__class__ = _Serving


def _modules() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if name.startswith("transformers.")]


def _stop_serving() -> None:
    for module in _modules():
        if type(module) is _Serving:
            module.__class__ = ModuleType  # type: ignore[assignment]


def install() -> None:
    for module in _modules():
        _serve(module)
    MODE.on_exit(_stop_serving)
    MODE.patch(_Serving, "__all__", property(_exported, lambda module, names: vars(module).update(__all__=names)))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder := _ServingFinder())
    MODE.on_exit(functools.partial(sys.meta_path.remove, finder))
    # On the class, since importing some modules replaces the top-level module object.
    MODE.patch(_LazyModule, "__getattr__", _lazy_getattr(_LazyModule.__getattr__))
    cache_classes.install()
