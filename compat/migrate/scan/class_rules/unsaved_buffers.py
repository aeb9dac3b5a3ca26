"""Finds a buffer that `from_pretrained` leaves uninitialised."""

import ast

from .. import stock
from ..queries import Code, is_constant, last_name, string_of
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES
from .parts import method, unsaved_buffers


def _initialised_in(code: Code) -> set[str]:
    """GPT-2 calls its causal mask `bias`, and testing or zeroing a linear layer's does nothing for that."""
    others = {id(left) for left, right in code.comparisons(ast.IsNot) if is_constant(right, None)}
    for call in code.calls("zero_"):
        match call.func:
            case ast.Attribute(ast.Attribute(buffer, "data")):
                others.add(id(buffer))
    registered = {string_of(call.args[0]) for call in code.calls("register_buffer") if call.args}
    return registered | {node.attr for node in code.of(ast.Attribute) if id(node) not in others}


def check(scope: Scope, found: ClassDefinition) -> None:
    # transformers computes the frequencies again for a rotary module of the new form.
    if "compute_default_rope_parameters" in stock.own_methods(found.value):
        return
    if not (buffers := list(unsaved_buffers(found))):
        return
    initialisers = list(filter(None, (method(other, "_init_weights") for other in scope.file.classes)))
    called = (method(found, last_name(call.func)) for call in Code(*initialisers).of(ast.Call))
    initialised = _initialised_in(Code(*initialisers, *filter(None, called)))
    for node, name in buffers:
        if name not in initialised:
            scope.report_change(node, f"{found.value.name}.{name}", CHANGES["unsaved-buffers"])
