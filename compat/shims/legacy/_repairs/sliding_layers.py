"""From 4.56 a cache that was made from a configuration drops what leaves a window. Older masks cover every token."""

from typing import Any

from transformers import cache_utils

from ..._storage.lineage import layer_kind
from .._mode import refusal
from .._written_for import note_repair, written_for


def keep_every_token(model: Any, cache: Any) -> None:
    record = written_for(type(model))
    if not record.makes_its_own_masks or not isinstance(cache, cache_utils.Cache):
        return
    layers = vars(cache).get("layers", ())
    for index, layer in enumerate(layers):
        if not getattr(layer, "is_sliding", False):
            continue
        is_dynamic = layer_kind(type(layer)) == "dynamic"
        if record.expects_window_buffers and not is_dynamic:
            return
        if layer.get_seq_length():
            raise refusal(
                f"{type(model).__name__} makes its masks for every token, and layer {index} keeps only a window",
                "Pass it a DynamicCache() made without a config.",
            )
        note_repair("sliding-layers", type(model))
        if is_dynamic:
            layers[index] = cache_utils.DynamicLayer()
        else:
            raise refusal(
                f"{type(model).__name__} makes its masks for every token, and a static cache keeps only a window",
                "Use a DynamicCache.",
            )
