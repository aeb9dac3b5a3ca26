"""Puts a difference into words, for `diff` and for `range --same-as`."""

import math
from collections.abc import Mapping
from typing import Any

from ...differential.trace import CallKind, Entry
from ..range.segments import shown_path
from .differences import Comparison, Difference, DifferenceKind

_COUNTED = {
    CallKind.FORWARD: ("forward pass", "forward passes"),
    CallKind.GENERATE: ("call of generate", "calls of generate"),
    CallKind.BACKWARD: ("backward pass", "backward passes"),
    CallKind.OWN_MODULE: ("call of another module", "calls of other modules"),
}


def place_of(entry: Entry) -> str:
    return f"{shown_path(entry.path)}:{entry.line}" + (f" in {entry.test}" if entry.test else "")


def counted(comparison: Comparison) -> str:
    parts = [f"{count} {_COUNTED[kind][count > 1]}" for kind, count in comparison.compared.items() if count]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])) or "no call"


def describe_difference(difference: Difference, old: str, new: str) -> str:
    entry = difference.entry
    call = f"In pass {entry.step} of generate, {entry.name}" if entry.step else entry.name[0].upper() + entry.name[1:]
    call = "generate" if entry.kind is CallKind.GENERATE else call
    for side, release in ((difference.new, new), (difference.old, old)):
        if side and side.raised:
            return f"{call} raises on {release}, and the program goes on: {side.raised}"
    if difference.old is None or difference.new is None:
        inputs = f", with {entry.inputs}" if entry.inputs else ""
        return f"{call} runs only on {old if difference.old else new}{inputs}."
    if difference.kind is DifferenceKind.INPUTS:
        return f"{call} is given {difference.old.inputs} on {old}, and {entry.inputs} on {new}."
    if entry.differs_in == "tokens":
        return "generate returns other tokens, although the logits of its passes agree."
    if math.isinf(difference.error):
        return f"{call} differs in {entry.differs_in}: on one side that is missing, has another shape or is not finite."
    return f"{call} differs in {entry.differs_in}, by a relative error of {difference.error:.2g}."


def describe_dtypes(found: Any, old: str, new: str) -> str:
    name, before, after, path, line = found
    return f"{name} at {shown_path(path)}:{line} would run in {before} on {old}, and in {after} on {new}."


def describe_unreached(model_type: str, length: int, limits: Mapping[str, int]) -> str:
    unreached = " or ".join(f"its {what} of {size:,}" for what, size in limits.items())
    return f"Note: no call of {model_type} reached {unreached}; the longest had {length:,} tokens."
