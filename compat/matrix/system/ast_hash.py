"""Names a source file by what it does, so that comments, docstrings and layout do not count."""

import ast
import itertools
from functools import cache

from .files import digest


@cache
def ast_hash(name: str, text: str) -> str:
    """The same on Python 3.10 to 3.13."""
    if name.endswith((".ini", ".toml")) and '"""' not in text and "'''" not in text:
        return digest([line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")])
    if not name.endswith(".py"):
        return digest(text)
    try:
        return digest(_outline(ast.parse(text.encode())))  # As bytes, so that a declared encoding counts.
    except (SyntaxError, ValueError):
        return digest(text)  # The tests will say what is wrong with it.


def _outline(node: object) -> object:
    """ast.dump would not do: each Python adds fields, and cuts the text of an f-string in other places."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not (isinstance(item, ast.Expr) and _is_text(item.value))]
    if not isinstance(node, ast.AST):
        return ascii(node)
    if isinstance(node, ast.JoinedStr):
        return ["f-string", *_pieces(node)]
    outline: list[object] = [type(node).__name__]
    for name, value in ast.iter_fields(node):
        if value is not None and value != []:
            outline += [name, _outline(value)]
    return outline


def _pieces(node: ast.JoinedStr) -> list[object]:
    pieces: list[object] = []
    for is_text, group in itertools.groupby(node.values, _is_text):
        if is_text:
            pieces.append("".join(map(ast.literal_eval, group)))
        else:
            pieces += map(_outline, group)
    return [piece for piece in pieces if piece]


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
