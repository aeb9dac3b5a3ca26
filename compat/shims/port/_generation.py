"""How `generate` used to call `prepare_inputs_for_generation`."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin
from transformers.cache_utils import DynamicCache

from .._find import KEYWORDS, MODEL_KEYWORDS, USUAL_KEYWORD, find_cache
from .._probes import running_variables
from ._keywords import KEYWORD, PREPARE_ARGUMENTS, Expectation, declared_by, under_one_name
from ._releases import decorator_for, minor_of, named_like
from ._tuples import from_pairs, pairs_of

ANY_KEYWORD = {*KEYWORDS, *MODEL_KEYWORDS}
MAKES_A_CACHE_SINCE = 4, 42
MAKES_POSITIONS = hasattr(GenerationMixin, "_prepare_position_ids_for_generation")
_MAKES_POSITIONS_SINCE = 5, 2
_FROM_GENERATE = {
    *ANY_KEYWORD,
    "attention_mask",
    "cache_position",
    "position_ids",
    "num_logits_to_keep",
    "logits_to_keep",
}


@decorator_for
def prepare_inputs(prepare: Callable[..., Any], written_for: str) -> Callable[..., Any]:
    """Wrap a `prepare_inputs_for_generation`, so that `generate` calls it as that release did."""
    release, expects = minor_of(written_for), declared_by(prepare, USUAL_KEYWORD)

    @named_like(prepare)
    def prepare_inputs_for_generation(model: Any, input_ids: Tensor, *more: Any, **kwargs: Any) -> Any:
        kwargs.update(zip(expects.positional[2:], more, strict=False))
        expects.fit(kwargs)
        from_the_user = running_variables(GenerationMixin.__module__, "generate").get("kwargs")
        shown = cache = find_cache((), kwargs)
        if from_the_user is not None and release < _MAKES_POSITIONS_SINCE:
            # 5.2 says only through `cache_position` how many tokens are new.
            slots = None if "next_sequence_length" in PREPARE_ARGUMENTS else kwargs.get("cache_position")
            as_generate_used_to(kwargs, expects, model, input_ids, 0 if slots is None else int(slots[0]))
            if MAKES_POSITIONS and from_the_user.get("position_ids") is None:
                kwargs.pop("position_ids", None)
            if release < MAKES_A_CACHE_SINCE and type(cache) is DynamicCache and not _has_cache(from_the_user):
                kwargs[str(expects.keyword)] = shown = tuple(pairs_of(cache)) or None
        expects.drop_unknown(kwargs)
        inputs = under_one_name(prepare(model, input_ids, **kwargs), KEYWORD)
        if shown is not cache:
            inputs[KEYWORD] = cache_for_the_model(inputs.get(KEYWORD), shown, cache)
        return inputs

    # generate accepts the keywords that it finds here. Those that it computes itself are left out, as they changed.
    names = sorted(expects.names - {*expects.positional[:2], *_FROM_GENERATE} | {"inputs_embeds"})
    model, ids, _, rest = inspect.signature(prepare_inputs_for_generation).parameters.values()
    own = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names if name != rest.name]
    vars(prepare_inputs_for_generation)["__signature__"] = inspect.Signature([model, ids, *own, rest])
    return prepare_inputs_for_generation


def _has_cache(kwargs: dict[str, Any]) -> bool:
    return any(kwargs.get(name) is not None for name in ANY_KEYWORD)


def cache_for_the_model(returned: Any, shown: Any, cache: Any) -> Any:
    """The helper was `shown` tuples or None in place of `cache`, and has `returned` these or others."""
    if returned is shown:
        return cache
    return from_pairs(returned) if isinstance(returned, (tuple, list)) else returned


def as_generate_used_to(kwargs: dict[str, Any], expects: Expectation, model: Any, ids: Any, last_total: int) -> int:
    """It used to pass a mask always, `cache_position`, and no positions of its own.

    Return the length of the sequence, which is the next step's `last_total`.
    """
    if "num_logits_to_keep" in expects.names:
        kwargs.setdefault("num_logits_to_keep", 0)  # All of them. The forward cannot take its default of None.
    if not MAKES_POSITIONS:
        return last_total
    cache = find_cache((), kwargs)
    positions, mask = kwargs.get("position_ids"), kwargs.get("attention_mask")
    if model.config.is_encoder_decoder:
        positions, mask = None, ids
    # 5.2 keeps only the newest position, and later releases drop a mask that is all ones.
    # https://github.com/huggingface/transformers/pull/48814
    total = next(given for given in (mask, positions, ids) if given is not None).shape[-1]
    new = kwargs.get("next_sequence_length")
    if not _has_cache(kwargs) or kwargs.get("use_cache") is False:
        new = total
    elif new is None and 0 < last_total < total:
        new = total - last_total
    elif new is None:
        new = total - (int(cache.get_seq_length()) if hasattr(cache, "get_seq_length") else 0)
    if positions is not None and positions.shape[-1] == total:
        kwargs["position_ids"] = positions[..., -new:]
    if mask is None and "attention_mask" in kwargs:
        kwargs["attention_mask"] = ids.new_ones(len(ids), total)
    if expects.wants_position:
        kwargs["cache_position"] = torch.arange(total - new, total, device=ids.device)
    return int(total)
