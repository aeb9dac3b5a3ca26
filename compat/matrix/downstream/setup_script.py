"""Reads a setup.py without running it."""

import ast
import warnings
from collections.abc import Iterator

_ARGUMENTS = ("install_requires", "extras_require", "python_requires")


def required_strings(source: str) -> list[str]:
    """List the strings that may reach `install_requires`. Raises ValueError.

    The word "transformers" is often among the keywords too, and a range in the extras is not the project's.
    """
    return _strings_reaching("install_requires", source)


def python_requirement(source: str) -> str:
    return next((text for text in _strings_reaching("python_requires", source) if text.startswith(tuple("<>=!~"))), "")


def extra_names(source: str) -> list[str]:
    nodes = list(_reaching("extras_require", source))
    keys = [key for node in nodes if isinstance(node, ast.Dict) for key in node.keys]
    names = [node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg]
    # As in `extras["test"] = [...]`.
    tables = {node.id for node in nodes if isinstance(node, ast.Name)}
    keys += [node.slice for node in _parse(source) if isinstance(node, ast.Subscript) and _target(node.value) in tables]
    return [*names, *(key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str))]


def _parse(source: str) -> list[ast.AST]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(ast.walk(ast.parse(source)))
    except (SyntaxError, RecursionError) as error:
        raise ValueError(error) from error


def _strings_reaching(keyword: str, source: str) -> list[str]:
    nodes = _reaching(keyword, source)
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _reaching(keyword: str, source: str) -> Iterator[ast.AST]:
    """Walk all that the value of one of `setup`'s arguments may be made of."""
    sources: dict[str, list[ast.AST]] = {}
    for node in _parse(source):
        for name, value in _bindings(node):
            sources.setdefault(name, []).append(value)
    pending = sources.pop(keyword, [])
    while pending:
        for node in ast.walk(pending.pop(0)):
            if isinstance(node, ast.Name):
                pending += sources.pop(node.id, [])
            yield node


def _bindings(node: ast.AST) -> list[tuple[str, ast.AST]]:
    """List the names that a node gives a value to, or adds to."""
    match node:
        case ast.keyword(arg=str() as name) if name in _ARGUMENTS:
            return [(name, node.value)]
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
    return str(node.value) if isinstance(node, ast.Constant) and node.value in _ARGUMENTS else ""
