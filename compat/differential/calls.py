"""Records the outermost calls of models, of their layers and of `generate`."""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import details, gradients, precision, results
from .results import LAST_LOGITS, Padding
from .running import RUNNING, RunningGeneration, inside
from .session import Partner, Session, random_state
from .sketches import Array, as_array
from .trace import CallKind, Entry, Event
from .users_code import is_called_by_the_user, is_probing
from .wrapping import around, needs_wrapping

_ASSISTANTS = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit")
_LIMITS = {
    "window": ("sliding_window", "attention_chunk_size"),
    "length limit": ("original_max_position_embeddings", "max_position_embeddings"),
}


def is_model(module: Any) -> bool:
    return isinstance(module, sys.modules["transformers.modeling_utils"].PreTrainedModel)


def install(session: Session) -> None:
    stock = nn.Module.__call__

    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not RUNNING.hidden:
            return _outermost(session, stock, module, args, kwargs)
        if RUNNING.observer is None:
            return stock(module, *args, **kwargs)
        return RUNNING.observer.watch(stock, module, args, kwargs)

    nn.Module.__call__ = call


def wrap_methods(session: Session, model: Any) -> None:
    """PEFT and many scripts call `forward` itself, and some models have a `generate` of their own."""
    for cls in {cls for part in model.modules() if is_model(part) for cls in type(part).__mro__[:-2]}:
        if needs_wrapping(cls, "forward") and cls is not nn.Module:
            around(cls, "forward")(
                lambda stock, module, /, *args, **kwargs: (
                    stock(module, *args, **kwargs)
                    if RUNNING.hidden
                    else _outermost(session, stock, module, args, kwargs)
                )
            )
        if cls.__module__.startswith("transformers.models.") and needs_wrapping(cls, "generate"):
            wrap_generate(session, cls)


def _kind_of(module: Any) -> CallKind | None:
    """An embedding or a rotary table is not judged, since correct programs get other results from them."""
    generation = RUNNING.generation
    if generation and any(module is model for model in generation.models):
        return CallKind.FORWARD
    if generation and any(module is part for model in generation.models for part in model.modules()):
        return None  # Releases call an encoder at different times. What it computes shows in the logits.
    if is_model(module):
        return CallKind.FORWARD
    if isinstance(module, nn.Embedding) or "Embedding" in type(module).__name__:
        return None
    if next(module.parameters(), None) is None:
        return None
    is_a_layer = any(cls.__module__.startswith(("transformers.", "transformers_")) for cls in type(module).__mro__)
    return CallKind.FORWARD if is_a_layer else CallKind.OWN_MODULE


