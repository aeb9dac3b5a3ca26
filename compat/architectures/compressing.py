"""The check of `compress`: evicting tokens must give what one pass without a cache gives when they are masked."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import modeling_utils

from .. import shims
from ..shims._caches.held import HeldCache
from . import generating, loops
from .loops import LONG, SHORT
from .outcomes import AbsentError, InconclusiveError
from .prompts import PADDING
from .sides import ShimmedSide, StockSide
from .subject import TOLERANCE, Subject

_WITHIN_WINDOW = 4
_TABLE = getattr(modeling_utils, "ALL_ATTENTION_FUNCTIONS", None)


class _Policy:
    """After the prompt, it drops other tokens in each layer, row and head, and more in some than in others."""

    def __init__(self, *, by_head: bool) -> None:
        self.by_head = by_head
        self.steps: dict[int, Any] = {}

    def dropped(self, layer: int, keys: Tensor) -> Tensor:
        """Flag the tokens of an unpadded row. Only the first few go, so that a padded prompt has them too."""
        rows, heads, tokens = (torch.arange(size, device=keys.device) for size in keys.shape[:3])
        turn = (layer + rows[:, None, None] + heads[:, None]) * self.by_head
        return (tokens == 1 + turn % 2) | ((tokens == 0) & (turn % 3 == 0))

    def __call__(self, step: Any) -> Tensor | None:
        if not step.is_prefill:
            return None
        self.steps.setdefault(step.layer, step)
        places = step.positions - step.is_padding.sum(2, keepdim=True)
        return ~self.dropped(step.layer, step.keys).gather(2, places.clamp(min=0))


def compress(side: StockSide) -> float:
    if not isinstance(side, ShimmedSide):
        raise AbsentError("transformers has no way to evict tokens")
    subject = side.subject
    policy = _Policy(by_head=any(hasattr(file, "eager_attention_forward") for file in _files(subject.model)))
    shims.compress(subject.model, policy)  # A refusal must come here, before any pass.
    try:
        return _errors(subject, policy, SHORT, [SHORT + 1, LONG, LONG + 1])
    except shims.UnsupportedCacheError as refusal:
        if "below the sliding window" not in str(refusal):
            raise
    policy.steps.clear()
    return _errors(subject, policy, _WITHIN_WINDOW, [_WITHIN_WINDOW + 1, _WITHIN_WINDOW + 3])


def _errors(subject: Subject, policy: _Policy, tokens: int, ends: list[int]) -> float:
    """The first scenario must work. The others count where they are right without an eviction."""
    lead = subject.prompt.lead
    with shims.compress(subject.model, policy):
        cache = loops.filled(ShimmedSide(subject), tokens)
    if not policy.steps:
        raise InconclusiveError("the policy was never called")
    kv = shims.view(cache)
    if any(kv.stored_tokens(layer) >= lead + tokens for layer in policy.steps):
        return math.inf  # Masking alone would be right too, and free nothing.
    masked = _masked(subject, policy, [lead + tokens] * 2, lead + ends[-1])

    def by_hand(kind: type[StockSide], subject: Subject) -> float:
        return loops.feed(side := kind(subject), side.new_cache(), 0, [tokens, *ends])[0]

    scenarios: list[tuple[Callable[[Subject], float], Subject]] = [(partial(by_hand, StockSide), masked)]
    generates = StockSide if isinstance(cache, HeldCache) else ShimmedSide
    if tokens == SHORT:
        scenarios.append((lambda subject: generating.second_generate(generates(subject)), masked))
        if policy.by_head and not subject.prompt.source:
            padded = _masked(subject, policy, [lead + LONG - PADDING, lead + LONG], None)
            scenarios.append((lambda subject: generating.padding(generates(subject)), padded))
    else:
        scenarios.append((lambda subject: generating.follow(subject, tokens, 3)[0], masked))
    errors = [_under(policy, partial(by_hand, ShimmedSide), masked)]
    if errors[0] >= TOLERANCE and not _is_right_without_hooks(partial(by_hand, ShimmedSide), subject):
        raise InconclusiveError("the loop is off without an eviction too")
    for scenario, oracle in scenarios:
        try:
            error = _under(policy, scenario, oracle)
        except Exception:
            if _is_right_without_hooks(scenario, subject):
                raise
        else:
            if error < TOLERANCE or _is_right_without_hooks(scenario, subject):
                errors.append(error)
    return max(errors)


def _under(policy: _Policy, scenario: Callable[[Subject], float], subject: Subject) -> float:
    subject.forget()
    with shims.compress(subject.model, policy):
        return scenario(subject)


def _is_right_without_hooks(scenario: Callable[[Subject], float], subject: Subject) -> bool:
    subject.forget()
    try:
        return scenario(subject) < TOLERANCE / 10  # An error just under the limit could pass it with other logits.
    except Exception:
        return False


def _masked(subject: Subject, policy: _Policy, since: list[int], stop: int | None) -> Subject:
    """Return the subject with the logits that are right if each row's tokens go at `since`."""
    if policy.by_head:
        with _keys_masked(subject.model, policy, since):
            logits = subject.uncached(subject.prompt)
    else:
        logits = _with_masked_past(subject, policy, since[0])
    if subject.error(logits[:, :stop], subject.right[:, :stop]) < 10 * TOLERANCE:
        raise InconclusiveError("masking tokens changes too little to tell right from wrong")
    masked = replace(subject)
    vars(masked)["right"] = logits
    return masked


