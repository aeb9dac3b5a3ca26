"""Keeps `generate` in step with a cache that stores fewer tokens than it has seen."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import GenerationMixin
from transformers.cache_utils import Cache

from .._errors import unsupported
from .._find import LENGTHS, USUAL_KEYWORD, find_cache
from .._probes import running_self
from .._storage import positions
from .._storage.base import Storage
from .._storage.detect import storage_for
from .._storage.quantized import QuantizedStorage

_GUESSING_OPTIONS = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit", "use_mtp")


@dataclass
class Generation:
    model: Any
    option: Callable[[str], Any]
    steps: int = 0
    is_step_waiting: bool = False  # Its inputs are prepared, so the model's next pass is generate's own.
    evicted: Any = None

    def note_eviction(self, storage: Storage) -> None:
        """Raise if `generate` could not go on rightly with this cache."""
        if any(self.option(name) is not None and self.option(name) is not False for name in _GUESSING_OPTIONS):
            raise unsupported(storage.cache, "assisted generation rolls the cache back, which an eviction rules out")
        has_beams = (self.option("num_beams") or 1) > 1
        if has_beams and isinstance(storage, QuantizedStorage) and not storage.follows_beams():
            raise unsupported(storage.cache, "beam search would mix up its rows; pass a cache from quantized_cache()")
        self.evicted = storage.cache


_current: ContextVar[Generation | None] = ContextVar("generation", default=None)


def _owns(model: Any, decoder: Any) -> bool:
    return any(part is decoder for part in model.modules())


def claim_step(decoder: Any) -> Generation | None:
    """Return the `generate` whose step this pass is. A callback or a logits processor may run other passes."""
    generation = _current.get()
    if generation is None or not generation.is_step_waiting or not _owns(generation.model, decoder):
        return None
    generation.is_step_waiting = False
    return generation


def check_generate_is_hooked(decoder: Any, cache: Any) -> None:
    """Any other `generate` would feed evicted tokens again, with no error."""
    model, generation = running_self(GenerationMixin.__module__, "generate"), _current.get()
    if model is not None and _owns(model, decoder) and (generation is None or generation.model is not model):
        raise unsupported(
            cache, "give compress() the model that generates, and look up its `generate` inside the block"
        )


def around_generate(model: Any, generate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    configs = kwargs.get("generation_config", args[1] if len(args) > 1 else None), model.generation_config

    def option(name: str) -> Any:
        given = (getattr(config, name, None) for config in configs)
        return kwargs[name] if name in kwargs else next((value for value in given if value is not None), None)

    generation = Generation(model, option)
    token = _current.set(generation)
    try:
        output = generate(*args, **kwargs)
    finally:
        _current.reset(token)
    return output if generation.evicted is None else with_cache(output, generation.evicted)


def with_cache(output: Any, cache: Any) -> Any:
    """Up to 4.46 an output may hold its cache as a tuple, which cannot say how many tokens it has seen."""
    if isinstance(output, dict):
        if isinstance(dict.get(output, USUAL_KEYWORD), tuple):  # From 5.24 its own get() warns of that name.
            output[USUAL_KEYWORD] = cache
    elif isinstance(output, tuple) and len(output) > 1 and isinstance(output[1], tuple) and output[1]:
        return (output[0], cache, *output[2:]) if isinstance(output[1][0], tuple) else output
    return output


def around_prepare_inputs(model: Any, prepare: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    inputs, generation = prepare(*args, **kwargs), _current.get()
    for name in LENGTHS:
        if name not in kwargs:
            inputs.pop(name, None)
    if generation is None or generation.model is not model:
        return inputs
    generation.steps, generation.is_step_waiting = generation.steps + 1, True
    cache = find_cache((), inputs)
    if generation.evicted is not None and cache is not generation.evicted:
        raise unsupported(generation.evicted, "this way of generating rebuilds the cache, and so loses the eviction")
    if isinstance(cache, Cache) and positions.has_evictions(storage := storage_for(cache)):
        _feed_only_new_tokens(inputs, storage, generation)
    return inputs


def _feed_only_new_tokens(inputs: dict[str, Any], storage: Storage, generation: Generation) -> None:
    """`generate` takes the stored tokens for the processed ones, and would feed the rest again."""
    mask, seen = inputs.get("attention_mask"), positions.seen_tokens(storage)
    if mask is None and generation.option("position_ids") is not None:
        raise unsupported(storage.cache, "after an eviction, generate cannot be given position_ids")
    if mask is not None and not (isinstance(mask, Tensor) and mask.ndim == 2):
        return  # The forward pass refuses it.
    # 5.x drops a mask that is all ones.
    total = int(inputs["position_ids"].max()) + 1 if mask is None else mask.shape[1]
    name = "input_ids" if inputs.get("input_ids") is not None else "inputs_embeds"
    fed, new = inputs[name].shape[1], total - seen
    if not 0 < new <= fed or (new < fed and generation.steps > 1):
        raise ValueError(
            f"the cache has seen {seen} tokens, and generate feeds it the last {fed} of {total}. "
            "Pass the whole sequence so far, with at least one new token. An assistant model cannot evict."
        )
    inputs[name] = inputs[name][:, -new:]
    for name in ("position_ids", "cache_position"):
        if inputs.get(name) is not None:
            inputs[name] = inputs[name][..., -new:]
