"""`forward`: one pass that leaves the caller's cache up to date."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from .._errors import UnsupportedCacheError, unsupported
from .._find import MODEL_KEYWORDS
from .._storage import positions
from .._storage.own import HeldStorage
from .._storage.states import POSITION_SHIFTS
from .._view.view import CacheView, view
from . import evictions, probes
from .images import has_image, shifts_noted
from .lending import check_suits, lent, take_back
from .traits import Traits, traits_of

_SOURCES = ("encoder_outputs", "input_features", "input_values", "pixel_values")
_SLICEABLE = {"input_ids", "attention_mask", "position_ids", "cache_position"}


def forward(model: Any, cache: Any, input_ids: Tensor | None = None, **inputs: Any) -> Any:
    """Run `model` on the tokens that follow those in `cache`, add them to it, and return the model's output."""
    traits, kv = traits_of(model), view(cache)
    if isinstance(cache, CacheView):
        cache = getattr(kv, "_whole", kv._storage.cache)
    check_suits(model, traits, cache, kv)
    inputs = _checked_inputs(traits, input_ids, inputs)
    new = _new_tokens(traits, inputs).shape[1]
    if traits.has_other_state and new > 1 and _past(cache, kv) and not probes.continues(model, traits, one_pass):
        return _token_by_token(model, traits, cache, kv, inputs)
    if positions.has_evictions(kv._storage) and not evictions.is_under_hooks(model):
        evictions.check_can_go_on(model, traits, kv, new)
        if not probes.follows_positions(model, traits, one_pass, new):
            raise unsupported(
                model,
                "it takes positions from the length of its cache, so it cannot go on after an eviction; "
                "truncate or reset the cache",
            )
    return one_pass(model, traits, cache, kv, inputs)


def _checked_inputs(traits: Traits, input_ids: Tensor | None, inputs: dict[str, Any]) -> dict[str, Any]:
    if given := inputs.keys() & MODEL_KEYWORDS:
        raise TypeError(f"the cache is the second argument of forward, and cannot be given as {given.pop()} too")
    for name in ("use_cache", "return_dict"):
        if inputs.pop(name, None) is False:
            raise ValueError(f"forward needs {name} to be on")
    if input_ids is not None:
        has_source = traits.is_encoder_decoder and any(inputs.get(name) is not None for name in _SOURCES)
        is_decoders = has_source and inputs.get("decoder_input_ids") is None
        inputs["decoder_input_ids" if is_decoders else "input_ids"] = input_ids
    return inputs


def _new_tokens(traits: Traits, inputs: dict[str, Any]) -> Tensor:
    prefix = "decoder_" if traits.is_encoder_decoder else ""
    for name, axes in ((f"{prefix}input_ids", 2), (f"{prefix}inputs_embeds", 3)):
        if (tokens := inputs.get(name)) is not None:
            if not isinstance(tokens, Tensor) or tokens.ndim != axes or not tokens.shape[1]:
                raise ValueError(f"{name} must be a tensor of {axes} axes, [batch, tokens] first, with some tokens")
            return tokens
    raise ValueError(f"forward needs {prefix}input_ids or {prefix}inputs_embeds")


def _past(cache: Any, kv: CacheView) -> int:
    """Count the tokens that the model takes the cache to hold."""
    storage = kv._storage
    if not isinstance(storage, HeldStorage) and not storage.has_other_state():
        return int(cache.get_seq_length())
    try:
        return kv.seen_tokens - max((storage.eviction(layer).tokens for layer in range(storage.slots())), default=0)
    except UnsupportedCacheError:
        return int(storage.other_batch_size() is not None)  # Without attention, it only matters whether there are any.


