"""Finds the forwards and hooks that deal with a cache: when a class is defined, and again at each call of a model."""

import functools
import inspect
from types import MethodType
from typing import Any
from weakref import WeakSet

import torch
from transformers import PreTrainedModel

from ..._find import AMBIGUOUS_KEYWORDS, KEYWORDS
from .._imports import backends
from .._inspection.callers import (
    AdaptedAttribute,
    is_adapter,
    is_hook_wrapper,
    is_old_module,
    old_function,
    until_the_packages_change,
    wrapped_chain,
)
from .._state.mode import MODE, on_each_subclass
from .forwards import adapt_forward
from .hooks import adapt_hooks, restore_hooks
from .mask_overrides import check_mask_override

_touched: WeakSet[Any] = WeakSet()


def _names_cache(function: Any, is_transformers: bool) -> bool:
    # Elsewhere an argument named `cache` could be anything.
    wanted = set(KEYWORDS) if is_transformers else set(KEYWORDS) - AMBIGUOUS_KEYWORDS
    codes = (part.__code__ for part in wrapped_chain(function))
    return any(wanted & {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]} for code in codes)


@functools.cache
def takes_cache(cls: type) -> bool:
    """It remembers, since a class whose forward has been replaced is still of its kind."""
    return any(
        _names_cache(vars(base).get("forward"), base.__module__.startswith("transformers.")) for base in cls.__mro__
    ) or (issubclass(cls, PreTrainedModel) and is_old_module(cls.__module__))


def _adapt_class(cls: Any, *, wraps_a_layer: bool = False) -> None:
    forward = vars(cls).get("forward")
    if not inspect.isfunction(forward) or is_adapter(forward):
        return
    if wraps_a_layer or takes_cache(cls) or issubclass(cls, PreTrainedModel):
        MODE.patch(cls, "forward", adapt_forward(forward, prepare_model))
        if old_function(forward) is None and cls.__name__.endswith("Attention"):
            backends.stock_forwards[cls] = cls.forward


def adapt_attribute(module: Any, name: str, adapt: Any) -> None:
    """Wrap old code that is set on the object itself."""
    own = vars(module).get(name)
    if own is not None and not is_adapter(own) and not is_hook_wrapper(own) and old_function(own) is not None:
        vars(module)[name] = AdaptedAttribute(own, adapt)
        _touched.add(module)


def _wraps_a_layer(module: Any) -> bool:
    children = module._modules.values() if is_old_module(type(module).__module__) else ()
    return any(takes_cache(child.__class__) and not isinstance(child, PreTrainedModel) for child in children)


def adapt_module(module: Any) -> bool:
    """Tell also whether the module is free of old code."""
    cls: Any = type(module)
    if not takes_cache(cls) and not isinstance(module, PreTrainedModel) and not _wraps_a_layer(module):
        return not is_old_module(cls.__module__)
    if not is_adapter(cls.forward):
        _adapt_class(next(base for base in cls.__mro__ if "forward" in vars(base)), wraps_a_layer=True)
    unadapted = getattr(cls.forward, "__wrapped__", cls.forward)
    hooked = getattr(vars(module).get("_old_forward"), "__func__", None)
    if hooked is not None and hooked is getattr(cls.forward, "__wrapped__", None):
        # accelerate has kept the class's forward from before it was adapted, and calls that.
        module._old_forward = MethodType(cls.forward, module)
        vars(module.forward).pop("__wrapped__", None)
    if "forward" in vars(module) and module.forward == MethodType(unadapted, module):
        del module.forward  # From 4.54 to 4.57 a call that records hidden states leaves the class's forward there.
    if "forward" in vars(module):
        adapt_attribute(module, "forward", functools.partial(adapt_forward, prepare_model=prepare_model, module=module))
    if module._forward_hooks or module._forward_pre_hooks:
        adapt_hooks(module)
        _touched.add(module)
    if isinstance(module, PreTrainedModel):
        check_mask_override(module)
    is_patched = "forward" in vars(module) or module._forward_hooks or module._forward_pre_hooks
    return not is_patched and not backends.is_patched(module) and getattr(cls.forward, "is_stock", False)


@until_the_packages_change
def _may_hold_layers(cls: type) -> bool:
    is_container = issubclass(cls, (torch.nn.ModuleList, torch.nn.ModuleDict, PreTrainedModel))
    return is_container or takes_cache(cls) or is_old_module(cls.__module__)


def prepare_model(module: Any) -> bool:
    """Adapt a model's parts, and tell whether all are stock. Libraries patch at any time, so this runs at each call."""
    is_stock = adapt_module(module)
    for child in module._modules.values():
        if _may_hold_layers(child.__class__):
            is_stock &= prepare_model(child)
    return is_stock


def _restore_modules() -> None:
    for module in list(_touched):
        restore_hooks(module)
        adapted = {name: own for name, own in vars(module).items() if isinstance(own, AdaptedAttribute)}
        vars(module).update({name: own.__wrapped__ for name, own in adapted.items()})
    _touched.clear()


def install() -> None:
    MODE.on_exit(_restore_modules)
    MODE.on_exit(backends.stock_forwards.clear)
    on_each_subclass(torch.nn.Module, _adapt_class)
