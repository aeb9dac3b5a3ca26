"""Binds the names that an import statement brings."""

import ast

from . import facts
from .attributes import read_from_module
from .helpers import import_stock, is_stock
from .porting.imports import port_star_import
from .scope import Scope
from .values import Foreign, OwnModule, OwnName, StockModule, Value


def _module(scope: Scope, node: ast.stmt, dotted: str, level: int = 0) -> Value:
    if not level and is_stock(dotted):
        scope.learn(facts.USES_TRANSFORMERS)
        return import_stock(scope, node, dotted)
    path = scope.file.project.find(scope.file.source.path, dotted, level)
    return OwnModule(path) if path else None if level else Foreign(dotted)


def walk_import(scope: Scope, node: ast.Import) -> None:
    for alias in node.names:
        top, whole = alias.name.partition(".")[0], _module(scope, node, alias.name)
        scope.names[alias.asname or top] = whole if alias.asname else _module(scope, node, top)


def walk_import_from(scope: Scope, node: ast.ImportFrom) -> None:
    module = _module(scope, node, node.module or "", node.level)
    for alias in node.names:
        value: Value = None
        if isinstance(module, OwnModule):
            scope.learn(facts.ImportedFrom(module.path, alias.name))
        if alias.name == "*":
            if isinstance(module, StockModule):
                port_star_import(scope, node, module)
            scope.file.stars += [module] if isinstance(module, (StockModule, OwnModule)) else []
            continue
        if isinstance(module, StockModule):
            value = read_from_module(scope, alias, module, alias.name, "ImportError")
        elif isinstance(module, OwnModule):
            value = OwnName(module.path, alias.name)
        elif isinstance(module, Foreign):
            value = Foreign(f"{module.name}.{alias.name}")
        scope.names[alias.asname or alias.name] = value
