"""Adapters that keep code written for one release of transformers correct on the later ones."""

from .shims.port import (
    apply_rotary,
    attention,
    attention_class,
    attention_classes,
    attributes,
    cache,
    called_as,
    class_of,
    decoder_layer,
    hook,
    prepare_inputs,
    rotary,
)

__all__ = [
    "apply_rotary",
    "attention",
    "attention_class",
    "attention_classes",
    "attributes",
    "cache",
    "called_as",
    "class_of",
    "decoder_layer",
    "hook",
    "prepare_inputs",
    "rotary",
]
