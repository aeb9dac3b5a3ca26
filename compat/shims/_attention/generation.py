"""Keeps `generate` in step with a cache that stores fewer tokens than it has seen."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import GenerationMixin

from .._errors import unsupported
from .._find import LENGTHS, MODEL_KEYWORDS, USUAL_KEYWORD
from .._probes import running_self
from .._storage import positions
from .._storage.base import Storage
from .._storage.quantized import QuantizedStorage
from .lengths import storage_among

_PASS_ALL = "Pass the whole sequence so far, with at least one new token."
_GUESSING_OPTIONS = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit", "use_mtp")


@dataclass
class RunningGenerate:
    model: Any
    option: Callable[[str], Any]
    steps: int = 0
    is_step_waiting: bool = False  # Its inputs are prepared, so the model's next pass is generate's own.
    evicted: Any = None
    whole: Any = None  # The same cache, or the pair of which it is the decoder's half.
    counted: tuple[Any, int, int] | None = None  # After its last pass: the cache, a layer, and the tokens seen there.

    @property
    def guesses(self) -> bool:
        return any(self.option(name) is not None and self.option(name) is not False for name in _GUESSING_OPTIONS)

    @property
    def keeps_its_rows(self) -> bool:
        """Tell that no row has changed places since its last pass."""
        return self.steps > 1 and (self.option("num_beams") or 1) == 1 and not self.option("penalty_alpha")

    def check_count(self, storage: Storage) -> None:
        """`generate` keeps its own positions and mask, whatever the cache is told."""
        if self.counted is None or self.guesses or self.option("penalty_alpha"):
            return
        cache, layer, seen = self.counted
        if cache is storage.cache and (found := positions.seen_by_layer(storage, layer)) != seen:
            raise unsupported(
                cache,
                f"its count of seen tokens was changed from {seen} to {found} during generate, which keeps its own; "
                "set seen_tokens only in a hand-written loop",
            )

    def note_eviction(self, storage: Storage) -> None:
        """Raise if `generate` could not go on rightly with this cache."""
        if self.guesses:
            raise unsupported(storage.cache, "assisted generation rolls the cache back, which an eviction rules out")
        has_beams = (self.option("num_beams") or 1) > 1
        if has_beams and isinstance(storage, QuantizedStorage) and not storage.follows_beams():
            raise unsupported(storage.cache, "beam search would mix up its rows; pass a cache from quantized_cache()")
        self.evicted = storage.cache


_current: ContextVar[RunningGenerate | None] = ContextVar("generation", default=None)


def prefix_of(model: Any) -> str:
    """An encoder-decoder's inputs without it are the encoder's."""
    return "decoder_" if getattr(model.config, "is_encoder_decoder", False) else ""


def claim_step(decoder: Any) -> RunningGenerate | None:
    """Return the `generate` whose step this pass is. A callback or a logits processor may run other passes."""
    generation = _current.get()
    if generation is None or not generation.is_step_waiting or decoder not in generation.model.modules():
        return None
    generation.is_step_waiting = False
    return generation


def check_generate_is_hooked(decoder: Any, cache: Any) -> None:
    """Any other `generate` could roll the cache back, or rebuild it, unnoticed."""
    model, generation = running_self(GenerationMixin.__module__, "generate"), _current.get()
    if model is not None and decoder in model.modules() and (generation is None or generation.model is not model):
        raise unsupported(
            cache, "give compress() the model that generates, and look up its `generate` inside the block"
        )


def around_generate(model: Any, generate: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    configs = kwargs.get("generation_config", args[1] if len(args) > 1 else None), model.generation_config

    def option(name: str) -> Any:
        given = (getattr(config, name, None) for config in configs)
        return kwargs[name] if name in kwargs else next((value for value in given if value is not None), None)

    generation = RunningGenerate(model, option)
    token = _current.set(generation)
    try:
        storage_among((), kwargs)  # A cache from an older pickle learns to report its history.
        output = generate(*args, **kwargs)
    finally:
        _current.reset(token)
    if generation.whole is None:
        return output
    # Whisper hands back a copy, which knows nothing of the eviction.
    for name in MODEL_KEYWORDS if isinstance(output, dict) else ():
        if dict.get(output, name) is not None:
            output[name] = generation.whole
    return output


def with_cache(output: Any, cache: Any) -> Any:
    """Up to 4.46 an output may hold its cache as a tuple, which cannot say how many tokens it has seen."""
    if isinstance(output, dict):
        if isinstance(dict.get(output, USUAL_KEYWORD), tuple):  # From 5.24 its own get() warns of that name.
            output[USUAL_KEYWORD] = cache
    elif isinstance(output, tuple) and len(output) > 1 and isinstance(output[1], tuple) and output[1]:
        return (output[0], cache, *output[2:]) if isinstance(output[1][0], tuple) else output
    return output


def around_prepare_inputs(model: Any, prepare: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    generation = _current.get()
    if (new := kwargs.get("cache_position")) is not None and not len(new) and (storage := storage_among(args, kwargs)):
        raise ValueError(f"the cache has seen all {positions.seen_tokens(storage)} tokens. {_PASS_ALL}")
    inputs = prepare(*args, **kwargs)
    for name in LENGTHS:
        if name not in kwargs:
            inputs.pop(name, None)
    if generation is None or generation.model is not model:
        return inputs
    generation.steps, generation.is_step_waiting = generation.steps + 1, True
    storage = storage_among((), inputs)
    if generation.evicted is not None and (storage is None or storage.cache is not generation.evicted):
        raise unsupported(
            generation.evicted, "generate rebuilds the cache or starts a new one here, and so loses the eviction"
        )
    if storage is not None and positions.has_evictions(storage):
        _feed_only_new_tokens(inputs, args[0] if args else kwargs.get("input_ids"), storage, generation)
    return inputs


def _feed_only_new_tokens(inputs: dict[str, Any], given: Any, storage: Storage, generation: RunningGenerate) -> None:
    """Some releases of `generate` take the stored tokens for the processed ones, and would feed the rest again."""
    prefix, seen = prefix_of(generation.model), positions.seen_tokens(storage)
    mask = inputs.get(f"{prefix}attention_mask")
    if mask is None and generation.option("position_ids") is not None:
        raise unsupported(storage.cache, "after an eviction, generate cannot be given position_ids")
    if mask is not None and not (isinstance(mask, Tensor) and mask.ndim == 2):
        return  # The forward pass refuses it.
    places = inputs.get(f"{prefix}position_ids")
    if mask is not None:
        total = mask.shape[1]
    elif places is not None and places.ndim == 2:  # 5.x drops a mask that is all ones.
        total = int(places.max()) + 1
    elif (
        given is not None and generation.option("inputs_embeds") is None and not generation.option("prefill_chunk_size")
    ):
        total = given.shape[1]
    else:
        return
    name = f"{prefix}input_ids" if inputs.get(f"{prefix}input_ids") is not None else f"{prefix}inputs_embeds"
    fed, new = inputs[name].shape[1], total - seen
    if not 0 < new <= fed or (new < fed and generation.steps > 1):
        raise ValueError(
            f"the cache has seen {seen} tokens, and generate feeds it the last {fed} of {total}. "
            f"{_PASS_ALL} An assistant model cannot evict."
        )
    inputs[name] = inputs[name][:, -new:]
    for name in (f"{prefix}position_ids", "cache_position"):
        if inputs.get(name) is not None:
            inputs[name] = inputs[name][..., -new:]
