"""Finds a buffer that `from_pretrained` leaves uninitialised."""

import re

from .. import stock
from ..scope import ClassDefinition, Scope
from ..sources import written
from ..stock import CHANGES
from .parts import method, unsaved_buffers


def check(scope: Scope, found: ClassDefinition) -> None:
    # transformers computes the frequencies again for a rotary module of the new form.
    if "compute_default_rope_parameters" in stock.own_methods(found.value):
        return
    if not (buffers := list(unsaved_buffers(found))):
        return
    initialisers = written(list(filter(None, (method(other, "_init_weights") for other in scope.file.classes))))
    called = (method(found, name) for name in re.findall(r"\.(\w+)\(", initialisers))
    initialisers += written(list(filter(None, called))).replace("register_buffer('", ".")
    for node, name in buffers:
        # GPT-2 calls its causal mask `bias`, and zeroing a linear layer's does nothing for that.
        if not re.search(rf"\.{re.escape(name)}\b(?! is not None|\.data\.zero_)", initialisers):
            scope.report_change(node, f"{found.value.name}.{name}", CHANGES["unsaved-buffers"])
