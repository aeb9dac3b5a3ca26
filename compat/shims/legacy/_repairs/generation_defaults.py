"""From 5.0 the settings of a `GenerationConfig` are None until `generate` fills them in."""

import copy
import sys
from typing import Any

import torch
from transformers import GenerationConfig

from .._inspection.age import Age, age
from .._inspection.call_sites import is_tested_for_none
from .._inspection.callers import is_old
from .._inspection.instructions import spells_out
from .._state.mode import MODE


def _with_default(name: str, default: Any) -> property:
    def get(settings: Any) -> Any:
        if name not in settings.__dict__:
            raise AttributeError(name)
        if settings.__dict__[name] is not None or torch.compiler.is_compiling():
            return settings.__dict__[name]
        frame = sys._getframe(1)
        if not is_old(frame) or not spells_out(frame, name) or (written := age(frame, (5, 0))) is Age.NEW:
            return None
        if written is Age.UNKNOWN and is_tested_for_none(frame, name):
            return None
        MODE.note_repair("generation-defaults", frame)
        return copy.copy(default)

    return property(get, lambda settings, value: vars(settings).update({name: value}), lambda own: vars(own).pop(name))


def install() -> None:
    for name, default in getattr(GenerationConfig, "_get_default_generation_params", dict)().items():
        if default is not None:
            MODE.patch(GenerationConfig, name, _with_default(name, default))
