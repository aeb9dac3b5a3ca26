"""Finds in the errors of a call's modules where the two sides part."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from .trace import TOLERANCE

_LAYER = re.compile(r"(^|\.)(layers?|h|blocks?)\.\d+$")


class ModuleError(NamedTuple):
    name: str
    end: str  # input or output
    error: float

    @property
    def module(self) -> str:
        """Where a module's input differs, the difference arose in its parent."""
        return self.name if self.end == "output" else self.name.rpartition(".")[0] or self.name

    @property
    def place(self) -> str:
        if self.end == "output":
            return f"in the output of {self.name}"
        parent, _, child = self.name.rpartition(".")
        if child.isdecimal():
            return f"in the input of {self.name}"
        return f"inside {parent or 'the model'}, before it calls {child}"


def first_module(errors: Sequence[ModuleError], final_error: float) -> ModuleError | None:
    """Find the first layer that differs, and in it the first module.

    A module may differ with no effect, as when a scale moves into it. The next layer then agrees, and clears it.
    """
    limit, suspect = min(TOLERANCE, final_error / 10), None
    for found in errors:
        if suspect is None and limit < found.error < math.inf:
            suspect = found
        if _LAYER.search(found.name) and suspect:
            if found.error > limit:
                break
            if "rotary" not in suspect.name:  # Its table goes past the hidden states.
                suspect = None
    return suspect


def layer_errors(errors: Sequence[ModuleError]) -> dict[str, float]:
    """The worst error of each layer's output."""
    worst: dict[str, float] = {}
    for found in errors:
        if found.end == "output" and _LAYER.search(found.name) and found.error < math.inf:
            worst[found.name] = max(worst.get(found.name, 0.0), found.error)
    return worst
