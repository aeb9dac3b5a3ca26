"""Gives a forward the arguments that its signature expects, and its caller the result that it expects."""

import functools
import re
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..._find import find_cache
from ...port import _static
from ...port._cache_methods import pairs
from ...port._keywords import Expectation
from ...port._lists import keep_in_step, refresh_lists
from ...port._refusals import LegacyError, refusal
from ...port._tuples import TAKES_NO_TUPLES, from_pairs, resized, with_tuple
from .._caches.subclasses import adapt_patched_update
from .._call_repairs import (
    additive_masks,
    attention_weights,
    bounded_caches,
    built_halves,
    cache_half,
    embedding_scale,
    masks_of_ones,
    registered_attention,
    sliding_layers,
    tracing,
)
from .._imports import backends
from .._imports.placeholders import USE_HOOKS
from .._inspection import call_sites
from .._inspection.age import callers_are_old
from .._inspection.callers import adapter_of, bound_arguments, caller, is_adapter, is_old, note_caller, old_function
from .._inspection.keywords import expectation
from .._state import passes
from .._state.mode import MODE
from . import returned_tuples
from .layer_results import Watched, is_bare, wants_a_tuple
from .mask_overrides import overridden_masks

_dispatching: ContextVar[Any] = ContextVar("legacy_dispatching", default=None)
_INTERNALS = re.compile(r"'(rotary_emb|num_heads|num_key_value_heads|hidden_size|_flash_\w+)'|apply_rotary")


def adapt_forward(forward: Callable[..., Any], prepare_model: Callable[[Any], bool], module: Any = None) -> Any:
    """Wrap a class's `forward`, or with `module` one that is set on that object."""
    old = old_function(forward)
    expects: Expectation | None = None

    @adapter_of(forward)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        nonlocal expects
        if not MODE.is_on or torch.compiler.is_compiling():
            return forward(*args, **kwargs)
        owner, running = (
            module if module is not None else args[0] if args else kwargs.get("self"),
            passes.current.get(),
        )
        is_model = isinstance(owner, PreTrainedModel)
        if running is not None and running.is_stock and not is_model:
            running.rotation = kwargs.get("position_embeddings")
            return forward(*args, **kwargs)
        if module is None and not is_model and _dispatching.get() is not owner:
            of_backend = backends.forward_of(owner, old)
            if of_backend is not None and of_backend is not adapted:
                token = _dispatching.set(owner)  # It may call the plain class's forward in turn.
                try:
                    return (of_backend if is_adapter(of_backend) else _adapted(of_backend, prepare_model))(
                        *args, **kwargs
                    )
                finally:
                    _dispatching.reset(token)
        expects = expects or expectation(forward)  # On first use, to keep imports quick.
        call = _ForwardCall(forward, old, expects, owner, args, kwargs)
        if not is_model:
            return call.of_layer()
        return call.of_model(is_stock=prepare_model(owner) if running is None else running.is_stock)

    vars(adapted)["is_stock"] = old is None
    return adapted


_adapted = functools.lru_cache(maxsize=64)(adapt_forward)


