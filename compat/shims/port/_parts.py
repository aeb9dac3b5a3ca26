"""Converts the keywords of an attention module or a decoder layer between an old release and the running one."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._find import OLDEST_KEYWORD, USUAL_KEYWORD, find_cache
from .._probes import parameters_of, running_modules
from .._release import MINOR
from . import _masks
from ._keywords import Expectation
from ._releases import CACHE_POSITION_SINCE, Minor
from ._rotary import rotary

ADAPTED = "_kvcompat_ported"  # On a wrapped forward, the kind of its module.
REFACTORED_IN = 4, 48  # Attention lost its classes, its rotary module and its third result.
BARE_SINCE = 4, 54  # A decoder layer returns a tensor, and no tuple.

_USUAL_KEYWORD_SINCE, _WITHOUT_POSITION_SINCE = (4, 56), (5, 4)


def kind_of(module: Any) -> str:
    """Give "attention" or "layer" for a module that follows the running release's conventions, or else ""."""
    names = [kind.__name__ for kind in type(module).__mro__ if kind.__module__.startswith("transformers.models.")]
    if any(name.endswith("DecoderLayer") for name in names):
        return "layer"
    if hasattr(module, "layer_idx") and any(name.endswith(("Attention", "FlashAttention2")) for name in names):
        return "attention"
    return str(getattr(getattr(module, "forward", None), ADAPTED, ""))


def returned_a_tuple(module: Any) -> bool:
    """So did the blocks of GPT-2, BERT and others, which take other keywords than a decoder layer."""
    if kind_of(module) or not type(module).__module__.startswith("transformers.models."):
        return kind_of(module) == "layer"
    is_a_block = any(kind.__name__ == "GradientCheckpointingLayer" for kind in type(module).__mro__)
    attends = any(name.endswith(("attn", "attention")) for name, _ in module.named_children())
    return is_a_block and attends and "attention_mask" in parameters_of(type(module).forward)


def attention_of(module: Any) -> Any:
    return getattr(module, "self_attn", module)


def cache_keyword_of(release: Minor) -> str:
    return OLDEST_KEYWORD if release < _USUAL_KEYWORD_SINCE else USUAL_KEYWORD


def running_model() -> tuple[Any, dict[str, Any]]:
    return next((call for call in running_modules() if isinstance(call[0], PreTrainedModel)), (None, {}))


def running_sequence(
    layer: Any, hidden: Tensor, cache: Any, kwargs: dict[str, Any], inputs: dict[str, Any]
) -> tuple[Tensor | None, Callable[[], Tensor]]:
    """Give the model's mask if it has two axes, and a way to get the `cache_position`. `inputs` are the model's."""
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


def make_old(module: Any, hidden: Tensor, kwargs: dict[str, Any], expects: Expectation, release: Minor) -> None:
    """Turn the keywords that the running release passed into those that `release` would have passed."""
    layer, cache, call = attention_of(module), find_cache((), kwargs), running_model()
    padding, positions = running_sequence(layer, hidden, cache, kwargs, call[1])
    if expects.wants_position or (expects.takes_any and CACHE_POSITION_SINCE <= release < _WITHOUT_POSITION_SINCE):
        kwargs["cache_position"] = positions()
    flags = {
        "output_attentions": _flag("output_attentions", kwargs, *call),
        "use_cache": cache is not None and _flag("use_cache", kwargs, *call),
    }
    is_given_all = expects.takes_any and release < BARE_SINCE
    kwargs |= {name: flag for name, flag in flags.items() if is_given_all or name in expects.names}
    mask = kwargs.get("attention_mask")
    is_before_positions = MINOR != release < _masks.SPARE_COLUMN_SINCE and not expects.wants_position
    if is_before_positions and getattr(mask, "ndim", 0) == 4:
        if release < CACHE_POSITION_SINCE:
            slots = kwargs.get("cache_position")
            mask = _masks.ending_the_given_mask(layer, mask, hidden.shape[1], cache, padding, slots)
        mask = _masks.exactly_as_wide(layer, mask, hidden, cache, padding, positions)
    is_narrowed = release < _masks.NARROW_SINCE and _masks.is_narrowed(layer, mask, padding, cache)
    kwargs["attention_mask"] = _masks.as_it_was(
        layer,
        mask,
        hidden,
        positions,
        padding=padding if is_narrowed and _comes_from_stock_code(module, call[0]) else None,
        is_additive=release < _masks.NARROW_SINCE,
        has_every_row=release == CACHE_POSITION_SINCE and expects.wants_position,
    )
    if release < CACHE_POSITION_SINCE and not expects.wants_position:
        kwargs.pop("cache_position", None)  # With it, 4.38 would look for the mask's other rows.


def _flag(name: str, kwargs: dict[str, Any], model: Any, inputs: dict[str, Any]) -> bool:
    """Some releases no longer hand the model's flags down, so that a layer passes its own default of False."""
    if kwargs.get(name):
        return True
    if model is None or not is_stock(model.forward):
        return bool(kwargs.get(name, name == "use_cache"))
    return bool(getattr(model.config, name, False) if inputs.get(name) is None else inputs[name])


def wants_weights(kwargs: dict[str, Any]) -> bool:
    return _flag("output_attentions", kwargs, *running_model())


def is_stock(forward: Any) -> bool:
    return str(getattr(inspect.unwrap(forward), "__module__", "")).startswith("transformers.")


def _comes_from_stock_code(module: Any, model: Any) -> bool:
    """A copied model or decoder layer passes the mask that its author chose."""
    around = [part for part, _ in running_modules() if part is not module]
    return all(is_stock(part.forward) for part in around if part is model or hasattr(part, "self_attn"))


def pick_every_row(module: Any, hidden: Tensor, kwargs: dict[str, Any]) -> None:
    """Llama on 4.38 picks the rows of its mask with `cache_position`, and at first raised without one."""
    mask = kwargs.get("attention_mask")
    if kwargs.get("cache_position") is not None or getattr(mask, "shape", ())[2:3] != hidden.shape[1:2]:
        return
    has_static_cache = vars(attention_of(module)).get(OLDEST_KEYWORD) is not None  # It would write at those rows.
    if "causal_mask" in getattr(running_model()[0], "_buffers", ()) and not has_static_cache:
        kwargs["cache_position"] = torch.arange(hidden.shape[1], device=hidden.device)


def make_new(module: Any, hidden: Tensor, kwargs: dict[str, Any], given: dict[str, Any], release: Minor) -> None:
    """Fit old keywords to a stock forward that takes `position_embeddings`. `given` are those that old code got."""
    if release == MINOR:  # They fit already. Only some models rotated by `position_ids` from 4.43 to 4.47.
        return
    layer, positions, embeddings = attention_of(module), kwargs.get("position_ids"), kwargs.get("position_embeddings")
    # Attention used to rotate by `position_ids`, so code that changed only those changed the rotation.
    is_moved = embeddings is given.get("position_embeddings") and positions is not given.get("position_ids")
    if release < REFACTORED_IN and positions is not None and (embeddings is None or is_moved):
        kwargs["position_embeddings"] = rotary(layer)(hidden, positions)
    mask = kwargs.setdefault("attention_mask", None)
    kwargs["attention_mask"] = _masks.cut_to_the_keys(layer, mask, hidden, find_cache((), kwargs))
