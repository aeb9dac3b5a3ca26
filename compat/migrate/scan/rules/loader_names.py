"""Finds a lost class in a table of loaders' names, which code that loads models of several kinds often has."""

import ast

from ..attributes import read_attribute
from ..queries import path_of
from ..scope import Scope
from ..values import StockModule


def _looks_up_names(scope: Scope) -> bool:
    return any(
        len(call.args) == 2 and path_of(call.args[0]) == "transformers" for call in scope.file.code.calls("getattr")
    )


def check(scope: Scope, table: ast.Dict) -> None:
    for entry in table.values:
        name = entry.value if isinstance(entry, ast.Constant) and isinstance(entry.value, str) else ""
        if name.startswith("AutoModel") and _looks_up_names(scope):
            read_attribute(scope, entry, StockModule(""), name)
