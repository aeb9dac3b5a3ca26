"""Finds a `crop` that is given the length to keep."""

import ast

from ...changes.entries import Change
from ..queries import Code
from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES
from ..values import Const


def change_in(scope: Scope, site: Site) -> Change | None:
    given = [*site.node.args, *(keyword.value for keyword in site.node.keywords)]
    if any(isinstance(value, ast.UnaryOp) for value in given):
        return None
    if site.first == Const(0):
        return CHANGES["crop-zero"]
    if isinstance(site.first, Const) or _looks_like_a_length(site.node):
        return CHANGES["crop-length"]
    if not scope.keep:  # `--fix` keeps its old meaning.
        scope.unresolved_use(site.node, "`crop` keeps every token for 0 from 5.14, and refuses a length from 5.20")
    return None


def _looks_like_a_length(node: ast.Call) -> bool:
    given = Code(*node.args, *node.keywords)
    return given.has_name(r"(?i)len|size|shape|keep|prefix|pos|max|shared|common") and not given.has_name("remove")
