"""What no signature tells is found out once for each model, by running it on a few tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .._caches.static import static_cache
from .._errors import unsupported
from .._storage.states import cloned, tensors_in
from .._view.view import view
from .making import cache_for
from .traits import Traits, input_device

Pass = Callable[[Any, Traits, Any, Any, dict[str, Any]], Any]

_PROMPT, _KEPT = 6, [0, 5]
_ROUNDING = 0.04
COUNTS_FROM_0 = "counts from 0"


class _Probe:
    def __init__(self, model: Any, traits: Traits, one_pass: Pass) -> None:
        self._model, self._traits, self._one_pass = model, traits, one_pass
        self._prompt: Any = None
        weight, device = model.get_input_embeddings().weight, input_device(model)
        self.ids = (torch.arange(_PROMPT + 3, device=device)[None] * 7 + 5) % min(len(weight), 97)
        is_exact = weight.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled()
        self.is_exact = is_exact and not (device.type == "cuda" and torch.backends.cuda.matmul.allow_tf32)

    def filled(self) -> Any:
        if self._prompt is None:
            self._prompt = cache_for(self._model)
            self.run(self._prompt, 0, _PROMPT)
        return cloned(self._prompt)

    def run(self, cache: Any, start: int, stop: int, **inputs: Any) -> Tensor:
        inputs["input_ids"] = self.ids[:, start:stop]
        return self._one_pass(self._model, self._traits, cache, view(cache), inputs)[0].float()

    def one_by_one(self, cache: Any) -> Tensor:
        return torch.cat([self.run(cache, token, token + 1) for token in range(_PROMPT, _PROMPT + 3)], 1)


def continues(model: Any, traits: Traits, one_pass: Pass) -> bool:
    """Tell whether several tokens at once give what they give one by one. A false no only costs time."""

    def is_right(probe: _Probe) -> bool:
        cache = probe.filled()
        if not probe.is_exact:
            _make_state_matter(cache)
        twin = cloned(cache)
        right = probe.one_by_one(cache)
        found = torch.cat([probe.run(twin, _PROMPT, _PROMPT + 2), probe.run(twin, _PROMPT + 2, _PROMPT + 3)], 1)
        return _distance(found, right) < (2e-5 if probe.is_exact else _ROUNDING)

    return _once("continues", is_right, model, traits, one_pass)


def find_whether_it_counts_from_0(model: Any, traits: Traits, one_pass: Pass) -> None:
    """Note whether a token on a filled cache is right only with position_ids."""

    def needs_them(probe: _Probe) -> bool:
        right, end = probe.run(cache_for(model), 0, _PROMPT + 1)[:, _PROMPT:], _PROMPT + 1
        if (error := _distance(probe.run(probe.filled(), _PROMPT, end), right)) < 1e-5:
            return False
        told = probe.run(probe.filled(), _PROMPT, end, position_ids=torch.full_like(probe.ids[:, :1], _PROMPT))
        return _distance(told, right) < error / 2

    _once(COUNTS_FROM_0, needs_them, model, traits, one_pass, instead="pass position_ids")


def takes_plain_positions(model: Any, traits: Traits, one_pass: Pass) -> bool:
    """Tell whether the model's own first position is 0. RoBERTa's is not."""

    def is_same(probe: _Probe) -> bool:
        places = torch.arange(_PROMPT, device=probe.ids.device)[None]
        told, own = (probe.run(cache_for(model), 0, _PROMPT, **given) for given in ({"position_ids": places}, {}))
        return _distance(told, own) < (1e-5 if probe.is_exact else 1e-3)

    return _once("plain positions", is_same, model, traits, one_pass)


def masks_wrongly(model: Any, traits: Traits, one_pass: Pass) -> bool:
    """Tell whether several tokens on a filled cache are wrong, while single ones are right."""

    def is_wrong(probe: _Probe) -> bool:
        right, limit = probe.run(cache_for(model), 0, _PROMPT + 3)[:, _PROMPT:], 1e-4 if probe.is_exact else 0.2
        try:
            if _distance(probe.run(probe.filled(), _PROMPT, _PROMPT + 3), right) < limit:
                return False
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError:  # The mask has the wrong size.
            pass
        return _distance(probe.one_by_one(probe.filled()), right) < limit

    return _once(
        "masks wrongly",
        is_wrong,
        model,
        traits,
        one_pass,
        instead="" if traits.is_stock else "pass one token at a time",
    )


def _make_state_matter(cache: Any) -> None:
    """Forgetting the state of a few tokens changes less than rounding to 16 bits does."""
    generator = torch.Generator().manual_seed(0)
    for tensor in tensors_in(cache):
        if tensor.is_floating_point() and tensor.ndim > 2 and tensor.shape[-2] != _PROMPT:  # The others are keys.
            tensor += 4 * torch.randn(tensor.shape, generator=generator).to(tensor)


def takes_static(model: Any, traits: Traits, one_pass: Pass) -> bool:
    """Tell whether the model masks the empty part of a static cache."""

    def is_right(probe: _Probe) -> bool:
        caches = static_cache(traits.config, batch_size=1, max_tokens=64), probe.filled()
        probe.run(caches[0], 0, _PROMPT)
        found, right = (probe.run(cache, _PROMPT, _PROMPT + 1) for cache in caches)
        return _distance(found, right) < (1e-4 if probe.is_exact else _ROUNDING)

    return _once("static", is_right, model, traits, one_pass)


def follows_positions(model: Any, traits: Traits, one_pass: Pass, new: int) -> bool:
    """Tell whether evicting tokens, with true positions, gives what masking them gives."""
    # Two new tokens need the right mask as well.
    return _follows(model, traits, one_pass, 2) or (new == 1 and _follows(model, traits, one_pass, 1))


def _follows(model: Any, traits: Traits, one_pass: Pass, new: int) -> bool:
    def evicted(probe: _Probe, **inputs: Any) -> Tensor:
        kv = view(cache := probe.filled())
        for layer in kv.attention_layers:
            keys, values = kv[layer]
            kv[layer] = keys[:, :, _KEPT], values[:, :, _KEPT]
        return probe.run(cache, _PROMPT, _PROMPT + new, **inputs)

    def is_right(probe: _Probe) -> bool:
        mask = torch.zeros_like(probe.ids[:, : _PROMPT + new])
        mask[:, [*_KEPT, *range(_PROMPT, _PROMPT + new)]] = 1
        plain, places = probe.run(probe.filled(), _PROMPT, _PROMPT + new), torch.arange(new, device=mask.device)[None]
        # Some models count positions along the mask, and others do not count from 0.
        told = probe.run(probe.filled(), _PROMPT, _PROMPT + new, position_ids=places + _PROMPT)
        right = probe.run(probe.filled(), _PROMPT, _PROMPT + new, position_ids=places + _PROMPT, attention_mask=mask)
        error = max(_distance(evicted(probe), right), _distance(told, plain))
        without_care = _distance(evicted(probe, position_ids=places + len(_KEPT)), right)
        return error <= max(without_care * (0.01 if probe.is_exact else 0.25), 1e-5)

    return _once(f"positions of {new}", is_right, model, traits, one_pass)


def _once(
    name: str, ask: Callable[[_Probe], bool], model: Any, traits: Traits, one_pass: Pass, instead: str = ""
) -> bool:
    """If the model raises, the answer is no. Where no is the unsafe answer, `instead` says what the user can do."""
    if name not in traits.probed:
        try:
            with torch.no_grad(), without_dropout(model):
                traits.probed[name] = ask(_Probe(model, traits, one_pass))
        except torch.cuda.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, IndexError, AssertionError, TypeError) as error:
            if instead:
                reason = (
                    f"a test run on a few tokens, to see whether it {name}, raised {type(error).__name__}; {instead}"
                )
                raise unsupported(model, reason) from error
            traits.probed[name] = False
    return traits.probed[name]


@contextmanager
def without_dropout(model: Any) -> Iterator[None]:
    training = [part for part in model.modules() if part.training]
    model.eval()
    try:
        yield
    finally:
        for part in training:
            part.training = True


def _distance(found: Tensor, right: Tensor) -> float:
    return float((found - right).norm() / right.norm())