def _with_masked_past(subject: Subject, policy: _Policy, since: int) -> Tensor:
    """Without the attention interface every head drops the same tokens, so the model's own mask can hide them."""
    ids, side = subject.prompt.ids, ShimmedSide(subject)
    mask = (~policy.dropped(0, ids[:, None])[:, 0]).long()
    cache, logits = loops.filled(side, since - subject.prompt.lead), [subject.right[:, :since]]
    for place in range(since, ids.shape[1]):  # Under sdpa, 4.37 and 4.38 get several tokens after padding wrong.
        token = ids[:, place : place + 1]
        inputs = {"attention_mask": mask[:, : place + 1], "position_ids": torch.full_like(token, place)}
        logits.append(shims.forward(subject.model, cache, token, **inputs).logits)
    return torch.cat(logits, 1)


@contextmanager
def _keys_masked(model: Any, policy: _Policy, since: list[int]) -> Iterator[None]:
    """A layer is known by its keys, so a policy that was shown other keys, or other weights, is found out."""
    unmatched = set(policy.steps)

    def attend(
        stock: Any, module: Any, queries: Tensor, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        mask, args = (args[0], args[1:]) if args else (kwargs.pop("attention_mask", None), ())
        # Layers that run more than once may have the same keys each time.
        steps = sorted(policy.steps.values(), key=lambda step: step.layer not in unmatched)
        step = next((step for step in steps if _begins_with(keys, step.keys)), None)
        if step is None:
            return stock(module, queries, keys, values, mask, *args, **kwargs)
        groups, tokens = queries.shape[1] // keys.shape[1], torch.arange(keys.shape[2], device=keys.device)
        is_late = tokens[:, None] >= tokens.new_tensor(since)[:, None, None, None]
        hidden = policy.dropped(step.layer, keys).repeat_interleave(groups, 1)[:, :, None] & is_late
        if mask is None:
            hidden = hidden | (tokens > tokens[:, None])
        else:
            hidden = hidden | (~mask if mask.dtype == torch.bool else mask != 0)[..., : len(tokens)]
        output = stock(module, queries, keys, values, hidden * torch.finfo(queries.dtype).min, *args, **kwargs)
        shown = step.weights() @ step.values.repeat_interleave(groups, 1)
        if _begins_with(output[0].transpose(1, 2)[:, :, : min(since)], shown[:, :, : min(since)]):
            unmatched.discard(step.layer)
        return output

    with ExitStack() as stack:
        assert _TABLE is not None
        table = getattr(_TABLE, "_global_mapping", _TABLE)
        stack.enter_context(mock.patch.dict(table, sdpa=partial(attend, table["sdpa"])))
        for file in _files(model):
            if eager := getattr(file, "eager_attention_forward", None):
                stack.enter_context(mock.patch.object(file, "eager_attention_forward", partial(attend, eager)))
        yield
    if unmatched:
        raise AssertionError(f"the policy was not shown the keys and weights of layer {min(unmatched)}")


def _begins_with(whole: Tensor, start: Tensor) -> bool:
    cut = whole[:, :, : start.shape[2]]
    return cut.shape == start.shape and bool((cut - start).abs().max() <= 1e-3 * start.abs().max())


def _files(model: Any) -> set[Any]:
    return {sys.modules.get(type(part).__module__) for part in model.modules() if "Attention" in type(part).__name__}
