"""Checks through `generate`. Each returns its largest error."""

import copy
import itertools
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from ..differential.sizes import WINDOW
from .loops import LONG, SHORT
from .outcomes import AbsentError, InconclusiveError, NoCacheError, UnluckySeedError
from .prompts import PADDING, Prompt
from .shrinking import PAD, TEXT_TOKENS
from .sides import StockSide
from .subject import Subject

# In rounds of three drafted tokens, the model accepts none, then one, then none, and then all.
_WRONG_DRAFTS = (0, 4, 6)


class _Steering:
    """A logits processor that notes what it is shown, and has `generate` choose `wanted`, or else any text token."""

    def __init__(self, wanted: Tensor | None = None) -> None:
        self._wanted = wanted
        self.scores: list[Tensor] = []
        self.sequences: list[Tensor] = []

    def __call__(self, sequences: Tensor, scores: Tensor) -> Tensor:
        allowed = torch.zeros_like(scores, dtype=torch.bool)
        if self._wanted is None:
            allowed[:, TEXT_TOKENS.start : TEXT_TOKENS.stop] = True
        else:
            allowed.scatter_(1, self._wanted[:, len(self.scores), None], True)
        self.scores.append(scores.clone())
        self.sequences.append(sequences.clone())
        return scores.masked_fill(~allowed, -torch.inf)


def _generate(subject: Subject, prompt: Prompt, new: int, steering: _Steering, **options: Any) -> Any:
    model, ids = subject.model, prompt.ids
    if not hasattr(model, "generate"):
        raise NoCacheError("the model has no generate")
    inputs = {subject.tokens_keyword: ids, **prompt.beside(ids)}
    if not prompt.source:
        inputs["attention_mask"] = (ids != PAD).long()
    options = {"use_cache": True, "eos_token_id": None, "return_dict_in_generate": True, "do_sample": False, **options}
    passes: list[dict[str, Any]] = []
    with model.register_forward_pre_hook(lambda _, args, kwargs: passes.append(kwargs), with_kwargs=True):
        output = model.generate(**inputs, max_new_tokens=new, logits_processor=[steering], **options)
    if options["use_cache"]:
        _check_cache_was_used(subject, passes[-1], output.sequences.shape[1], options.get("cache_implementation"))
    return output


def _check_cache_was_used(subject: Subject, last: dict[str, Any], tokens: int, implementation: str | None) -> None:
    """generate may quietly do without a cache, or without the kind that it was asked for."""
    if (fed := last.get(subject.tokens_keyword)) is not None and fed.shape[1] >= tokens - 1:
        raise NoCacheError("generate uses no cache for this model")
    if implementation is None or (implementation == "static" and hasattr(subject.model, "_setup_cache")):
        return  # On 4.38-4.40 a static cache is inside the layers.
    caches = [
        getattr(value, "self_attention_cache", value) for value in last.values() if isinstance(value, cache_utils.Cache)
    ]
    names = " ".join(kind.__name__.lower() for cache in caches for kind in type(cache).__mro__)
    if implementation not in names and not (implementation == "static" and "hybridcache" in names):
        raise AbsentError(f"generate ignores the request for a {implementation} cache")


def scores_along(subject: Subject, ids: Tensor, end: int, new: int, **options: Any) -> tuple[Tensor, Any]:
    """Have `generate` go on from `end` along these tokens, and give the logits of each step."""
    steering = _Steering(ids[:, end:])
    output = _generate(subject, replace(subject.prompt, ids=ids[:, :end]), new, steering, **options)
    return torch.stack(steering.scores, 1), output


def follow(subject: Subject, tokens: int, new: int, **options: Any) -> tuple[float, Any]:
    """Go on along the prompt's own text, for which the right logits are known."""
    end = subject.prompt.lead + tokens
    scores, output = scores_along(subject, subject.prompt.ids, end, new, **options)
    return subject.error(scores, subject.right[:, end - 1 : end + new - 1]), output


def greedy(side: StockSide, **options: Any) -> float:
    return follow(side.subject, SHORT, WINDOW + 2 - SHORT, **(options or side.given(side.new_cache())))[0]


