"""Runs an attention `forward` that was copied from an old release."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._find import OLDEST_KEYWORD, USUAL_KEYWORD, find_cache
from .._probes import running_modules, size_that_is_unpacked
from . import _masks
from ._keywords import declared_by
from ._releases import minor_of
from ._tuples import resized

# Until 4.47 each backend had a class, such as `LlamaFlashAttention2`, and the plain one was eager.
SUFFIXES = {"flash_attention_2": "FlashAttention2", "sdpa": "SdpaAttention"}

_USUAL_KEYWORD_SINCE, _WITH_EVERY_ROW = (4, 56), (4, 38)


def backend_of(layer: Any) -> str:
    return str(getattr(vars(layer).get("config"), "_attn_implementation", None))


def backend_class_name(cls: type, backend: str) -> str:
    return cls.__name__.removesuffix("Attention") + SUFFIXES[backend]


def attention(forward: Callable[..., Any], written_for: str) -> Callable[..., Any]:
    """Wrap an attention `forward(self, hidden_states, ...)`, so that it is called as that release called it."""
    release = minor_of(written_for)
    expects = declared_by(forward, OLDEST_KEYWORD if release < _USUAL_KEYWORD_SINCE else USUAL_KEYWORD)

    def adapted(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        expects.fit(kwargs)
        cache, hidden = find_cache(args, kwargs), args[0] if args else kwargs["hidden_states"]
        padding, positions = _running_sequence(layer, hidden, cache, kwargs)
        if len(args) <= 1:  # A caller that passes more by position is as old as the forward.
            if expects.wants_position:
                kwargs["cache_position"] = positions()
            mask = kwargs.get("attention_mask")
            is_narrowed = release < _masks.NARROW_SINCE and _masks.is_narrowed(layer, mask, padding, cache)
            kwargs["attention_mask"] = _masks.as_it_was(
                layer,
                mask,
                hidden,
                positions,
                padding=padding if is_narrowed else None,
                is_additive=release < _masks.NARROW_SINCE,
                has_every_row=release == _WITH_EVERY_ROW and expects.wants_position,
            )
        expects.drop_unknown(kwargs)
        output, size = forward(layer, *args, **kwargs), size_that_is_unpacked()
        return output if size is None else resized(output, size, cache)

    return adapted


def _running_sequence(
    layer: Any, hidden: Tensor, cache: Any, kwargs: dict[str, Any]
) -> tuple[Tensor | None, Callable[[], Tensor]]:
    """Give the model's mask if it has two axes, and a way to get the `cache_position` of the new tokens."""
    inputs = next((given for module, given in running_modules() if isinstance(module, PreTrainedModel)), {})
    padding = inputs.get("attention_mask") if getattr(inputs.get("attention_mask"), "ndim", 0) == 2 else None

    def positions() -> Tensor:
        if isinstance(given := kwargs.get("cache_position"), Tensor):
            return given
        if padding is not None:
            first = padding.shape[1] - hidden.shape[1]
        elif getattr(places := kwargs.get("position_ids"), "ndim", 0) == 2:
            first = places[0, 0]  # type: ignore[index]
        else:
            first = 0 if cache is None else cache.get_seq_length(layer.layer_idx)
        return torch.arange(hidden.shape[1], device=hidden.device) + first

    return padding, positions


def patch_attention(cls: Any, backend: str, forward: Callable[..., Any], written_for: str) -> Callable[[], None]:
    """Install `forward` for the layers of `cls` that use this backend. Return a function that undoes it."""
    if not isinstance(cls, type) or not issubclass(cls, torch.nn.Module):
        raise TypeError(f"expected an attention class such as LlamaAttention, not {cls!r}")
    if backend != "eager" and backend not in SUFFIXES:
        raise ValueError(f"backend must be one of eager, {', '.join(SUFFIXES)}, not {backend!r}")
    adapted = attention(forward, written_for)
    owner: Any = cls
    if backend in SUFFIXES:
        owner = vars(sys.modules[cls.__module__]).get(backend_class_name(cls, backend), cls)
    before, is_installed = owner.forward, True

    @functools.wraps(before, updated=())
    def by_backend(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (adapted if is_installed and backend_of(layer) == backend else before)(layer, *args, **kwargs)

    def undo() -> None:
        nonlocal is_installed
        is_installed = False
        if owner.forward is by_backend:  # Otherwise a later patch calls it.
            owner.forward = before

    owner.forward = by_backend
    return undo
