"""Finds a model that inherits a stock forward, and builds by hand what the stock constructor used to build."""

import ast

from ...history.api import union
from .. import stock
from ..queries import Code, is_call_of, last_name, path_of
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES, HISTORY
from ..values import Class
from .parts import method

# Others that a constructor has gained are copies of the configuration, which no forward reads.
_READ_BY_FORWARD = ("rotary_emb", "rotary_emb_local", "has_sliding_layers")


def check(scope: Scope, found: ClassDefinition) -> None:
    own, constructor = found.value, method(found, "__init__")
    base = next((base for base in stock.stock_bases(own) if stock.kind_of(base) == "body"), None)
    if base is None or constructor is None or "forward" in stock.own_methods(own):
        return
    code = Code(constructor)
    # Each is the class before `.__init__`, or the class after which `super` goes on.
    owners = [call.func.value for call in code.calls("__init__") if isinstance(call.func, ast.Attribute)]
    named = {last_name(owner) for owner in owners}
    supers = (owner for owner in owners if isinstance(owner, ast.Call) and is_call_of(owner, "super"))
    passed = {last_name(call.args[0]) if call.args else own.name for call in supers}
    if not any(name.endswith(("PreTrainedModel", "Module")) for name in named) and not any(
        name.endswith("Model") for name in passed
    ):
        return
    if (
        own.name in passed
        or base.name in named
        or any(path_of(call.args[0]) == "self" for call in code.calls("setattr") if call.args)
    ):
        return
    built = {name for kind in own.lineage if isinstance(kind, Class) for name in kind.attributes}
    needed = {
        name: union(HISTORY.member(base.module, base.name, name)) for name in _READ_BY_FORWARD if name not in built
    }
    for name, mask in needed.items():
        scope.report(
            constructor,
            f"{base.name}.{name}",
            crashes=mask,
            judged=stock.exists(base),
            change=CHANGES["skipped-constructor"],
        )
