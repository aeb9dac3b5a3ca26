"""`on_attention`, `compress` and `replace_attention`: one way into the attention layers of every release."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._errors import UnsupportedCacheError, unsupported
from .blocks import Role
from .decoders import find_decoders
from .handles import Hook, forget_unentered
from .plan import DecoderPlan
from .probe import plan_for
from .step import AttentionStep


def on_attention(model: Any, callback: Callable[[AttentionStep], object]) -> Hook:
    """Within the block, call `callback(step)` after each layer's attention."""
    _check_callable("callback", callback)
    return Hook(model, _plans(model, "watch"), "watch", callback)


def compress(model: Any, policy: Callable[[AttentionStep], Any]) -> Hook:
    """Within the block, each layer keeps the tokens that `policy(step)` returns after its attention.

    It returns indices into `step.keys`, as [kept] or [batch, kv_heads, kept], or a mask of booleans, as [tokens] or
    [batch, kv_heads, tokens]. None keeps all.
    """
    _check_callable("policy", policy)
    return Hook(model, _plans(model, "evict"), "evict", policy)


def replace_attention(model: Any, attend: Callable[[AttentionStep], Tensor | None]) -> Hook:
    """Within the block, `attend(step)` computes each layer's attention, as [batch, heads, new_tokens, head_dim].

    None leaves that step to the model.
    """
    _check_callable("attend", attend)
    return Hook(model, _plans(model, "replace"), "replace", attend)


def _check_callable(name: str, value: object) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function of one step, not {type(value).__name__}")


def _plans(model: Any, role: Role) -> dict[Any, DecoderPlan]:
    decoders = find_decoders(model)
    forget_unentered(model)  # The probe runs the model.
    if not decoders:
        raise unsupported(model, "no part of it takes a cache")
    plans, refusals = {}, []
    for decoder in decoders:  # A model that speaks as well as writes has more than one.
        try:
            plan = plan_for(decoder)
            if role == "evict" and plan.why_no_eviction:
                raise unsupported(decoder, plan.why_no_eviction)
            plans[decoder] = plan
        except UnsupportedCacheError as refusal:
            refusals.append(refusal)
    if refusals and _largest(decoders) not in plans:
        raise refusals[0]
    return plans


def _largest(decoders: list[Any]) -> Any:
    return max(decoders, key=lambda decoder: sum(weight.numel() for weight in decoder.parameters()))
