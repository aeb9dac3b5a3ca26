"""Finds out whether the hooks can be correct on a decoder, by running it on five tokens under them."""

import textwrap
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from transformers import cache_utils

from .._caches.dynamic import empty_cache
from .._errors import UnsupportedCacheError, unsupported
from .._models.making import cache_for
from .._models.passes import one_pass
from .._models.probes import without_dropout
from .._models.traits import traits_of
from .._view.view import view
from .blocks import Block, Role, alone
from .decoders import FAMILIES, is_of_known_family
from .interface import file_that_looks_up, files_of
from .patches import patched, plans_in_force
from .plan import DecoderPlan
from .step import AttentionStep
from .stock_pass import is_stock_function

_PROMPT, _NEW, _KEPT = 3, 2, [2]
_LARGE_SCORE = 50.0  # A soft cap shows only on scores of its own size.

_lock = threading.RLock()
_probed: WeakKeyDictionary[Any, tuple[Any, DecoderPlan]] = WeakKeyDictionary()


def plan_for(decoder: Any) -> DecoderPlan:
    with _lock:
        # Our own wrappers would hide a forward of the user's.
        return plans_in_force.get(id(decoder)) or _new_plan(decoder)


def _new_plan(decoder: Any) -> DecoderPlan:
    if is_of_known_family(decoder):
        attentions = {layer.self_attn: layer.self_attn.layer_idx for layer in decoder.layers}
        # A forward of the user's that borrows the model's own RoPE is reached there, however it attends.
        files = [file_that_looks_up(attention.forward) for attention in attentions]
        uses_interface = all(hasattr(file, "apply_rotary_pos_emb") for file in files)
        is_stock = all(is_stock_function(attention.forward) for attention in attentions)
        stored = tuple(attentions.values())
        return DecoderPlan(decoder.config, attentions, stored, uses_interface, is_known=True, is_stock=is_stock)
    candidates = [part for part in decoder.modules() if files_of(part)]
    if not candidates:
        raise unsupported(
            decoder,
            "its layers do not call transformers' attention interface, "
            f"without which the hooks know only {', '.join(FAMILIES)}",
        )
    key = decoder.config._attn_implementation, list(map(id, candidates))
    if decoder not in _probed or _probed[decoder][0] != key:
        with torch.no_grad(), without_dropout(decoder):
            _probed[decoder] = key, _probe(decoder, candidates)
    return _probed[decoder][1]


def _probe(decoder: Any, candidates: list[Any]) -> DecoderPlan:
    form = traits_of(decoder).form
    if form in ("tuples", "windowed"):
        needs = "takes tuples" if form == "tuples" else "needs a HybridCache"
        raise unsupported(decoder, f"on this release it {needs}, which the hooks cannot follow")
    numbered = {part: index for index, part in enumerate(candidates)}
    numbered |= {part: part.layer_idx for part in candidates if isinstance(getattr(part, "layer_idx", None), int)}
    steps: list[AttentionStep] = []
    _run(
        decoder, DecoderPlan(decoder.config, numbered, (), uses_interface=True, is_probing=True), "watch", steps.append
    )
    calls = [(step, step._rules.stock) for step in steps if step.is_prefill]
    if not calls:
        raise unsupported(decoder, "none of its layers calls transformers' attention interface")
    for step, _ in calls:
        if decoder.config._attn_implementation in ("eager", "sdpa") and not _weighs_as_the_model_does(step):
            raise unsupported(decoder, f"layer {step.layer} scores its keys in a way that step.weights() does not know")
    attentions = {stock.attention: step.layer for step, stock in calls if stock}
    stored = tuple(step.layer for step, stock in calls if stock and stock.is_stored)
    plan = DecoderPlan(decoder.config, attentions, stored, uses_interface=True)
    return replace(plan, why_no_eviction=_why_no_eviction(decoder, plan, steps))


def _why_no_eviction(decoder: Any, plan: DecoderPlan, without_eviction: list[AttentionStep]) -> str | None:
    later: list[AttentionStep] = []

    def policy(step: AttentionStep) -> list[int] | None:
        if not step.is_prefill:
            later.append(step)
        return _KEPT if step.is_prefill else None

    try:
        _run(decoder, plan, "evict", policy)
    except UnsupportedCacheError as refusal:
        return str(refusal).partition(": ")[2]
    if not later:
        return "none of its layers has full attention"
    # Up to the first layer that evicts, nothing may have changed.
    right = next(step for step in without_eviction if not step.is_prefill and step.layer == later[0].layer)
    pairs = (later[0].queries, right.queries), (later[0].keys[:, :, -_NEW:], right.keys[:, :, -_NEW:])
    if any(_distance(found, wanted) > 8 * torch.finfo(wanted.dtype).eps for found, wanted in pairs):
        return "it takes positions from the number of stored tokens, so it cannot go on after an eviction"
    return None


def _run(decoder: Any, plan: DecoderPlan, role: Role, function: Callable[[AttentionStep], Any]) -> None:
    try:
        traits, device = traits_of(decoder), next(decoder.parameters()).device
        cache = _both_halves() if traits.is_encoder_decoder else cache_for(decoder)
        ids = torch.arange(5, 5 + _PROMPT + _NEW, device="cpu" if device.type == "meta" else device)[None]
        with alone(Block(role, function, frozenset(), partial(patched, decoder, {decoder: plan}))):
            for chunk in ids.split(_PROMPT, 1):
                if traits.is_encoder_decoder:  # With no source it skips its cross-attention, which is not hooked.
                    decoder(input_ids=chunk, use_cache=True, **{traits.keyword: cache})
                else:
                    one_pass(decoder, traits, cache, view(cache), {"input_ids": chunk})
    except (UnsupportedCacheError, torch.cuda.OutOfMemoryError):
        raise
    except Exception as error:
        reason = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
        raise unsupported(decoder, f"a test run of the hooks on {_PROMPT + _NEW} tokens raised {reason}") from error


def _both_halves() -> Any:
    return cache_utils.EncoderDecoderCache(empty_cache(None), empty_cache(None))


def _weighs_as_the_model_does(step: AttentionStep) -> bool:
    """Compare on tensors of our own, in float32, since the model's may be too coarse or too tame to tell."""
    generator, stock = torch.Generator().manual_seed(0), step._rules.stock
    assert stock is not None
    width, device = step.queries.shape[3], step.queries.device
    spread = (step.scale * width**0.5) ** -0.5
    with torch.autocast(device.type, enabled=False):
        for score in (0.0, _LARGE_SCORE):
            queries, keys, values = (
                torch.randn(like.shape, generator=generator, device="cpu").to(device) * spread
                + (score / step.scale / width) ** 0.5
                for like in (step.queries, step.keys, step.values)
            )
            values = values - values.mean()
            try:
                weights = replace(step, queries=queries, keys=keys, values=values).weights()
            except ValueError:  # Its mask is a bias too.
                return False
            ours = weights @ values.repeat_interleave(queries.shape[1] // values.shape[1], 1)
            theirs = stock.run(queries, keys, values)
            if theirs.shape != ours.transpose(1, 2).shape or _distance(theirs, ours.transpose(1, 2)) > 0.02:
                return False
    return True


def _distance(found: Tensor, right: Tensor) -> float:
    return float((found.float() - right.float()).norm() / right.float().norm())
