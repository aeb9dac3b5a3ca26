"""Edits for names that a module of transformers no longer gives."""

import ast
import builtins
import re

from ...history.timeline import after_first
from .. import facts, stock
from ..edits import PORT, Edit, Reimport, Rewrite, start_of
from ..scope import Node, Scope
from ..stock import ALL, CHANGES, HISTORY
from ..values import StockModule
from .attention import stand_in_edit, stand_in_for
from .common import keeps, port

# Model files imported these, and a star import passed them on.
_OF_OTHER_PACKAGES = {
    **{name: f"import {name}" for name in ("math", "torch", "warnings", "inspect")},
    **{
        name: f"from typing import {name}" for name in ("Any", "Callable", "Dict", "List", "Optional", "Tuple", "Union")
    },
    **{name: f"from torch.nn import {name}" for name in ("BCEWithLogitsLoss", "CrossEntropyLoss", "MSELoss")},
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
}
_ASKS_FOR_A_PACKAGE = re.compile(r"is_(?!tf|flax)([a-z0-9]+)_available")


def name_edit(scope: Scope, node: Node, module: str, name: str) -> Edit | None:
    if isinstance(node, ast.Attribute):
        return stand_in_edit(scope, node, module)
    statement = scope.statement
    if not isinstance(node, ast.alias) or not isinstance(statement, ast.ImportFrom):
        return None
    bound = node.asname or name
    statements = _statements_for(scope, module, name, bound)
    if statements is None and not _is_unused(scope, bound):
        return None
    kind = Rewrite.BACKEND if stand_in_for(module, name) else Rewrite.IMPORT
    return Reimport(kind, start_of(statement), bound, statements or (), statement)


def _statements_for(scope: Scope, module: str, name: str, bound: str) -> tuple[str, ...] | None:
    """Give statements that bind the name on the kept release and on every later one."""
    needed = ALL & after_first(scope.keep or HISTORY.exists(module, name))
    alias = "" if bound == name else f" as {bound}"
    if found := stand_in_for(module, name):
        (plain, adapter, *more), statement = found, scope.statement
        is_imported = any(other.name == plain and not other.asname for other in getattr(statement, "names", ()))
        # The file may give the plain name to something of its own.
        own = plain if is_imported or plain not in scope.file.code.bound_names else f"_{plain}"
        imports = (
            ()
            if is_imported
            else (f"from {stock.dotted(module)} import {plain}{'' if own == plain else f' as {own}'}",)
        )
        arguments = ", ".join([own, *(f'"{text}"' for text in more)])
        return *imports, f"{bound} = {PORT}.{adapter}({arguments})"
    homes = [form.module for form in (*HISTORY.definitions(module, name), *HISTORY.homes(name)) if form.kind != "value"]
    for home in dict.fromkeys([module, *homes] if name not in _OF_OTHER_PACKAGES else ()):
        if not needed & ~HISTORY.exists(home, name):
            return (f"from {stock.dotted(home)} import {name}{alias}",)
    if package := _ASKS_FOR_A_PACKAGE.fullmatch(name):
        return "import importlib.util", f'{bound} = lambda: importlib.util.find_spec("{package[1]}") is not None'
    return (_OF_OTHER_PACKAGES[name],) if name in _OF_OTHER_PACKAGES and not alias else None


def _is_unused(scope: Scope, name: str) -> bool:
    """An import under `try` may be there only to see whether it works."""
    path, code = scope.file.source.path, scope.file.code
    is_passed_on = any(scope.knows(facts.ImportedFrom(path, wanted)) for wanted in (name, "*"))
    is_used = (
        name in code.read_names or name in code.strings or path.stem == "__init__" or bool(scope.file.source.cells)
    )
    return not (is_used or is_passed_on or scope.handlers)


def port_star_import(scope: Scope, statement: ast.ImportFrom, module: StockModule) -> None:
    """Once a module has `__all__`, a star import brings only its public classes."""
    narrowed, code = HISTORY.exists(module.name, "__all__"), scope.file.code
    if not narrowed or not keeps(scope, ~narrowed):
        return
    for name in sorted(code.read_names - code.bound_names - set(dir(builtins))):
        if name.startswith("_") or not HISTORY.exists(module.name, name) & scope.keep:
            continue
        if statements := _statements_for(scope, module.name, name, name):
            port(scope, statement, Reimport(Rewrite.IMPORT, start_of(statement), "", statements, statement), ALL)
        else:
            scope.report(
                statement, stock.dotted(module.name, name), crashes=narrowed, change=CHANGES["removed-imports"]
            )
