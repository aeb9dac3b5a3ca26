"""The wrappers that a block puts on a model's parts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from transformers import GenerationMixin, PreTrainedModel

from .._patching import shared, surrounded
from .._probes import by_name
from .._view.history import ReportedLength, reporting
from .blocks import held_for
from .decoders import all_by_name, home_module, rotation_watched
from .flash_bugs import four_unpadded_values, unpadding_modules
from .forward_pass import ForwardPass
from .generation import around_generate, around_prepare_inputs, prefix_of, with_cache
from .interface import files_of, interface_watched
from .interface_pass import InterfacePass
from .lengths import storage_among
from .padding import Padding
from .plan import DecoderPlan
from .rotation_pass import RotationPass
from .stock_pass import StockPass

plans_in_force: dict[int, DecoderPlan] = {}  # By the `id` of the decoder.

_current: ContextVar[ForwardPass | None] = ContextVar("forward_pass", default=None)
_outer: ContextVar["_Outer | None"] = ContextVar("outer", default=None)


class _Outer(NamedTuple):
    """What the caller gave the model around the decoder."""

    mask: Any
    has_positions: bool


@contextmanager
def patched(model: Any, plans: dict[Any, DecoderPlan]) -> Iterator[None]:
    with ExitStack() as stack:
        for decoder, plan in plans.items():
            stack.enter_context(shared(("decoder", id(decoder)), partial(_decoder_patched, decoder, plan)))
        for part in model.modules():
            if not isinstance(part, PreTrainedModel):
                continue
            inner = [plan for decoder, plan in plans.items() if decoder in part.modules()]
            if inner:
                report = (
                    ReportedLength.WHOLE_SEQUENCE
                    if any(plan.uses_interface for plan in inner)
                    else ReportedLength.STORED
                )
                outer_patched = partial(_outer_patched, part, report, is_decoder=part in plans)
                stack.enter_context(shared(("outer", id(part)), outer_patched))
            if inner and isinstance(part, GenerationMixin) and part.can_generate():
                stack.enter_context(shared(("generate", id(part)), partial(_generation_patched, part)))
        yield


@contextmanager
def _generation_patched(model: Any) -> Iterator[None]:
    with (
        surrounded(model, "generate", partial(_under_blocks, around_generate, model)),
        surrounded(model, "prepare_inputs_for_generation", partial(_under_blocks, around_prepare_inputs, model)),
    ):
        yield


@contextmanager
def _outer_patched(part: Any, report: ReportedLength, *, is_decoder: bool) -> Iterator[None]:
    """A decoder has its own wrapper."""
    with ExitStack() as stack:
        if not is_decoder:
            stack.enter_context(
                surrounded(part, "forward", partial(_under_blocks, partial(_around_outer, report), part))
            )
        yield


@contextmanager
def _decoder_patched(decoder: Any, plan: DecoderPlan) -> Iterator[None]:
    with ExitStack() as stack:
        plans_in_force[id(decoder)] = plan
        stack.callback(plans_in_force.pop, id(decoder))
        stack.enter_context(surrounded(decoder, "forward", partial(_around_decoder, decoder, plan)))
        if plan.uses_interface:
            for file in set().union(*map(files_of, plan.attentions)):
                stack.enter_context(shared((file, "interface"), partial(interface_watched, file)))
        homes = (files_of(attention) | {home_module(attention)} for attention in plan.attentions)
        for home in set().union(*homes):
            if home is not None and hasattr(home, "apply_rotary_pos_emb"):
                stack.enter_context(shared(home, partial(rotation_watched, home)))
        for module in unpadding_modules(next(iter(plan.attentions))):
            stack.enter_context(shared((module, "unpad"), partial(four_unpadded_values, module)))
        for attention in plan.attentions:
            stack.enter_context(surrounded(attention, "forward", partial(_around_attention, decoder, plan, attention)))
            if hasattr(attention, "rotary_emb") and not plan.uses_interface:
                rotary = attention.rotary_emb
                stack.enter_context(shared(id(rotary), partial(surrounded, rotary, "forward", _around_rotary_table)))
        yield


def _under_blocks(around: Callable[..., Any], part: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    with held_for(part) as blocks:
        return around(part, method, *args, **kwargs) if blocks else method(*args, **kwargs)


def _around_outer(report: ReportedLength, part: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A model around the decoder may work out the positions, or turn the mask into one of four dimensions."""
    with ExitStack() as stack:
        if _outer.get() is None:
            inputs, prefix = by_name(part, args, kwargs), prefix_of(part)
            given = _Outer(inputs.get(f"{prefix}attention_mask"), inputs.get(f"{prefix}position_ids") is not None)
            stack.callback(_outer.reset, _outer.set(given))
        if (storage := storage_among(args, kwargs)) is not None:
            stack.enter_context(reporting(storage.cache, report))
        return forward(*args, **kwargs)


def _around_decoder(decoder: Any, plan: DecoderPlan, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with held_for(decoder) as blocks, ExitStack() as stack:
        if not blocks:
            return forward(*args, **kwargs)
        current: ForwardPass
        if plan.uses_interface:
            inputs, outer = by_name(decoder, args, kwargs), _outer.get()
            if outer is not None and not Padding(inputs.get("attention_mask")).is_known:
                inputs["attention_mask"] = outer.mask
            current = (StockPass if plan.is_stock else InterfacePass)(decoder, inputs, blocks, plan, stack)
            if outer is not None and not outer.has_positions and kwargs.get("position_ids") is not None:
                kwargs["position_ids"] = current.true_positions(kwargs["position_ids"])
        else:
            args, kwargs = (), all_by_name(decoder, args, kwargs)
            current = RotationPass(decoder, kwargs, blocks, stack)
        stack.callback(_current.reset, _current.set(current))
        stack.callback(_outer.reset, _outer.set(None))  # A policy may run another model.
        try:
            output = forward(*args, **kwargs)
            current.finish()
        except BaseException:
            current.mark_failed()
            raise
    return output if current.cache is None else with_cache(output, current.cache)


def _around_attention(
    decoder: Any, plan: DecoderPlan, attention: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    if (current := _current.get()) is not None and current.decoder is decoder:
        # After a TypeError, 4.57 to 5.1 run the layers again, on a cache that already has the new tokens.
        if current.failure is not None:
            raise current.failure
        try:
            return current.attend(attention, forward, args, kwargs)
        except TypeError as error:
            current.failure = error
            raise
    with held_for(decoder) as blocks, ExitStack() as stack:
        if not blocks:
            return forward(*args, **kwargs)
        if plan.uses_interface:
            current = InterfacePass(decoder, None, blocks, plan, stack)
        else:
            current = RotationPass(decoder, None, blocks, stack)
        output = current.attend(attention, forward, args, kwargs)
        current.finish()
        return output


def _around_rotary_table(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    # Up to 4.47 some families cut the table to the stored length, and then look up true positions in it.
    if kwargs.get("seq_len") is not None and (current := _current.get()) is not None:
        kwargs["seq_len"] = max(kwargs["seq_len"], current.tokens)
    return forward(*args, **kwargs)
