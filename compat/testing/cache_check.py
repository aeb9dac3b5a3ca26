"""`check_cache`: tries a custom cache on the things that most often go silently wrong."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache

from .models import decode, generate_real_tokens, stock_forward, tiny_model
from .oracle import TOLERANCE, assert_close, beam_options, uncached_logits
from .weights import PAD, token_ids

_NEW_TOKENS, _BEAMS, _PADDING = 5, 3, 4
_ROUNDING = 2e-5


def check_cache(factory: Callable[[], Any], *, model: Any = None, tolerance: float = TOLERANCE) -> None:
    """Raise an AssertionError that lists each use in which a cache from `factory()` gives wrong logits, or raises.

    The oracle is an uncached pass of `model`, by default the tiny Mistral. No sequence is longer than 24 tokens.
    """
    if isinstance(factory, Cache) or not callable(factory):
        raise TypeError(f"factory must be a class or a function that makes a new cache, not {type(factory).__name__}")
    if not 0 <= tolerance < float("inf"):
        raise ValueError(f"tolerance must be a finite number, 0 or more, not {tolerance}")
    if getattr(model, "training", False):
        raise ValueError("the model is in training mode, where dropout would hide a bug; call model.eval()")
    if not isinstance(sample := factory(), Cache):
        raise TypeError(f"factory must return a transformers Cache, not {type(sample).__name__}")
    if factory() is sample:
        raise ValueError("factory must return a new cache each time")
    # On 4.38-4.40 Llama would swap the cache for a plain one.
    probe = _Checks(factory, tiny_model("mistral") if model is None else model, tolerance)
    uses: dict[str, Callable[[], None]] = {
        "greedy": probe.greedy,
        "beams": probe.beams,
        "padding": probe.padding,
        "continuation": probe.continuation,
        "second call": probe.second_call,
        "writes to key_cache": lambda: probe.list_writes("key_cache"),
        "writes to value_cache": lambda: probe.list_writes("value_cache"),
    }
    errors = {}
    for name, use in uses.items():
        try:
            with torch.no_grad():
                use()
        except Exception as error:
            errors[name] = error
    if errors:
        lines = [
            f"  {name}: {type(error).__name__}: {' '.join(str(error).split())[:300]}" for name, error in errors.items()
        ]
        heading = f"{type(sample).__name__} fails {len(errors)} of {len(uses)} checks:"
        raise AssertionError("\n".join([heading, *lines])) from next(iter(errors.values()))


class _Checks:
    def __init__(self, factory: Callable[[], Any], model: Any, tolerance: float) -> None:
        self._factory, self._model = factory, model
        self._ids = token_ids(2, 12, device=model.device)
        with torch.no_grad():
            largest = float(uncached_logits(model, self._ids).abs().max())
        # Rounding grows with the logits, and those of GPT-2 are around 100.
        self._tolerance = max(tolerance, largest * _ROUNDING) if tolerance else 0

    def _expected(self, sequences: Tensor, start: int) -> Tensor:
        """Return the logits that choose the tokens from `start` on, each row by itself and without its padding."""
        rows = (row[int((row != PAD).int().argmax()) :] for row in sequences)
        new = sequences.shape[1] - start
        return torch.stack([uncached_logits(self._model, row[None])[0, -new - 1 : -1].float() for row in rows])

    def _generate(self, ids: Tensor, cache: Any, **options: Any) -> Any:
        # A trained model may come with an end token, or with a penalty that would change the scores.
        plain = {"eos_token_id": None, "repetition_penalty": 1.0}
        output, returned = generate_real_tokens(self._model, ids, _NEW_TOKENS, cache, **plain, **options)
        if returned is not cache:
            raise AssertionError("the model went on with another cache")
        return output

    def _check_greedy(self, ids: Tensor, cache: Any) -> Tensor:
        output = self._generate(ids, cache)
        scores, expected = torch.stack(output.scores, 1).float(), self._expected(output.sequences, ids.shape[1])
        assert_close(scores[..., PAD + 1 :], expected[..., PAD + 1 :], tolerance=self._tolerance)
        return output.sequences

    def greedy(self) -> None:
        self._check_greedy(self._ids, self._factory())

    def padding(self) -> None:
        padded = self._ids.clone()
        padded[1, :_PADDING] = PAD
        self._check_greedy(padded, self._factory())

    def _next_logits(self, prompts: Tensor, rows: list[int] | None) -> Tensor:
        cache = self._factory()
        decode(self._model, prompts, cache, [8, 9])
        if rows is not None:
            cache.reorder_cache(torch.tensor(rows, device=prompts.device))
        return stock_forward(self._model, self._ids[:, 9:10], cache)[0].float()

    def beams(self) -> None:
        # Against caches of its own kind, so that no tolerance can hide it.
        reordered = self._next_logits(self._ids, [1, 0])
        right, wrong = (self._next_logits(prompts, None) for prompts in (self._ids.flip(0), self._ids))
        if (reordered - right).norm() >= (reordered - wrong).norm():
            raise AssertionError("reorder_cache() does not move the rows")
        output, start = self._generate(self._ids, self._factory(), **beam_options(_BEAMS)), self._ids.shape[1]
        chosen = self._expected(output.sequences, start).log_softmax(-1).gather(2, output.sequences[:, start:, None])
        assert_close(output.sequences_scores.float(), chosen.sum((1, 2)), "beam scores", self._tolerance * _NEW_TOKENS)

    def continuation(self) -> None:
        logits = decode(self._model, self._ids, self._factory(), [5, 6, 10, 12])
        assert_close(logits, uncached_logits(self._model, self._ids), tolerance=self._tolerance)

    def second_call(self) -> None:
        cache = self._factory()
        first = self._generate(self._ids, cache).sequences
        self._check_greedy(torch.cat([first, self._ids[:, :2]], 1), cache)

    def list_writes(self, name: str) -> None:
        """Code that compresses through these lists does nothing, with no error, unless they are the real storage."""
        logits = []
        for is_edited in (False, True):
            cache = self._factory()
            decode(self._model, self._ids, cache, [8, 9])
            if not hasattr(cache, name):
                return
            for layer in range(len(getattr(cache, name)) if is_edited else 0):
                getattr(cache, name)[layer] = getattr(cache, name)[layer] * 2
            logits.append(stock_forward(self._model, self._ids[:, 9:10], cache)[0])
        if torch.equal(*logits):
            raise AssertionError(f"`{name}[i] = ...` never reaches the model; derive the class from kvcompat.ListCache")
