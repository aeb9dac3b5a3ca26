"""What several of the rules ask of a class."""

import ast
import re
from collections.abc import Iterator

from .. import stock
from ..scope import ClassDefinition
from ..values import Class

_RUNS_LATER = re.compile("forward|update")


def is_model(own: Class) -> bool:
    return any(stock.derives(base, stock.PRETRAINED) for base in stock.stock_bases(own))


def method(found: ClassDefinition, name: str) -> ast.FunctionDef | None:
    return next((node for node in found.node.body if isinstance(node, ast.FunctionDef) and node.name == name), None)


def unsaved_buffers(found: ClassDefinition) -> Iterator[tuple[ast.Call, str]]:
    """Those that a forward pass makes come after loading."""
    early = (part for part in found.node.body if not _RUNS_LATER.search(getattr(part, "name", "")))
    for node in (node for part in early for node in ast.walk(part)):
        match node:
            case ast.Call(ast.Attribute(attr="register_buffer"), [ast.Constant(str(name)), value, *_], keywords):
                is_unsaved = any(ast.unparse(keyword) == "persistent=False" for keyword in keywords)
                if is_unsaved and ast.unparse(value) != "None":
                    yield node, name
