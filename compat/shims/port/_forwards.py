"""Runs the `forward` of an attention module or a decoder layer that was written for an old release."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from .._find import find_cache
from .._probes import running_modules, size_that_is_unpacked
from ._keywords import declared_by
from ._parts import ADAPTED, cache_keyword_of, is_stock, make_old, running_model
from ._releases import decorator_for, minor_of, named_like
from ._tuples import resized

# The module whose old forward is running, and the keywords that it got.
running_forward: ContextVar[tuple[Any, dict[str, Any]]] = ContextVar("running_forward", default=(None, {}))


@decorator_for
def attention(forward: Callable[..., Any], written_for: str) -> Callable[..., Any]:
    """Wrap an attention `forward`, so that it is called as that release called it."""

    def as_the_caller_unpacks(output: Any, cache: Any) -> Any:
        return output if (size := size_that_is_unpacked()) is None else resized(output, size, cache)

    return _adapted(forward, written_for, "attention", as_the_caller_unpacks)


@decorator_for
def decoder_layer(forward: Callable[..., Any], written_for: str) -> Callable[..., Any]:
    """Wrap a decoder layer's `forward`, which returns a tuple, in the same way."""
    return _adapted(forward, written_for, "layer", _as_the_model_takes)


def _as_the_model_takes(output: Any, cache: Any) -> Any:
    model = running_model()[0]
    if model is None or not isinstance(output, tuple):
        return output
    # A stock model that takes the tuple apart keeps it under this name.
    is_bare = is_stock(model.forward) and "layer_outputs" not in inspect.unwrap(model.forward).__code__.co_varnames
    return output[0] if is_bare else output


def _adapted(
    forward: Callable[..., Any], written_for: str, kind: str, convert: Callable[[Any, Any], Any]
) -> Callable[..., Any]:
    release = minor_of(written_for)
    expects = declared_by(forward, cache_keyword_of(release))

    @named_like(forward)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        owners, inputs = split_owners(args)
        module = module_among(owners)
        expects.fit(kwargs)
        if running_forward.get()[0] is module:  # Old code calls old code, as in `super().forward(...)`.
            return forward(*args, **kwargs)
        if len(inputs) <= 1:  # A caller that passes more by position is as old as the forward.
            make_old(module, inputs[0] if inputs else kwargs["hidden_states"], kwargs, expects, release)
        outer, cache = running_forward.set((module, dict(kwargs))), find_cache(args, kwargs)
        try:
            expects.drop_unknown(kwargs)
            output = forward(*args, **kwargs)
        finally:
            running_forward.reset(outer)
        return convert(output, cache)

    setattr(adapted, ADAPTED, kind)
    return adapted


def split_owners(args: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """What stands before the hidden states is `self`, or what a `partial` has bound."""
    first = next((index for index, given in enumerate(args) if isinstance(given, Tensor)), len(args))
    return args[:first], args[first:]


def module_among(owners: tuple[Any, ...]) -> Any:
    """A function that was assigned to an instance gets no module, so it stands for the one that is being called."""
    found = next((owner for owner in reversed(owners) if isinstance(owner, torch.nn.Module)), None)
    return found if found is not None else next(iter(running_modules()), (None,))[0]
