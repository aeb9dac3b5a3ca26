"""Finds the settings of a config.json that have an effect on this release, by building the model without each.

A configuration class accepts keys that it does not use, so loading one shows nothing.
"""

import copy
import functools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..building import build
from ..subject import Subject
from ..weights import draw_weights

_Path = tuple[str, ...]
# RoPE's scaling shows only at positions like those of a long context.
_FAR_APART = 20_011
_SAMPLED_LOGITS = 16


def measure_settings(subject: Subject) -> dict[str, Any]:
    """List the settings that change the logits, those that the model needs, and those that change its size.

    The subject is on the CPU, where a bad index only raises.
    """
    whole = _logits(subject, subject.settings)
    effective, needed = [], []
    for path in _paths(subject.architecture.settings):
        if (fewer := _without(subject.settings, path)) == subject.settings:
            continue
        try:
            found = _logits(subject, fewer)
        except Exception:
            needed.append(".".join(path))
            continue
        if len(found) != len(whole) or not all(map(torch.equal, found, whole)):
            effective.append(".".join(path))
    sample = [(logits[0, -1, :_SAMPLED_LOGITS] / logits.std()).nan_to_num().tolist() for logits in whole]
    # Shrinking can make a size equal to its default, so that leaving it out shows nothing.
    sizes = [".".join(path) for path in _paths(subject.architecture.settings) if _is_a_used_size(subject, path)]
    return {
        "effective": effective,
        "needed": needed,
        "logits": sample,
        "sizes": sizes,
        "weights": _count_weights(subject, subject.architecture.settings),
    }


def _is_a_used_size(subject: Subject, path: _Path) -> bool:
    doubled = copy.deepcopy(subject.settings)
    holder = functools.reduce(lambda part, name: part.get(name) or {}, path[:-1], doubled)
    if type(holder.get(path[-1])) is not int or path[-1].endswith("_id"):
        return False
    holder[path[-1]] *= 2
    return _count_weights(subject, doubled) != _count_weights(subject, subject.settings)


def _count_weights(subject: Subject, settings: dict[str, Any]) -> int | None:
    with suppress(Exception), torch.device("meta"):
        model = subject.architecture.model_class._from_config(subject.architecture.configured(settings))
        return sum(weight.numel() for _, weight in model.named_parameters(remove_duplicate=False))
    return None


def _paths(settings: dict[str, Any], outer: _Path = ()) -> Iterator[_Path]:
    for name, value in settings.items():
        yield (*outer, name)
        if isinstance(value, dict) and all(key.isidentifier() for key in value) and name != "label2id":
            yield from _paths(value, (*outer, name))


def _without(settings: Any, path: _Path) -> Any:
    if not isinstance(settings, dict) or path[0] not in settings:
        return settings
    rest = {name: value for name, value in settings.items() if name != path[0]}
    return {**rest, path[0]: _without(settings[path[0]], path[1:])} if path[1:] else rest


def _logits(subject: Subject, settings: dict[str, Any]) -> list[Tensor]:
    model = build(subject.architecture, settings, "cpu")
    draw_weights(model, 0)
    built, prompt = replace(subject, settings=settings, model=model), subject.prompt
    found = [built.uncached(prompt)]
    # Learned positions end early.
    has_rope = any("rotary" in name or "rope" in name for name, _ in model.named_modules())
    if has_rope and "position_ids" in built.parameters and not (prompt.source or prompt.image):
        far = (
            torch.arange(
                prompt.ids.shape[1],
            ).expand_as(prompt.ids)
            * _FAR_APART
        )
        with suppress(IndexError, RuntimeError):  # Old releases look them up in a table.
            inputs = {"position_ids": far, "attention_mask": torch.ones_like(prompt.ids), "use_cache": False}
            found.append(model(prompt.ids, **inputs).logits.float())
    return found
