"""What a model's classes and signatures say about the cache that it takes."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakKeyDictionary

import torch
from transformers import PreTrainedModel, cache_utils

from .._caches.common import hybrid_window
from .._caches.dynamic import empty_cache
from .._errors import unsupported
from .._find import MODEL_KEYWORDS
from .._storage.detect import storage_for
from .._storage.lineage import is_layer_class
from .._storage.states import is_stock
from .._windows import shortest_window

# "object" is a Cache that the model updates; "windowed" is one too, but is right only within the window.
Form = Literal["object", "windowed", "tuples", "own"]

_STATE_IN_LAYERS = ("recurrent_states", "conv1d_state")
_STATIC_FLAGS = ("_supports_static_cache", "_can_compile_fullgraph")


@dataclass(frozen=True)
class Traits:
    """It holds no part of the model, which must stay free to be collected."""

    config: Any
    text_config: Any
    keyword: str
    parameters: frozenset[str]
    form: Form
    own_class: Any
    has_other_state: bool
    has_attention: bool
    position_keepers: tuple[str, ...]  # The parts that remember how many positions an image took.
    only_wraps: bool  # A part of it knows cache objects, and the model itself does not.
    offers_static: bool
    is_stock: bool
    probed: dict[str, bool] = field(default_factory=dict)

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(getattr(self.config, "is_encoder_decoder", False))

    @property
    def may_count_from_0(self) -> bool:
        """Code from the Hub may leave positions to `generate`."""
        return (
            not (self.is_stock or self.offers_static or self.is_encoder_decoder) and "position_ids" in self.parameters
        )

    @property
    def window(self) -> int | None:
        """The shortest reach of any layer."""
        return shortest_window(self.text_config)


_known: WeakKeyDictionary[Any, Traits] = WeakKeyDictionary()


def traits_of(model: Any) -> Traits:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a transformers model, not {type(model).__name__}")
    if (traits := _known.get(model)) is None:
        traits = _known[model] = _examine(model)
    return traits


def cache_keyword(model: Any) -> str:
    """Name the argument under which the model and its `generate` take a cache with no warning."""
    parameters = _parameters(_stock_parts(model))
    if keyword := next((name for name in MODEL_KEYWORDS if name in parameters), None):
        return keyword
    raise unsupported(model, "it takes no cache in a known form")


def _stock_parts(model: Any) -> list[Any]:
    """The first is the model itself, inside whatever PEFT or torch.compile has put around it."""
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    if parts := [part for part in modules if isinstance(part, PreTrainedModel)]:
        return parts
    raise TypeError(f"expected a transformers model, not {type(model).__name__}")


def _parameters(parts: list[Any]) -> Mapping[str, Any]:
    """A forward that names no cache may pass its keywords on to the class that it derives from, or to a part."""
    for part in parts:
        for kind in type(part).__mro__:
            if "forward" in vars(kind) and issubclass(kind, PreTrainedModel):
                parameters = inspect.signature(vars(kind)["forward"]).parameters
                passes_on = any(found.kind is found.VAR_KEYWORD for found in parameters.values())
                if not passes_on or not parameters.keys().isdisjoint(MODEL_KEYWORDS):
                    return parameters
    return {}


def _examine(model: Any) -> Traits:
    keyword, parts = cache_keyword(model), _stock_parts(model)
    config = parts[0].config
    text_config = _text_config(config)
    if any(name in vars(part) for part in model.modules() for name in _STATE_IN_LAYERS):
        raise unsupported(model, "it keeps part of its state inside its layers, where no cache can follow it")
    own_class = _own_class(parts, keyword)
    form: Form = "object"
    if own_class or keyword == "state":
        form = "own"
    elif not any(map(_knows_cache_objects, parts)):
        form = "tuples"
    elif hybrid_window(text_config):
        form = "windowed"
    is_plain = form != "object" or getattr(config, "is_encoder_decoder", False)
    if (
        not is_plain
        and hasattr(cache_utils, "DynamicSlidingWindowLayer")
        and not hasattr(text_config, "num_hidden_layers")
    ):
        raise unsupported(model, "its configuration does not say which layers its cache needs")
    has_other_state = form == "own" or (not is_plain and storage_for(empty_cache(text_config)).has_other_state())
    keepers = tuple(name for name, part in model.named_modules() if "rope_deltas" in vars(part))
    return Traits(
        config,
        text_config,
        keyword,
        frozenset(_parameters(parts)),
        form,
        own_class,
        has_other_state,
        has_attention=not has_other_state or any("Attention" in type(part).__name__ for part in model.modules()),
        position_keepers=keepers,
        only_wraps=form == "object" and not _knows_cache_objects(parts[0]),
        offers_static=any(getattr(parts[0], flag, False) for flag in _STATIC_FLAGS),
        is_stock=is_stock(parts[0]),
    )


def _text_config(config: Any) -> Any:
    if hasattr(config, "get_text_config") and not getattr(config, "is_encoder_decoder", False):
        return config.get_text_config(decoder=True)
    return getattr(config, "text_config", None) or config


def _file_of(part: object) -> dict[str, Any]:
    return dict(getattr(sys.modules.get(type(part).__module__), "__dict__", {}))


def _knows_cache_objects(part: Any) -> bool:
    # Up to 4.53 a model says so. Later only code from elsewhere can lack them, and then never imports one.
    if getattr(part, "_supports_cache_class", False):
        return True
    homes = [vars(sys.modules[kind.__module__]) for kind in type(part).__mro__ if _is_architecture(kind)]
    names = {"DynamicCache", "EncoderDecoderCache"}
    if not hasattr(PreTrainedModel, "_supports_cache_class"):
        names.add("Cache")
    return any(not names.isdisjoint(home) for home in homes)


def _is_architecture(kind: type) -> bool:
    return issubclass(kind, PreTrainedModel) and kind is not PreTrainedModel and kind.__module__ in sys.modules


def _own_class(parts: list[Any], keyword: str) -> Any:
    for part in parts:
        parameter = inspect.signature(type(part).forward).parameters.get(keyword)
        for name, kind in _file_of(part).items() if parameter else ():
            if not isinstance(kind, type) or not name.endswith("Cache") or "Padding" in name or is_layer_class(kind):
                continue
            is_named = parameter is not None and name in str(parameter.annotation)
            if name == "MambaCache" or kind.__module__.startswith("transformers.models."):
                return kind
            if is_named and kind.__module__ != cache_utils.__name__:
                return kind
    return None


def input_device(model: Any) -> torch.device:
    """A weight that accelerate has offloaded is on the meta device between passes."""
    embedding = model.get_input_embeddings()
    if not embedding.weight.is_meta:
        return embedding.weight.device
    return torch.device(getattr(getattr(embedding, "_hf_hook", None), "execution_device", None) or "cpu")
