"""`generate`, given the arguments of an old release."""

from collections.abc import Callable
from typing import Any

from transformers import GenerationMixin
from transformers.cache_utils import Cache

from ..._find import USUAL_KEYWORD
from ...port import _static
from ...port._cache_methods import pairs
from ...port._keywords import KEYWORD, under_one_name
from ...port._tuples import TAKES_NO_TUPLES, from_pairs, with_tuple
from .._caches.quantized import current_options
from .._call_repairs import embedding_scale
from .._inspection.callers import adapter_of, caller, is_old, note_caller, old_function
from .._state import passes
from .._state.mode import MODE
from .generation_helpers import adapt_helpers, has_old_helper
from .models import prepare_model


def _adapt_generate(generate: Callable[..., Any]) -> Any:
    @adapter_of(generate)
    def adapted(model: Any, *args: Any, **kwargs: Any) -> Any:
        if not MODE.is_on:
            return generate(model, *args, **kwargs)
        adapt_helpers(model)
        prepare_model(model)
        wants_tuple = False
        if is_old(caller()):
            kwargs = _current_arguments(model, kwargs)
            if not hasattr(model.generation_config, "return_legacy_cache"):
                wants_tuple = kwargs.pop("return_legacy_cache", False)
        _static.before_pass(kwargs.get(KEYWORD), None)
        outer = None if is_old(caller()) else passes.generation.get()  # A draft model gets the positions of that one.
        running = passes.Generation(
            made_cache=kwargs.get(KEYWORD) is None,
            made_positions=outer.made_positions if outer else kwargs.get("position_ids") is None,
            model=model,
            has_old_helper=has_old_helper(model),
            rolls_back=kwargs.get("assistant_model") is not None,
        )
        token = passes.generation.set(running)
        try:
            output = generate(model, *args, **kwargs)
        finally:
            passes.generation.reset(token)
        cache = dict.get(output, KEYWORD) if wants_tuple and isinstance(output, dict) else None
        return with_tuple(output, cache, pairs) if isinstance(cache, Cache) else output

    return adapted


def _current_arguments(model: Any, given: dict[str, Any]) -> dict[str, Any]:
    kwargs = under_one_name(given, KEYWORD)
    for name in given.keys() - kwargs.keys():
        note_caller(f"the keyword {name}")
    if (
        isinstance(kwargs.get(KEYWORD), (tuple, list))
        and TAKES_NO_TUPLES
        and getattr(model, "_supports_cache_class", True)
    ):
        note_caller("a tuple as the cache")
        kwargs[KEYWORD] = from_pairs(kwargs[KEYWORD])
    if kwargs.get("cache_config") is not None:
        kwargs["cache_config"] = current_options(kwargs["cache_config"])
    embeddings = None if old_function(model.forward) else embedding_scale.scaled(model, kwargs.get("inputs_embeds"))
    if embeddings is not None:
        kwargs["inputs_embeds"] = embeddings
    return kwargs


def _adapt_validation(validate: Callable[..., None]) -> Any:
    @adapter_of(validate)
    def adapted(model: Any, model_kwargs: dict[str, Any]) -> None:
        # It looks for `cache` in a signature that may have an older name for it.
        if old_function(model.prepare_inputs_for_generation):
            model_kwargs = {name: value for name, value in model_kwargs.items() if name != KEYWORD}
        validate(model, model_kwargs)

    return adapted


def install() -> None:
    MODE.patch(GenerationMixin, "generate", _adapt_generate(GenerationMixin.generate))
    if KEYWORD != USUAL_KEYWORD:
        MODE.patch(GenerationMixin, "_validate_model_kwargs", _adapt_validation(GenerationMixin._validate_model_kwargs))
