"""Gives a tiny mixture of experts a real choice between them, for the comparison of releases."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from .subject import Subject

_ROUTING = {r"(moe_)?(num|n)_(local_|routed_)?experts": 8, r"(n|num|mamba_n|num_expert)_groups?": 2}


def with_routing(subject: Subject) -> Subject:
    """Give the model experts to choose from, and several groups, where the real one has them.

    The checks do without, since the rounding of a quantized cache would tip the choice.
    """
    real = subject.architecture.full_size.to_dict()
    if (settings := _routed(subject.settings, real)) != subject.settings:
        with suppress(Exception):  # Other settings may be tied to these.
            return replace(subject, settings=settings).with_seed(0)
    return subject


def _routed(settings: dict[str, Any], real: dict[str, Any]) -> dict[str, Any]:
    routed = dict(settings)
    for name, value in settings.items():
        if isinstance(value, dict) and isinstance(real.get(name), dict):
            routed[name] = _routed(value, real[name])
        elif type(real.get(name)) is int:
            sizes = (min(real[name], size) for pattern, size in _ROUTING.items() if re.fullmatch(pattern, name))
            routed[name] = next(sizes, value)
    return routed
