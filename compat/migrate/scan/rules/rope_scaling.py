"""Finds code that takes any `rope_scaling` for a scaled RoPE. It was None for a plain one, and now it never is."""

import ast

from .. import facts
from ..queries import Code, chain_of, is_constant, last_name, path_of
from ..scope import Scope
from ..stock import ALL, CHANGES
from .config_attributes import may_be_stock


def _knows_the_plain_kind(code: Code) -> bool:
    asserted = {id(getattr(node.test, "values", [node.test])[0]) for node in code.of(ast.Assert)}
    tests = (node for node in code.of(ast.Compare) if isinstance(node.ops[0], ast.In) and id(node) not in asserted)
    gets = (call for call in code.calls("get") if call.args and chain_of(call.func).endswith("rope_scaling.get"))
    return (
        code.mentions("rope_parameters")
        or "rope_type" in code.keys
        or any(is_constant(test.left, "type", "factor") for test in tests)
        or any(is_constant(call.args[0], "type") for call in gets)
    )


def _taken_from(code: Code) -> str | None:
    """Name the configuration in `rope_scaling = config.rope_scaling`."""
    for value in (value for target, value in code.assignments if last_name(target).endswith("rope_scaling")):
        match value:
            case ast.Attribute(holder, "rope_scaling") | ast.Call(
                ast.Name("getattr"), [holder, ast.Constant("rope_scaling"), *_]
            ):
                return path_of(holder)
    return None


def check(scope: Scope, node: ast.Subscript, key: str | None) -> None:
    if key not in ("type", "factor") or not (path := path_of(node.value) or "").endswith("rope_scaling"):
        return
    taken = _taken_from(scope.code)
    holder = taken if taken and path in ("rope_scaling", "self.rope_scaling") else path.rpartition(".")[0]
    # The factor is read first only where the kind is not asked for.
    is_first = key == "type" or (
        "type" not in scope.code.keys and scope.code.tests_for_none("rope_scaling", [ast.IsNot])
    )
    is_copied = holder in ("config", "self.config") and key == "type" and scope.knows(facts.USES_TRANSFORMERS)
    if is_first and (is_copied or may_be_stock(scope, holder)) and not _knows_the_plain_kind(scope.file.code):
        change = CHANGES["rope-scaling"]
        scope.report(node, f"rope_scaling[{key!r}]", crashes=ALL & ~change.works, error="KeyError", change=change)
