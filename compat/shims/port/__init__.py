"""The calling conventions of old releases. Legacy mode applies the same ones to code that cannot be edited."""

from ._attributes import attributes
from ._backends import attention_class, attention_classes, class_of
from ._caches import cache
from ._calls import called_as
from ._forwards import attention, decoder_layer
from ._generation import prepare_inputs
from ._hooks import hook
from ._rotary import apply_rotary, rotary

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
