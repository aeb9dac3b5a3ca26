"""The attention classes that each backend had up to 4.47."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._errors import unavailable
from .._probes import outside_caller

# Until 4.47 each backend had a class, such as `LlamaFlashAttention2`, and the plain one was eager.
SUFFIXES = {"flash_attention_2": "FlashAttention2", "sdpa": "SdpaAttention"}

_MISSING: Any = object()
_stand_ins: dict[tuple[type, str], Any] = {}


def backend_of(layer: Any) -> str:
    return str(getattr(vars(layer).get("config"), "_attn_implementation", None))


def backend_class_name(cls: type, backend: str) -> str:
    return cls.__name__.removesuffix("Attention") + SUFFIXES[backend]


def _check(cls: Any, backend: str) -> None:
    if not isinstance(cls, type) or not issubclass(cls, torch.nn.Module):
        raise TypeError(f"expected an attention class such as LlamaAttention, not {cls!r}")
    if backend != "eager" and backend not in SUFFIXES:
        raise ValueError(f"backend must be one of eager, {', '.join(SUFFIXES)}, not {backend!r}")


class ByBackend:
    """A member of the plain attention class, which a layer takes from the class of its backend if that has one."""

    def __init__(self, base: type, name: str, class_of_layer: Callable[[Any], Any]) -> None:
        self._name, self._class_of_layer = name, class_of_layer
        self._before = inspect.getattr_static(base, name, _MISSING)

    def member_for(self, layer: Any) -> Any:
        own = self._class_of_layer(layer)
        found = self._before if own is None else vars(own).get(self._name, self._before)
        if found is _MISSING:
            raise AttributeError(self._name)
        return found

    def __get__(self, layer: Any, cls: Any = None) -> Any:
        found = self.member_for(layer)
        return found.__get__(layer, cls) if hasattr(found, "__get__") else found


class _StandIn(type):
    """The class of one backend. What is set on it applies to the layers that use this backend."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return super().__instancecheck__(instance) or _stand_in_of(instance) is cls

    def __setattr__(cls, name: str, value: Any) -> None:
        base: Any = cls.__base__
        if cls in _stand_ins.values():
            if name.startswith("__") and callable(value):
                raise unavailable(cls.__name__, f"no model builds this class, so its {name} cannot be replaced")
            if type(vars(base).get(name)) is not ByBackend:  # Legacy mode has a subclass, for its own classes.
                setattr(base, name, ByBackend(base, name, _stand_in_of))
        super().__setattr__(name, value)


def _stand_in_of(layer: Any) -> Any:
    return _stand_ins.get((type(layer), backend_of(layer))) if isinstance(layer, torch.nn.Module) else None


def _is_plain_attention(cls: Any) -> bool:
    is_stock = type(cls) is not _StandIn and isinstance(cls, type) and cls.__module__.startswith("transformers.models.")
    return is_stock and cls.__name__.endswith("Attention") and not cls.__name__.endswith(SUFFIXES["sdpa"])


def _has_backend_classes(cls: type) -> bool:
    return any(backend_class_name(cls, backend) in vars(sys.modules[cls.__module__]) for backend in SUFFIXES)


def attention_class(cls: Any, backend: str) -> Any:
    """Give the class that `cls`, such as `LlamaAttention`, had for a backend. It can be patched and derived from."""
    if backend == "eager" and not _is_plain_attention(cls):  # Such as a module, whose patch is for any backend.
        return cls
    _check(cls, backend)
    name = cls.__name__ if backend == "eager" else backend_class_name(cls, backend)
    if _has_backend_classes(cls) and name in vars(sys.modules[cls.__module__]):
        return cls if backend == "eager" else vars(sys.modules[cls.__module__])[name]
    if (cls, backend) not in _stand_ins:
        _stand_ins[cls, backend] = _StandIn(name, (cls,), {"__module__": cls.__module__})
    return _stand_ins[cls, backend]


@functools.cache
def attention_classes(cls: Any) -> dict[str, Any]:
    """Give the table, such as `LLAMA_ATTENTION_CLASSES`, from which a decoder layer took the class of its attention."""
    _check(cls, "eager")
    module = vars(sys.modules[cls.__module__])
    tables = (table for name, table in module.items() if name.endswith("_ATTENTION_CLASSES"))
    if (stock := next(tables, None)) is not None:
        return stock  # type: ignore[no-any-return]
    usual = {"eager": cls} | {backend: attention_class(cls, backend) for backend in SUFFIXES}
    table = dict(usual)

    def new(kind: Any, *args: Any, **kwargs: Any) -> Any:
        backend = getattr(kwargs.get("config", next(iter(args), None)), "_attn_implementation", "")
        if kind is not cls or outside_caller() != cls.__module__ or table.get(backend) is usual.get(backend):
            return object.__new__(kind)
        chosen = table[backend]  # Python runs the constructor of a subclass itself.
        return (
            object.__new__(chosen) if isinstance(chosen, type) and issubclass(chosen, cls) else chosen(*args, **kwargs)
        )

    cls.__new__ = staticmethod(new)
    return table


def class_of(value: Any) -> type:
    """Give `type(value)`, or for a stock attention module the class that its backend had."""
    cls = type(value)
    is_of_a_backend = _is_plain_attention(cls) and backend_of(value) in SUFFIXES and not _has_backend_classes(cls)
    return attention_class(cls, backend_of(value)) if is_of_a_backend else cls
