"""What every kind of edit needs: the release to keep, and whether the code has its adapter already."""

import ast
import re
from functools import cache

from ...history.timeline import after_last
from ..edits import PORT, Edit
from ..queries import keyword_of, path_of, string_of
from ..scope import Node, Scope
from ..stock import ALL, HISTORY
from ..values import Foreign


@cache
def before(major: int, minor: int) -> int:
    return HISTORY.timeline.where(lambda release: release.release[:2] < (major, minor))


def keeps(scope: Scope, releases: int) -> bool:
    """Tell whether `--fix` keeps one of these releases, on which this code runs."""
    return bool(scope.keep & scope.reach & releases)


def written_for(scope: Scope) -> str:
    kept = HISTORY.timeline.releases[scope.keep.bit_length() - 1]
    return f"{kept.major}.{kept.minor}" if scope.keep else ""


def port(scope: Scope, node: Node, edit: Edit | None, releases: int) -> bool:
    """Attach an edit that code for these releases needs whatever it does, since a difference may be silent."""
    if edit is None or not keeps(scope, releases):
        return False
    scope.report(node, edit.kind.title, silent=after_last(scope.keep), edit=edit)
    return True


def adapter_in(scope: Scope, node: ast.AST | None) -> str:
    """Name the function of `kvcompat.port` that an expression calls."""
    path = path_of(node.func) if isinstance(node, ast.Call) else None
    if not path:
        return ""
    first, dot, rest = path.partition(".")
    found = scope.lookup(first)
    whole = f"{found.name}{dot}{rest}" if isinstance(found, Foreign) else ""
    return whole.removeprefix(f"{PORT}.") if whole.startswith(f"{PORT}.") else ""


def release_given_to(adapter: ast.Call) -> int:
    """Give the releases of the minor that an adapter is told, or all if that is not written out."""
    given = keyword_of(adapter, "written_for") or next(iter(adapter.args[1:]), None)
    found = re.match(r"(\d+)\.(\d+)", string_of(given))
    return (found and before(int(found[1]), int(found[2]) + 1) & ~before(int(found[1]), int(found[2]))) or ALL


def holder_in(node: ast.AST) -> ast.expr | None:
    """Give `x` of `x.name`, or of `getattr(x, "name")` and its kin."""
    match node:
        case ast.Attribute(value) | ast.Call(ast.Name("getattr" | "hasattr" | "setattr"), [value, _, *_]):
            return None if isinstance(value, ast.Starred) else value
        case ast.Call(
            ast.Attribute(attr="object" | "setattr"), [value, ast.Constant(str()), *_]
        ):  # As in mock.patch.object.
            return value
    return None
