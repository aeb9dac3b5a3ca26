"""`forward`: one pass that leaves the caller's cache up to date."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from .._errors import UnsupportedCacheError, unsupported
from .._find import MODEL_KEYWORDS
from .._storage import positions
from .._storage.own import HeldStorage
from .._storage.static import StaticStorage
from .._view import history
from .._view.view import CacheView, view
from . import evictions, padding, probes
from .conversion import check_suits, converted, take_back
from .images import has_image, known_shifts, shifts_noted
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
    history.bring_up_to_date(kv._storage)
    positions.check_count_is_known(kv._storage.cache)
    tokens, past = _new_tokens(traits, inputs), _past(cache, kv)
    new, seen, record = tokens.shape[1], _has_seen(cache, kv, past), None
    if past:
        _check_bare_tensors_are_whole(traits, kv, past)
    if traits.has_attention and not traits.is_encoder_decoder:
        record = padding.fill_in(kv._storage, inputs, seen, tokens, partial(_counts_from_0, model, traits))
    if past:
        _fit_mask(model, traits, inputs, new)
        if traits.may_count_from_0 and inputs.get("position_ids") is None and not evictions.is_under_hooks(model):
            probes.find_whether_it_counts_from_0(model, traits, one_pass)
    if past and new > 1 and _needs_single_tokens(model, traits):
        return _token_by_token(model, cache, inputs)
    is_static = isinstance(kv._storage, StaticStorage)
    if is_static and not traits.offers_static and not probes.takes_static(model, traits, one_pass):
        raise unsupported(model, "it gives wrong results on a static cache; make one with kvcompat.cache_for(model)")
    if past and _needs_hooks(kv) and not evictions.is_under_hooks(model):
        raise unsupported(
            cache, "only the hooks can follow what a policy has kept of it; go on inside kvcompat.compress"
        )
    if positions.has_evictions(kv._storage) and not evictions.is_under_hooks(model):
        evictions.check_can_go_on(model, traits, kv, new)
        if not probes.follows_positions(model, traits, one_pass, new):
            raise unsupported(
                model,
                "it takes positions from the length of its cache, so it cannot go on after an eviction; "
                "truncate or reset the cache",
            )
    output = one_pass(model, traits, cache, kv, inputs)
    padding.remember(kv._storage, record, seen + new)
    return output


def _check_bare_tensors_are_whole(traits: Traits, kv: CacheView, past: int) -> None:
    cache = kv._storage.cache
    if vars(cache).get(positions.BARE_TOKENS) != past:
        return
    if traits.window == past + 1 and hasattr(cache_utils, "DynamicSlidingWindowLayer"):
        raise unsupported(
            cache,
            f"it was filled with {past} tokens, which may be what a sliding window kept of a longer sequence; "
            "copy the cache itself with dynamic_cache(cache), or set view(cache).seen_tokens",
        )


def _counts_from_0(model: Any, traits: Traits) -> bool:
    """Tell whether the model takes positions that leave the padding out, as `generate` gives them."""
    if "position_ids" not in traits.parameters or traits.position_keepers:
        return False
    # Under the hooks a policy would see the probe.
    if evictions.is_under_hooks(model):
        return not any(hasattr(part, "create_position_ids_from_input_ids") for part in model.modules())
    return probes.takes_plain_positions(model, traits, one_pass)


def _needs_single_tokens(model: Any, traits: Traits) -> bool:
    if traits.has_other_state:
        return not probes.continues(model, traits, one_pass)
    # The models that offer a static cache share one correct way of making masks. The others each have their own.
    if traits.offers_static or traits.is_encoder_decoder or evictions.is_under_hooks(model):
        return False
    return probes.masks_wrongly(model, traits, one_pass)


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


def _fit_mask(model: Any, traits: Traits, inputs: dict[str, Any], new: int) -> None:
    """On a filled cache, models take these masks without a word and give wrong logits."""
    name = "decoder_attention_mask" if traits.is_encoder_decoder else "attention_mask"
    if not isinstance(mask := inputs.get(name), Tensor) or mask.ndim != 2:
        return
    if traits.has_other_state and not mask[:, -new:].all():
        raise unsupported(model, "padding would enter its state; only the first pass may be padded")
    if not traits.has_attention:
        del inputs[name]
    elif mask.shape[1] == new:
        raise ValueError(f"{name} must cover the tokens in the cache too, and has only the {new} new ones")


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
        return int(history.with_stored_length(storage.cache, cache.get_seq_length))
    try:
        return kv.seen_tokens - max((storage.eviction(layer).tokens for layer in range(storage.slots())), default=0)
    except UnsupportedCacheError:
        return int(storage.other_batch_size() is not None)  # Without attention, it only matters whether there are any.


def _has_seen(cache: Any, kv: CacheView, past: int | None = None) -> int:
    """A policy may have evicted tokens in this very pass."""
    return kv.seen_tokens if positions.has_evictions(kv._storage) else _past(cache, kv) if past is None else past


def _needs_hooks(kv: CacheView) -> bool:
    storage = kv._storage
    # A cache from cache_for may hold the model's own, and that is the one from which the hooks evict.
    if isinstance(storage, HeldStorage) and positions.PADDING_RECORDS in getattr(storage.state, "__dict__", ()):
        return True
    return positions.has_fillers(storage.cache)


def one_pass(model: Any, traits: Traits, cache: Any, kv: CacheView, inputs: dict[str, Any]) -> Any:
    tokens, past, inputs = _new_tokens(traits, inputs), _past(cache, kv), dict(inputs)
    rows, new = tokens.shape[:2]
    is_evicted = positions.has_evictions(kv._storage)
    seen = kv.seen_tokens if is_evicted else past
    if traits.form == "windowed" and past + new > (traits.window or 0):
        raise unsupported(model, f"beyond its window of {traits.window} tokens it needs generate, with its own cache")
    if traits.form == "windowed" and inputs.get("attention_mask") is None:  # It sizes its own from this one.
        inputs["attention_mask"] = torch.ones(rows, past + new, dtype=torch.long, device=tokens.device)
    is_needed = traits.has_other_state or traits.probed.get(probes.COUNTS_FROM_0, False)
    with ExitStack() as stack:
        stack.enter_context(history.reporting(kv._storage.cache, history.ReportedLength.STORED))
        if not is_evicted:
            _add_positions(traits, cache, inputs, past, seen, tokens, is_needed=is_needed)
        elif not evictions.is_under_hooks(model):
            evictions.describe_slots(kv._storage, inputs, past, seen, new)
            _add_positions(traits, cache, inputs, past, seen, tokens, is_needed=True)
            stack.enter_context(evictions.rotary_tables_reaching(model, seen + new))
        else:
            _add_positions(traits, cache, inputs, seen, seen, tokens, is_needed=is_needed)
        if traits.position_keepers and (not seen or has_image(inputs)):
            stack.enter_context(shifts_noted(model, traits, cache, seen + new))
        given = converted(model, traits, cache, kv, rows)
        output = model(**inputs, **{traits.keyword: given}, use_cache=True, return_dict=True)
    # Older code takes the cache under one name, and the release's output class may give it another.
    name = next((name for name in (traits.keyword, *MODEL_KEYWORDS) if dict.__contains__(output, name)), traits.keyword)
    returned = dict.get(output, name)
    if returned is not cache and not (given is cache and _has_seen(cache, kv) > seen):
        returned = given if returned is None and traits.form == "own" else returned
        take_back(model, cache, kv, returned, rows, seen + new, past + new)
    if not past and _has_seen(cache, kv) < (1 if traits.has_other_state else new):
        raise unsupported(model, "it did not put these tokens into the cache; a model that is not a decoder keeps none")
    if (
        past
        and new == 1
        and (logits := dict.get(output, "logits")) is not None
        and logits.ndim == 3
        and logits.shape[1] > 1
    ):
        raise unsupported(model, f"it gave logits of shape {list(logits.shape)} for one token; try one row at a time")
    output[name] = cache
    return output


def _add_positions(
    traits: Traits, cache: Any, inputs: dict[str, Any], past: int, seen: int, tokens: Tensor, *, is_needed: bool
) -> None:
    """Many models count from 0 unless they are told otherwise, and raise nothing."""
    # A cache of a model's own class may report a length while it is empty.
    if not seen and (traits.form != "own" or traits.keyword != "past_key_values"):
        return
    new, device = tokens.shape[1], tokens.device
    if "cache_position" in traits.parameters and inputs.get("cache_position") is None:
        # Mamba takes a position below the size of its convolution for a part of the prompt.
        first = max(past, getattr(traits.config, "conv_kernel", 0)) if traits.keyword == "cache_params" else past
        inputs["cache_position"] = torch.arange(first, first + new, device=device)
    if inputs.get("position_ids") is not None or "position_ids" not in traits.parameters:
        return
    if traits.position_keepers and seen:
        shifted = torch.arange(seen, seen + new, device=device) + known_shifts(cache, inputs).to(device)
        inputs["position_ids"] = shifted.expand(3, len(tokens), new)
    elif is_needed and not traits.position_keepers:  # Only the model knows the positions of an image.
        # Rows of their own, since XGLM adds to them in place.
        inputs["position_ids"] = torch.arange(seen, seen + new, device=device).repeat(len(tokens), 1)


def _token_by_token(model: Any, cache: Any, inputs: dict[str, Any]) -> Any:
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
