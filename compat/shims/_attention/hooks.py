"""`on_attention` and `compress`: one hook into the attention layers of every release."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from transformers import GenerationMixin

from .._patching import listed, shared, surrounded
from .decoders import find_decoders, home_module, rotation_watched
from .flash_faults import four_unpadded_values, unpadding_modules
from .forward_pass import ForwardPass, Policy
from .generation import around_generate, around_prepare_inputs, with_cache
from .step import AttentionStep

_current: ContextVar[ForwardPass | None] = ContextVar("forward_pass", default=None)


def on_attention(model: Any, callback: Callable[[AttentionStep], object]) -> AbstractContextManager[None]:
    """Within the block, call `callback(step)` after each layer's attention."""

    def keep_all(step: AttentionStep) -> None:
        callback(step)

    _check_callable("callback", callback)
    return _hooked(model, find_decoders(model), keep_all)


def compress(model: Any, policy: Callable[[AttentionStep], Any]) -> AbstractContextManager[None]:
    """Within the block, each layer keeps the tokens that `policy(step)` returns after its attention.

    The indices are into `step.keys`, as [kept] or [batch, kv_heads, kept]. None keeps all.
    """
    _check_callable("policy", policy)
    return _hooked(model, find_decoders(model), partial(policy))


def _check_callable(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function of one step, not {type(value).__name__}")


@contextmanager
def _hooked(model: Any, decoders: list[Any], policy: Policy) -> Iterator[None]:
    with ExitStack() as stack:
        for decoder in decoders:
            policies = stack.enter_context(shared(("decoder", id(decoder)), partial(_decoder_patched, decoder)))
            stack.enter_context(listed(policies, policy))
        for part in model.modules():
            if isinstance(part, GenerationMixin) and part.can_generate():
                stack.enter_context(shared(("generate", id(part)), partial(_generation_patched, part)))
        yield


@contextmanager
def _generation_patched(model: Any) -> Iterator[None]:
    with (
        surrounded(model, "generate", partial(around_generate, model)),
        surrounded(model, "prepare_inputs_for_generation", partial(around_prepare_inputs, model)),
    ):
        yield


@contextmanager
def _decoder_patched(decoder: Any) -> Iterator[list[Policy]]:
    policies: list[Policy] = []
    attentions = [layer.self_attn for layer in decoder.layers]
    with ExitStack() as stack:
        stack.enter_context(surrounded(decoder, "forward", partial(_around_decoder, decoder)))
        for module in set(filter(None, map(home_module, attentions))):
            stack.enter_context(shared(module, partial(rotation_watched, module)))
        for module in unpadding_modules(attentions[0]):
            stack.enter_context(shared((module, "unpad"), partial(four_unpadded_values, module)))
        for attention in attentions:
            stack.enter_context(
                surrounded(attention, "forward", partial(_around_attention, decoder, attention, policies))
            )
            if hasattr(attention, "rotary_emb"):
                rotary = attention.rotary_emb
                stack.enter_context(shared(id(rotary), partial(surrounded, rotary, "forward", _around_rotary_table)))
        yield policies


def _by_name(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    if not args:
        return kwargs
    signature = inspect.signature(type(module).forward)
    signature.bind_partial(module, *args, **kwargs)  # Raises as the call itself would.
    return {**dict(zip(list(signature.parameters)[1:], args, strict=False)), **kwargs}


def _around_decoder(decoder: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    inputs = _by_name(decoder, args, kwargs)
    current = ForwardPass(decoder, inputs)
    token = _current.set(current)
    try:
        output = forward(**inputs)
    except BaseException:
        current.mark_failed()
        raise
    finally:
        _current.reset(token)
    return output if current.cache is None else with_cache(output, current.cache)


def _around_attention(
    decoder: Any, attention: Any, policies: list[Policy], forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    current = _current.get()
    if current is None or current.decoder is not decoder:
        current = ForwardPass(decoder, None)
    return current.attend(attention, forward, _by_name(attention, args, kwargs), tuple(policies))


def _around_rotary_table(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # Up to 4.47 some families cut the table to the stored length, and then look up true positions in it.
    if kwargs.get("seq_len") is not None and (current := _current.get()) is not None:
        kwargs["seq_len"] = max(kwargs["seq_len"], current.tokens)
    return forward(*args, **kwargs)