def _outermost(
    session: Session, stock: Callable[..., Any], module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    # Gradient checkpointing runs layers again in the backward pass.
    kind = None if torch._C._current_graph_task_id() != -1 or is_probing() else _kind_of(module)
    if kind is None or (kind is CallKind.OWN_MODULE and (RUNNING.own_modules or not is_called_by_the_user())):
        return stock(module, *args, **kwargs)
    args, kwargs = precision.in_float32(args, kwargs)
    entry, padding, given = None, Padding(), dict[str, Any]()
    with session.guarded(f"a call of {type(module).__name__}"):
        given = results.by_name(type(module).forward, args, kwargs)
        entry, padding = _describe_call(session, kind, module, given)
    if entry is None:
        return stock(module, *args, **kwargs)
    gradients.remember(module)
    with _recorded(session, entry, details.examine(session, entry, module, given, padding)) as finish:
        # A module of the user's may call a model, which is a call of its own.
        with inside("own_modules" if kind is CallKind.OWN_MODULE else "hidden"):
            result = stock(module, *args, **kwargs)
        with session.guarded(f"the result of {entry.name}"):
            padding = RUNNING.padding if kind is CallKind.OWN_MODULE else padding
            is_a_layer = kind is CallKind.FORWARD and not is_model(module) and not isinstance(result, Mapping)
            partner = finish(results.sketch_results(result, padding, is_a_pass=entry.step > 0, is_a_layer=is_a_layer))
            _follow(partner, entry, result, padding)
    return result


def _describe_call(session: Session, kind: CallKind, module: Any, given: dict[str, Any]) -> tuple[Entry, Padding]:
    config, generation = getattr(module, "config", None), RUNNING.generation
    has_decoder = getattr(config, "is_encoder_decoder", False) is True and hasattr(module, "get_encoder")
    has_decoder = has_decoder and any("decoder" in name or name == "labels" for name in given)
    padding = Padding.of(given, has_decoder=has_decoder)
    fingerprint, words = results.describe_inputs(given, padding)
    if kind is CallKind.OWN_MODULE:
        weights = next(module.parameters()).shape[-1:]
        entry = session.new_entry(kind, results.fingerprint(kind, weights, fingerprint), type(module).__name__)
        # An edit may have moved it, and a logits processor runs once for each pass.
        is_optional = session.orders.has_other_code or generation is not None
        return replace(entry, is_optional=is_optional, inputs=words), padding
    entry = session.new_entry(kind, fingerprint, type(module).__name__)
    if generation:
        generation.passes += 1
        whole = generation.entry
        entry = replace(entry, step=generation.passes, generation=whole.fingerprint, path=whole.path, line=whole.line)
        if generation.is_assisted or generation.has_beams:
            _loosen(entry, generation)
    RUNNING.padding = padding
    entry.inputs, entry.dtype = words, precision.wanted_dtype(module)
    entry.model_type = str(getattr(config, "model_type", ""))
    if session.is_recording:
        entry.length, entry.limits = _length(given, has_decoder=has_decoder), _limits(config)
    return entry, padding


def _loosen(entry: Entry, generation: RunningGeneration) -> None:
    """Releases choose other passes for drafts and for finished beams. After the first such pass, only tokens count."""
    entry.is_optional = generation.is_assisted or entry.step > 2
    place = generation.entry.fingerprint, entry.step, generation.is_aligned
    entry.fingerprint = results.fingerprint(entry.fingerprint, *place)


def _follow(partner: Partner | None, entry: Entry, result: Any, padding: Padding) -> None:
    """Where the logits agree, go on with the recorded ones, so that rounding cannot tip the choice of a token."""
    logits = results.logits_of(result)
    if partner and logits is not None and LAST_LOGITS in partner.arrays and not entry.differs_in:
        logits.data[results.last_rows(logits, padding), -1] = torch.from_numpy(partner.arrays[LAST_LOGITS]).to(logits)


@contextmanager
def _recorded(
    session: Session, entry: Entry, examination: details.Examination | None
) -> Iterator[Callable[[dict[str, Array]], Partner | None]]:
    """Give a function that takes the call's results. If the call raises, that is its result."""
    before = random_state()

    def finish(arrays: dict[str, Array]) -> Partner | None:
        partner = session.settle(entry, arrays, before)
        if session.is_recording and any(np.isnan(arrays[name]).any() for name in arrays.keys() - {"loss"}):
            session.tell(Event.PROBLEM, f"{entry.name} returns NaN on the old release, which any result would match")
        if RUNNING.generation and entry.step and not partner and not session.is_recording:
            RUNNING.generation.is_aligned = False
        if examination:
            examination.finish(partner)
        return partner

    try:
        yield finish
    except Exception as error:
        entry.raised = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
        entry.traceback = traceback.format_exc()
        with session.guarded(f"an error of {entry.name}"):
            finish({})
        raise
    finally:
        if examination:
            examination.stop()


def _length(given: Mapping[str, Any], *, has_decoder: bool) -> int:
    tensors = (given.get(name) for name in ("decoder_input_ids", "input_ids", "inputs_embeds"))
    new = next((value.shape[1] for value in tensors if isinstance(value, Tensor) and value.ndim > 1), 0)
    if isinstance(mask := given.get("attention_mask"), Tensor) and mask.ndim == 2 and not has_decoder:
        return int(mask.shape[-1])
    return int(new) + (results.cached_tokens(given) or 0)


def _limits(config: Any) -> dict[str, int]:
    own = getattr(getattr(config, "text_config", None) or config, "__dict__", {})
    settings = {**own, **(own.get("rope_scaling") or {}), **(own.get("rope_parameters") or {})}
    if settings.get("use_sliding_window") is False:
        settings.pop("sliding_window", None)
    settings.setdefault("max_position_embeddings", settings.get("n_positions"))
    found = {what: [settings[n] for n in names if type(settings.get(n)) is int] for what, names in _LIMITS.items()}
    return {what: min(sizes) for what, sizes in found.items() if sizes}


def wrap_generate(session: Session, cls: type) -> None:
    @around(cls, "generate")
    def generate(stock: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if RUNNING.generation:
            RUNNING.generation.models += [] if model in RUNNING.generation.models else [model]
        if RUNNING.generation or RUNNING.hidden or is_probing():
            return stock(model, *args, **kwargs)
        args, kwargs = precision.in_float32(args, kwargs)
        given = results.by_name(stock, args, kwargs)
        generation = _describe_generation(session, model, given)
        entry = generation.entry
        with _recorded(session, entry, details.examine(session, entry, model, given, Padding())) as finish:
            RUNNING.generation = generation
            try:
                result = stock(model, *args, **kwargs)
            finally:
                RUNNING.generation = None
            with session.guarded("the result of generate"):
                finish(_generated(result, has_beams=generation.has_beams))
        if entry.differs_in and generation.is_assisted and generation.is_sampling and not generation.is_aligned:
            session.tell(
                Event.PROBLEM, "assisted sampling draws other random numbers on these releases; try it greedily"
            )
        if not generation.is_aligned and (generation.is_assisted or generation.has_beams):
            kind = "assisted decoding" if generation.is_assisted else "beam search"
            session.tell(Event.NOTE, f"The releases make other passes for {kind}, so it was judged by what it returns.")
        return result


def _describe_generation(session: Session, model: Any, given: dict[str, Any]) -> RunningGeneration:
    def option(name: str) -> Any:
        configs = given.get("generation_config"), getattr(model, "generation_config", None)
        values = (given.get(name), *(getattr(config, name, None) for config in configs))
        return next((value for value in values if value is not None), None)

    padding = Padding.of(given, has_decoder=False)
    fingerprint, words = results.describe_inputs(given, padding)
    is_assisted = any(option(name) is not None for name in _ASSISTANTS)
    has_beams = (option("num_beams") or 1) > 1
    entry = session.new_entry(CallKind.GENERATE, results.fingerprint("generate", fingerprint), "generate")
    # Otherwise its passes show that it ran, and a loop of the user's may make the same ones.
    entry.inputs, entry.is_optional = words, not is_assisted
    entry.model_type = str(getattr(getattr(model, "config", None), "model_type", ""))
    return RunningGeneration(entry, is_assisted, has_beams, bool(option("do_sample")), [model])


def _generated(result: Any, *, has_beams: bool) -> dict[str, Array]:
    fields = (
        result if isinstance(result, Mapping) else {"sequences": result[0] if isinstance(result, tuple) else result}
    )
    tokens = fields.get("sequences")
    if not isinstance(tokens, Tensor):
        return {}
    if tokens.is_floating_point():  # Such as sound.
        return results.sketch_results(tokens, Padding(), is_a_pass=False, is_a_layer=False)
    scores = {name: fields.get(name) for name in (["sequences_scores"] if has_beams else ["scores"])}
    arrays = results.sketch_results(scores, Padding(), is_a_pass=False, is_a_layer=False)
    return {"tokens": as_array(tokens.long()), **arrays}