def one_pass(model: Any, traits: Traits, cache: Any, kv: CacheView, inputs: dict[str, Any]) -> Any:
    tokens, past, inputs = _new_tokens(traits, inputs), _past(cache, kv), dict(inputs)
    rows, new = tokens.shape[:2]
    is_evicted = positions.has_evictions(kv._storage)
    seen = kv.seen_tokens if is_evicted else past
    if traits.form == "windowed" and past + new > (traits.window or 0):
        raise unsupported(model, f"beyond its window of {traits.window} tokens it needs generate, with its own cache")
    with ExitStack() as stack:
        if not is_evicted:
            _add_positions(traits, cache, inputs, past, seen, tokens, is_needed=traits.has_other_state)
        elif not evictions.is_under_hooks(model):
            evictions.describe_slots(cache, inputs, past, seen, new)
            _add_positions(traits, cache, inputs, past, seen, tokens, is_needed=True)
            stack.enter_context(evictions.rotary_tables_reaching(model, seen + new))
        if traits.position_keepers and (not seen or has_image(inputs)):
            stack.enter_context(shifts_noted(model, traits, cache, seen + new))
        given = lent(model, traits, cache, kv, rows)
        output = model(**inputs, **{traits.keyword: given}, use_cache=True, return_dict=True)
    returned = dict.get(output, traits.keyword)
    if returned is not cache and not (given is cache and _past(cache, kv) > past):
        take_back(model, cache, kv, given if returned is None and traits.form == "own" else returned, rows, seen + new)
    if not past and _past(cache, kv) < (1 if traits.has_other_state else new):
        raise unsupported(model, "it did not put these tokens into the cache; a model that is not a decoder keeps none")
    output[traits.keyword] = cache
    return output


def _add_positions(
    traits: Traits, cache: Any, inputs: dict[str, Any], past: int, seen: int, tokens: Tensor, *, is_needed: bool
) -> None:
    """Give the model what `generate` would. Many models count from 0 without it, and raise nothing."""
    # A cache of a model's own class may report a length while it is empty.
    if not seen and (traits.form != "own" or traits.keyword != "past_key_values"):
        return
    new, device = tokens.shape[1], tokens.device
    if "cache_position" in traits.parameters and inputs.get("cache_position") is None:
        # Mamba takes a position below the size of its convolution for a part of the prompt.
        first = max(past, getattr(traits.config, "conv_kernel", 0)) if traits.keyword == "cache_params" else past
        inputs["cache_position"] = torch.arange(first, first + new, device=device)
    if traits.keyword == "cache_params" and inputs.get("attention_mask") is not None:
        inputs["attention_mask"] = inputs["attention_mask"][:, -new:]
    if inputs.get("position_ids") is not None or "position_ids" not in traits.parameters:
        return
    if traits.position_keepers and has_image(inputs):
        raise unsupported(cache, "an image that follows other tokens needs position_ids")
    if (shifts := vars(cache).get(POSITION_SHIFTS)) is not None:
        shifted = torch.arange(seen, seen + new, device=device) + shifts.to(device)
        inputs["position_ids"] = shifted.expand(3, len(tokens), new)
    elif is_needed:
        inputs["position_ids"] = torch.arange(seen, seen + new, device=device).expand(len(tokens), new)


def _token_by_token(model: Any, traits: Traits, cache: Any, kv: CacheView, inputs: dict[str, Any]) -> Any:
    """For a model that forgets its state when it is given several tokens at once."""
    kept = inputs.pop("logits_to_keep", 0)
    if others := [name for name, value in inputs.items() if name not in _SLICEABLE and value is not None]:
        raise unsupported(model, f"it continues rightly only one token at a time, which rules out {others[0]}")
    new, logits = inputs["input_ids"].shape[1], []
    for token in range(new):
        step = {name: value[..., token : token + 1] for name, value in inputs.items() if value is not None}
        if (mask := inputs.get("attention_mask")) is not None:
            step["attention_mask"] = mask[:, : mask.shape[1] - new + token + 1]
        output = forward(model, cache, **step)
        logits.append(output[0])
    joined = torch.cat(logits, 1)
    output[next(iter(output))] = joined[:, slice(-kept, None) if isinstance(kept, int) else kept]
    return output