def padding(side: StockSide, **options: Any) -> float:
    subject, options = side.subject, options or side.given(side.new_cache())
    if subject.prompt.source:
        return follow(subject.like(prompt=subject.prompt.with_padded_source()), SHORT, 3, **options)[0]
    ids, end, new = subject.prompt.ids, subject.prompt.lead + LONG, 3
    padded = torch.stack([torch.nn.functional.pad(ids[0], (PADDING, -PADDING), value=PAD), ids[1]])
    right = torch.stack([subject.right[0].roll(PADDING, 0), subject.right[1]])[:, end - 1 : end + new - 1]
    return subject.error(scores_along(subject, padded, end, new, **options)[0], right)


def beam(side: StockSide, **options: Any) -> float:
    subject, steering, beams = side.subject, _Steering(), 3
    prompt, end = subject.prompt, subject.prompt.lead + SHORT
    options = options or side.given(side.new_cache())
    _generate(subject, replace(prompt, ids=prompt.ids[:, :end]), 4, steering, num_beams=beams, **options)
    last = steering.sequences[-1]
    if all(
        torch.equal(old, new[:, :-1]) for old, new in zip(steering.sequences[1:], steering.sequences[2:], strict=False)
    ):
        raise UnluckySeedError("no beam changed places")
    right = subject.uncached(prompt.rows([0] * beams + [1] * beams), last)[:, -1]
    return subject.error(steering.scores[-1], right.log_softmax(-1))


def second_generate(side: StockSide, **options: Any) -> float:
    """As in a chat: the cache of one call, and the whole sequence with a few more tokens."""
    subject = side.subject
    if options:
        return max(follow(subject, SHORT, 3, **options)[0], follow(subject, LONG + 1, 2, **options)[0])
    error, output = follow(subject, SHORT, 3, **side.given(side.new_cache()))
    cache = next((dict.get(output, name) for name in ("cache", "past_key_values") if name in dict(output)), None)
    if cache is None:
        raise AbsentError("generate returns no cache")
    # The image is in the cache.
    going_on = subject.like(prompt=replace(subject.prompt, image={}))
    options = side.given(cache)
    if "decoder_attention_mask" in subject.parameters:  # It says that these tokens are the whole sequence.
        options["decoder_attention_mask"] = torch.ones_like(subject.prompt.ids[:, : LONG + 1])
    return max(error, follow(going_on, LONG + 1, 2, **options)[0])


def assisted(side: StockSide, **options: Any) -> float:
    """A draft that is often wrong makes the cache roll back, within the window and beyond it."""
    subject, prompt = side.subject, side.subject.prompt.rows([0])
    end, new = prompt.lead + SHORT - 1, 7
    options = options or {**side.given(side.new_cache()), "assistant_model": _draft(subject.model)}
    output = _generate(
        subject,
        replace(prompt, ids=prompt.ids[:, :end]),
        new,
        _Steering(),
        output_scores=True,
        eos_token_id=PAD,
        **options,
    )
    text = slice(TEXT_TOKENS.start, TEXT_TOKENS.stop)
    right = subject.uncached(prompt, output.sequences)[:, end - 1 : -1, text]
    scores = torch.stack(output.scores, 1)[:, : right.shape[1], text]
    chosen = right.gather(2, output.sequences[:, end:, None] - text.start)
    return max(subject.error(scores, right), subject.error(chosen, right.amax(2, keepdim=True)))


def _draft(model: Any) -> Any:
    """The same model, made wrong at fixed steps, so that the cache rolls back whatever the weights are."""
    draft, passes = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()}), itertools.count()

    def spoil(_: Any, args: Any, output: Any) -> None:
        if next(passes) in _WRONG_DRAFTS:
            output.logits.neg_()

    draft.register_forward_hook(spoil)
    vars(draft.generation_config).update(
        num_assistant_tokens=3, num_assistant_tokens_schedule="constant", assistant_confidence_threshold=0.0
    )
    return draft


def static(side: StockSide, **options: Any) -> float:
    return greedy(side, **(options or side.static()))


def quantized(side: StockSide, **options: Any) -> float:
    if not hasattr(cache_utils, "QuantizedCache"):
        raise AbsentError("this release has no quantized cache")
    if not find_spec("hqq"):
        raise InconclusiveError("hqq is not installed")
    return follow(side.subject, SHORT, 6, **(options or side.quantized()))[0]
