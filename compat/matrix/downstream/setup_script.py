"""Reads a setup.py without running it."""

import ast
import warnings


def required_strings(source: str) -> list[str]:
    """List the strings that may reach `install_requires`. Raises ValueError.

    The word "transformers" is often among the keywords too, and a range in the extras is not the project's.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, RecursionError) as error:
        raise ValueError(error) from error
    sources: dict[str, list[ast.AST]] = {}
    for node in nodes:
        for name, value in _bindings(node):
            sources.setdefault(name, []).append(value)
    pending, strings = sources.pop("install_requires", []), []
    while pending:
        for node in ast.walk(pending.pop(0)):
            if isinstance(node, ast.Name):
                pending += sources.pop(node.id, [])
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.append(node.value)
    return strings


def _bindings(node: ast.AST) -> list[tuple[str, ast.AST]]:
    """List the names that a node gives a value to, or adds to."""
    match node:
        case ast.keyword(arg="install_requires"):
            return [("install_requires", node.value)]
        case ast.Dict():
            return [(name, value) for key, value in zip(node.keys, node.values, strict=True) if (name := _key(key))]
        case ast.Assign():
            return [(name, node.value) for target in node.targets if (name := _target(target))]
        case ast.AugAssign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return [(_target(node.target), value)]
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append" | "extend" | "insert")):
            return [(name, argument) for argument in node.args]
        case ast.FunctionDef():
            return [(node.name, node)]
    return []


def _target(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else _key(node.slice) if isinstance(node, ast.Subscript) else ""


def _key(node: ast.AST | None) -> str:
    return "install_requires" if isinstance(node, ast.Constant) and node.value == "install_requires" else ""
