"""A tiny model with its prompt, and the right logits for it, which come from one pass without a cache."""

import inspect
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .building import build, raises_unshrunk
from .catalog import Architecture
from .outcomes import AbsentError, BrokenModelError, InconclusiveError, UnreadableConfigError
from .prompts import LENGTH, Prompt, possible_prompts
from .shrinking import TEXT_TOKENS, layer_kinds, tiny_settings
from .weights import copy_weights, draw_weights

# Errors are in units of the logits' standard deviation. Rounding in float32 gives about 1e-5.
TOLERANCE = 2e-3
FLOAT16_TOLERANCE = 0.05  # Rounding gives about 0.007.
QUANTIZED_TOLERANCE = 0.25  # 8 bits give about 0.03.

_BIDIRECTIONAL = ("cpmant", "mega", "xlm", "xlnet")


@dataclass(frozen=True, eq=False)
class Subject:
    architecture: Architecture
    settings: dict[str, Any]
    model: Any
    prompt: Prompt

    @cached_property
    def parameters(self) -> Any:
        return inspect.signature(self.model.forward).parameters

    @cached_property
    def right(self) -> Tensor:
        return self.uncached(self.prompt)

    @cached_property
    def long(self) -> Tensor:
        """The logits of the long sequence. A model may remember that it has read one, so ask for them late."""
        return self.uncached(self.prompt, self.prompt.long_ids)

    @cached_property
    def eager(self) -> "Subject":
        configs = (getattr(part, "config", None) for part in self.model.modules())
        is_eager = all(getattr(config, "_attn_implementation", None) in ("eager", None) for config in configs)
        return self if is_eager else self.rebuilt(self.settings, "eager")

    @cached_property
    def rounding_error(self) -> float:
        """How far the logits move when the weights keep 8 bits. A few architectures magnify that a hundredfold."""
        rounded = self.rebuilt(self.settings)
        rounded.model.bfloat16().float()
        return self.error(rounded.right, self.right)

    def rebuilt(self, settings: dict[str, Any], attention: str | None = None) -> "Subject":
        """Give the same weights and prompt to a model with other settings."""
        model = build(self.architecture, settings, str(self.model.device), attention)
        copy_weights(self.model, model)
        return replace(self, settings=settings, model=model)

    @property
    def tokens_keyword(self) -> str:
        return "decoder_input_ids" if self.prompt.source else "input_ids"

    def forget(self) -> None:
        """Take off the model what an earlier sequence has left on it."""
        if hasattr(self.model, "_cache"):
            del self.model._cache
        for part in self._keeping_positions:
            part.rope_deltas = None
        for part in self._attention_layers:  # On 4.38-4.40 a static cache stays there, or a None in its place.
            vars(part).pop("past_key_value", None)

    @cached_property
    def _attention_layers(self) -> list[Any]:
        return [part for part in self.model.modules() if hasattr(part, "layer_idx")]

    @cached_property
    def _keeping_positions(self) -> list[Any]:
        return [part for part in self.model.modules() if "rope_deltas" in vars(part)]

    def uncached(self, prompt: Prompt, ids: Tensor | None = None, **more: Tensor) -> Tensor:
        self.forget()
        return self.next_pass(prompt, ids, **more)

    def next_pass(self, prompt: Prompt, ids: Tensor | None = None, **more: Tensor) -> Tensor:
        """Run with no cache, and with whatever earlier calls have left on the model."""
        ids = prompt.ids if ids is None else ids
        inputs: dict[str, Any] = {self.tokens_keyword: ids, **prompt.beside(ids), **more}
        if "image_grid_thw" in inputs:  # With neither mask nor cache, 4.53 misreads positions that have three axes.
            inputs.setdefault("attention_mask", torch.ones_like(ids))
        if "use_cache" in self.parameters or "kwargs" in self.parameters:
            inputs["use_cache"] = False
        return self.model(**inputs).logits.float()

    def error(self, logits: Tensor, right: Tensor) -> float:
        if logits.shape != right.shape:
            return math.inf
        return float(((logits.float() - right).abs().max() / self.right.std()).nan_to_num(torch.inf))

    def like(self, **changes: Any) -> "Subject":
        """Change what must leave the right logits as they are."""
        changed = replace(self, **changes)
        vars(changed)["right"] = self.right
        return changed

    def with_seed(self, seed: int) -> "Subject":
        """Draw other weights and tokens, for a new model."""
        model = build(self.architecture, self.settings, str(self.model.device))
        return _seeded(self.architecture, self.settings, model, seed)


def tiny_subject(architecture: Architecture, device: str) -> Subject:
    """Shrink the architecture in the first way that runs."""
    errors: list[Exception] = []
    try:
        full = architecture.full_size
        choices = tiny_settings(full, architecture.settings)
    except Exception as error:
        if not architecture.settings:
            raise BrokenModelError(f"its default configuration raises {describe_error(error)}") from error
        raise UnreadableConfigError(f"its configuration cannot be read: {describe_error(error)}") from error
    for settings in choices:
        try:
            model = build(architecture, settings, device)
            if lost := layer_kinds(full) - layer_kinds(model.config):
                raise ValueError(f"shrinking loses its {min(lost)} layers")
            return _seeded(architecture, settings, model, 0)
        except Exception as error:
            errors.append(error)
    if raises_unshrunk(architecture, errors[0]):
        raise BrokenModelError(f"building it raises {describe_error(errors[0])}") from errors[0]
    raise InconclusiveError(f"it cannot be built: {describe_error(errors[0])}") from errors[0]


def _seeded(architecture: Architecture, settings: dict[str, Any], model: Any, seed: int) -> Subject:
    draw_weights(model, seed)
    errors = []
    for prompt in possible_prompts(model, architecture.kind, seed):
        subject = Subject(architecture, settings, model, prompt)
        try:
            if not subject.right.isfinite().all():
                raise ValueError("its logits are not finite")
        except Exception as error:
            errors.append(error)
        else:
            return subject
    raise errors[0]


def run_controls(subject: Subject) -> None:
    """Raise if the uncached pass cannot serve as the right answer."""
    prompt, right, end = subject.prompt, subject.right, subject.prompt.lead + LENGTH // 2
    if right.shape[:2] != prompt.ids.shape:
        raise InconclusiveError("it does not give one row of logits for each token")
    if subject.error(subject.uncached(prompt, prompt.ids[:, :end]), right[:, :end]) > TOLERANCE:
        if subject.model.config.model_type in _BIDIRECTIONAL:
            raise AbsentError("it reads its prompt in both directions by design, so no cache can be exact")
        raise BrokenModelError("wrong logits: it is not causal, since later tokens change earlier ones")
    other = prompt.ids.clone()
    other[:, end - 3] = TEXT_TOKENS.start + (other[:, end - 3] == TEXT_TOKENS.start)
    if subject.error(subject.uncached(prompt, other)[:, end], right[:, end]) < 10 * TOLERANCE:
        raise InconclusiveError("its logits ignore the past")
    if prompt.source or prompt.image:
        swapped = replace(prompt.rows([1, 0]), ids=prompt.ids)
        if subject.error(subject.uncached(swapped)[:, end], right[:, end]) < 10 * TOLERANCE:
            raise InconclusiveError(f"its logits ignore the {'source' if prompt.source else 'image'}")


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
