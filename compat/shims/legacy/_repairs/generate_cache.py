"""`generate` makes a cache from the configuration for every model now. An older one gets what it was written for."""

from typing import Any

from transformers import GenerationMixin, cache_utils
from transformers.cache_utils import DynamicCache

from ...port._keywords import KEYWORD
from ...port._lists import HAS_LAYERS
from ...port._refusals import refusal
from .._call_repairs.sliding_layers import buffers_for
from .._calls.models import takes_cache
from .._imports.backends import running_forward
from .._inspection.age import Age, age
from .._inspection.written_for import note_repair, written_for
from .._state import passes
from .._state.wrapping import wrap

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def _has_stock_layers(model: Any) -> bool:
    def is_stock_layer(kind: type) -> bool:
        return takes_cache(kind) and any(base.__module__.startswith("transformers.models.") for base in kind.__mro__)

    return any(map(is_stock_layer, {type(part) for part in model.modules()}))


def _prepare(stock: Any, model: Any, settings: Any, model_kwargs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    cls, record = type(model), written_for(type(model))
    is_left_to_generate = model_kwargs.get(KEYWORD) is None and settings.use_cache is not False
    if not record.is_foreign or not is_left_to_generate:
        stock(model, settings, model_kwargs, *args, **kwargs)
        if is_left_to_generate and _has_windows_that_old_code_never_saw(model, model_kwargs.get(KEYWORD)):
            note_repair("sliding-layers", cls)
            _make_plain(model, model_kwargs)
        return None
    is_usual = settings.cache_implementation in (None, "dynamic", "hybrid", "hybrid_chunked")
    if record.knows_only_tuples and not _has_stock_layers(model):
        _check_needs_no_object(cls, settings, is_usual=is_usual)
        return _make_none(cls)
    if record.makes_its_own_cache and is_usual:
        return _make_none(cls)
    if is_usual and HAS_LAYERS and (buffers := buffers_for(model, args[2])) is not None:
        note_repair("sliding-layers", cls)
        model_kwargs[KEYWORD], settings.disable_compile = buffers, True
        return None
    config = model.config.get_text_config(decoder=True)
    is_all_attention = _ATTENTION_LAYERS.issuperset(getattr(config, "layer_types", None) or ())
    if HAS_LAYERS and record.makes_its_own_masks and is_usual and is_all_attention:
        note_repair("sliding-layers", cls)
        return _make_plain(model, model_kwargs)
    stock(model, settings, model_kwargs, *args, **kwargs)
    if record.returns_tuples_for_none and is_usual and model_kwargs.get(KEYWORD) is None:
        _make_plain(model, model_kwargs)  # 5.0 alone leaves that to the model.
    return None


def _has_windows_that_old_code_never_saw(model: Any, cache: Any) -> bool:
    """Attention that was copied before 4.48 got every token, in a model whose layers are all alike."""
    layers = vars(cache).get("layers", ()) if type(cache) is DynamicCache else ()
    if {type(layer).__name__ for layer in layers} != {"DynamicSlidingWindowLayer"}:
        return False
    forwards = (running_forward(part) for part in model.modules() if type(part).__name__.endswith("Attention"))
    return any(forward and age(forward, (4, 48)) is Age.OLD for forward in forwards)


def _make_plain(model: Any, model_kwargs: dict[str, Any]) -> None:
    cache = DynamicCache()
    if model.config.is_encoder_decoder:
        cache = cache_utils.EncoderDecoderCache(cache, DynamicCache())
    model_kwargs[KEYWORD] = cache


def _make_none(cls: type) -> None:
    note_repair("tuple-only-model", cls)
    if (running := passes.generation.get()) is not None:
        running.has_no_cache = True


def _check_needs_no_object(cls: type, settings: Any, *, is_usual: bool) -> None:
    running = passes.generation.get()
    if not is_usual or (running is not None and running.rolls_back) or settings.prompt_lookup_num_tokens:
        raise refusal(
            f"{cls.__name__} keeps its cache in tuples, and these options of generate need a cache object",
            "Leave out cache_implementation, assistant_model and prompt_lookup_num_tokens.",
        )


def install() -> None:
    if hasattr(GenerationMixin, "_prepare_cache_for_generation"):
        wrap(GenerationMixin, "_prepare_cache_for_generation", _prepare)
