"""`cache_for`: an empty cache that suits a model."""

import inspect
from typing import Any

from transformers import cache_utils

from .._caches.dynamic import empty_cache
from .._caches.held import HeldCache, HeldEncoderDecoderCache
from .._storage.lineage import layer_kind
from .encoders import DecoderOnlyHalves, encoder_may_get_the_cache
from .traits import Traits, input_device, traits_of


def cache_for(model: Any) -> Any:
    """Make an empty cache for `forward`. Where the model takes cache objects it is a stock one, for `generate` too."""
    traits = traits_of(model)
    if traits.is_encoder_decoder and traits.form == "tuples":
        return HeldEncoderDecoderCache(HeldCache(), HeldCache())
    if traits.form != "object":
        return HeldCache()
    if traits.is_encoder_decoder:
        kind = DecoderOnlyHalves if encoder_may_get_the_cache(model) else cache_utils.EncoderDecoderCache
        # With the configuration, some releases cut the source to the decoder's window.
        return kind(empty_cache(None), empty_cache(None))
    cache = empty_cache(traits.text_config)
    # A decoder taken from an encoder-decoder gives the encoder's number of layers, so plain ones are added on use.
    is_plain = all(
        layer_kind(layer.__class__) == "dynamic" and not layer.is_sliding for layer in vars(cache).get("layers", ())
    )
    return empty_cache(None) if is_plain else cache


def own_cache(model: Any, traits: Traits, rows: int) -> Any:
    """Build the model's own kind of cache. None leaves that to its first pass."""
    if traits.own_class is None or traits.keyword != "past_key_values":
        return None
    device = input_device(model)
    known = {
        "config": traits.text_config,
        "batch_size": rows,
        "max_batch_size": rows,
        "dtype": model.get_input_embeddings().weight.dtype,
        "device": device,
        "devices": [device] * traits.text_config.num_hidden_layers,
    }
    parameters = inspect.signature(traits.own_class).parameters
    if any(found.default is found.empty and name not in known for name, found in parameters.items()):
        return None
    return traits.own_class(**{name: known[name] for name in parameters if name in known})