class _ForwardCall:
    def __init__(
        self, forward: Any, old: Any, expects: Expectation, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._forward, self._old, self._expects, self._module = forward, old, expects, module
        self._args, self._kwargs = args, kwargs
        if renamed := expects.fit(kwargs):
            if old:
                MODE.note(f"the keyword {expects.keyword}", old)
            else:
                note_caller(f"the keyword {renamed}")
        is_of_class = bool(args) and args[0] is module
        self._names = expects.positional[1 if is_of_class else bound_arguments(forward) :] or ("hidden_states",)
        self._first = int(is_of_class)
        given = args[self._first :]
        self._inputs = {**dict(zip(self._names, given, strict=False)), **kwargs}
        self._cache = find_cache(given, self._inputs)

    def _replace(self, name: str, value: Any) -> None:
        if name in self._inputs and name not in self._kwargs:
            position = self._first + self._names.index(name)
            self._args = (*self._args[:position], value, *self._args[position + 1 :])
        else:
            self._kwargs[name] = value

    def _run(self, *, is_owed_positions: bool) -> Any:
        """Old code that calls old code passes what it always did, so only a stock caller can owe positions."""
        if self._old is not None:
            tokens = passes.new_tokens(self._inputs)
            lacks_them = self._expects.wants_position and self._inputs.get("cache_position") is None
            if is_owed_positions and lacks_them and tokens is not None and not isinstance(self._cache, (tuple, list)):
                self._replace("cache_position", passes.cache_position(tokens.shape[1], tokens.device))
            self._expects.drop_unknown(self._kwargs)
        return self._forward(*self._args, **self._kwargs)

    def of_model(self, *, is_stock: bool) -> Any:
        kwargs, keyword, cache = self._kwargs, self._expects.keyword, self._cache
        is_tuple = isinstance(self._inputs.get(str(keyword)), (tuple, list)) and self._refuses_tuples()
        if is_tuple:
            note_caller("a tuple as the cache")
            self._replace(str(keyword), cache := from_pairs(self._inputs[str(keyword)]))
        if self._old is None and not self._expects.wants_position:
            # From 5.4 the model swallows this, where it used to set the positions and the slots.
            # https://github.com/huggingface/transformers/pull/44181
            positions = kwargs.get("cache_position")
            lacks_ids = "position_ids" in self._expects.names and self._inputs.get("position_ids") is None
            if isinstance(positions, Tensor) and lacks_ids:
                note_caller("the keyword cache_position")
                self._replace("position_ids", positions[None])
            if positions is not None or passes.generation.get() is None:
                _static.before_pass(cache, positions)
        if self._old is not None:
            sliding_layers.fit_layers(self._module, cache, passes.new_tokens(self._inputs))
        else:
            self._fit_stock_inputs()
        keep_in_step(cache)
        adapt_patched_update(cache)
        outer, generating = passes.current.get(), passes.generation.get()
        if self._old is None and not (outer and outer.owes_positions):  # The first stock forward of this pass.
            bounded_caches.refuse_an_overflow(cache, self._inputs)
        # A call that old code makes itself, on a model that it has not changed.
        frame = caller() if TAKES_NO_TUPLES and self._old is None and generating is None else None
        if frame and is_old(frame) and not is_tuple:
            returned_tuples.check_not_used_twice(
                frame, cache, self._inputs.get("attention_mask"), passes.new_tokens(self._inputs)
            )
        is_eager = (
            TAKES_NO_TUPLES and attention_weights.are_wanted(self._module, self._inputs) and callers_are_old((4, 53))
        )
        running = passes.begin(self._inputs, cache, is_stock=is_stock)
        running.model, running.owes_positions = self._module, self._old is None
        is_owed = outer.owes_positions if outer else generating is not None and not generating.has_old_helper
        token = passes.current.set(running)
        try:
            with attention_weights.computed_eagerly() if is_eager else nullcontext():
                output = self._run(is_owed_positions=is_owed)
        finally:
            passes.current.reset(token)
        refresh_lists()
        if outer is None and cache is None and generating is None and torch.jit.is_tracing():
            return tracing.with_traceable_cache(output)
        if frame and cache is None and isinstance(output, (dict, tuple)):
            cache = find_cache(output.values() if isinstance(output, dict) else output)
            is_tuple = cache is not None and self._refuses_tuples() and returned_tuples.is_expected(frame, cache)
        return with_tuple(output, cache, pairs) if is_tuple else output

    def _fit_stock_inputs(self) -> None:
        model, inputs = self._module, self._inputs
        registered_attention.give_it_a_mask(model)
        mask, keyword = inputs.get("attention_mask"), self._expects.keyword
        changed = {
            "attention_mask": masks_of_ones.as_additive(model, mask)
            if isinstance(mask, Tensor) and mask.ndim == 4
            else overridden_masks(model, mask, passes.new_tokens(inputs)),
            "inputs_embeds": embedding_scale.scaled(model, inputs.get("inputs_embeds")),
        }
        if keyword and self._cache is None:
            changed[keyword] = built_halves.cache_for_cross_attention(model, inputs)
        for name, value in changed.items():
            if value is not None:
                self._replace(name, value)

    def _refuses_tuples(self) -> bool:
        annotation = getattr(self._forward, "__annotations__", {}).get(self._expects.keyword)
        takes_objects = getattr(self._module, "_supports_cache_class", "Cache" in str(annotation))
        return TAKES_NO_TUPLES and self._old is None and bool(takes_objects) and is_old(caller())

    def of_layer(self) -> Any:
        running, inputs = passes.current.get(), self._inputs
        if running is not None:
            running.cache, running.rotation = self._cache, inputs.get("position_embeddings", running.rotation)
        elif not any(base.__module__.startswith("transformers.") for base in type(self._module).__mro__):
            return self._forward(*self._args, **self._kwargs)  # It may have nothing to do with transformers.
        if self._old is not None and additive_masks.come_from_transformers(running and running.model):
            mask = additive_masks.mask_for(self._module, self._old, self._expects, inputs, self._cache)
            if mask is not None:
                self._replace("attention_mask", mask)
        try:
            output = self._run(is_owed_positions=running is not None and running.owes_positions)
        except (AttributeError, TypeError) as error:
            if (explained := self._explain(error)) is None:
                raise
            raise explained from error
        frame = caller()
        if self._old is not None:
            self._check_result(output)
        elif not is_old(frame):
            return output
        size = call_sites.size_of_result(frame)
        if size == call_sites.FIRST_ITEM and isinstance(output, Tensor) and is_old(frame) and not wants_a_tuple(frame):
            return output
        if is_bare(self._module, output) and is_old(frame) and not call_sites.parsed(frame.f_code.co_filename).body:
            return output.as_subclass(Watched)  # Under `python -c` there is no source to read.
        if size is not None:
            fitted = as_tuple(output, size, cache_half.as_returned(self._module, self._cache, inputs), inputs)
        else:
            is_for_transformers = frame.f_globals.get("__name__", "").startswith("transformers.")
            fitted = output[0] if is_for_transformers and _is_layer_tuple(self._module, output) else output
        if fitted is not output:
            MODE.note("a layer's result as a tuple", self._old or frame)
        return fitted

    def _explain(self, error: Exception) -> LegacyError | None:
        if self._old is not None and _INTERNALS.search(str(error)):
            return refusal(
                f"The forward of {type(self._module).__name__} copies attention internals that have changed ({error})",
                USE_HOOKS,
            )
        lacks_rotation = (
            "position_embeddings" in self._expects.names and self._inputs.get("position_embeddings") is None
        )
        if lacks_rotation and ("NoneType" in str(error) or "position_embeddings" in str(error)):
            return refusal(
                "A layer no longer computes RoPE from position_ids",
                "Pass position_embeddings=model.rotary_emb(hidden_states, position_ids).",
            )
        return None

    def _check_result(self, output: Any) -> None:
        name, layer = type(self._module).__name__, getattr(self._module, "layer_idx", None)
        first, hidden = output[0] if isinstance(output, tuple) and output else output, self._inputs.get("hidden_states")
        if isinstance(first, Tensor) and isinstance(hidden, Tensor) and first.ndim == hidden.ndim - 1:
            raise refusal(f"The forward of {name} took a bare tensor for a tuple, and lost the batch", USE_HOOKS)
        is_blind = self._expects.keyword is None and hasattr(self._module, "q_proj") and isinstance(layer, int)
        if is_blind and hasattr(self._cache, "get_seq_length") and not self._cache.get_seq_length(layer):
            raise refusal(
                f"The forward of {name} did not find the cache among its keywords", "Use kvcompat.find_cache."
            )


def _is_layer_tuple(module: Any, output: Any) -> bool:
    return isinstance(output, tuple) and bool(output) and not type(module).__name__.endswith("Attention")


def as_tuple(output: Any, size: int, cache: Any, inputs: dict[str, Any]) -> Any:
    """Give a layer's result as old releases did: the states, the attention weights, and then the cache."""
    if isinstance(output, Tensor):
        if inputs.get("output_attentions"):
            raise refusal("A decoder layer no longer returns attention weights", "Hook its self_attn, which does.")
        output = (output, cache) if inputs.get("use_cache") and size != 1 else (output,)
    elif isinstance(output, tuple) and len(output) == 1 and inputs.get("use_cache") and size != 1:
        output = (*output, cache)
    return output if size in (call_sites.ANY_SIZE, call_sites.FIRST_ITEM) else resized(output, size, cache)
