"""Finds a model that is asked for its attention weights, in a project that never asks for eager attention."""

import ast

from .. import facts
from ..queries import Code, is_constant, keyword_of
from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES, HISTORY
from ..values import Const


def _uses_the_weights(code: Code) -> bool:
    uses = [item.value for item in code.of(ast.Subscript)] + [loop.iter for loop in code.loops]
    uses += [given for call in code.calls("append") for given in call.args]
    returned = (node.value for node in code.of(ast.Return) if node.value)
    uses += [value.elts[0] if isinstance(value, ast.Tuple) and value.elts else value for value in returned]
    return any(isinstance(use, ast.Attribute) and use.attr == "attentions" for use in uses)


def _may_use_sdpa(scope: Scope) -> bool:
    """Asking for the weights while loading selects eager attention, and some models have nothing else."""
    if any(
        is_constant(keyword_of(call, "output_attentions"), True) for call in scope.file.code.calls("from_pretrained")
    ):
        return False
    names = (HISTORY.names(f"models.{family}.modeling_{family}") for family in scope.file.families)
    return not scope.file.families or any(name.endswith("._supports_sdpa") for found in names for name in found)


def check(scope: Scope, site: Site) -> None:
    asked = site.keywords.get("output_attentions", Const(False))
    is_asked = asked == Const(True) or (asked is None and _uses_the_weights(scope.code))
    if is_asked and _may_use_sdpa(scope):
        change, condition = CHANGES["sdpa-attentions"], "if the model uses sdpa, as most do by default"
        scope.report_change(site.node, "output_attentions", change, unless=facts.ASKS_FOR_EAGER, condition=condition)
