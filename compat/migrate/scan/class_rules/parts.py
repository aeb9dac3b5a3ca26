"""What several of the rules ask of a class."""

import ast
import re
from collections.abc import Iterator

from ..scope import ClassDefinition
from ..sources import written

_STRING = re.compile(r"""(['"])(?:(?!\1)[^\n])*\1""")


def minds_the_release(code: str) -> bool:
    """These rules do not follow guards, so they keep quiet about a class that may have one."""
    return bool(re.search(r"(?i)version|\bexcept\b|(\b|_)v[45]\b|transformers_?[45]", _STRING.sub("", code)))


def method(found: ClassDefinition, name: str) -> ast.FunctionDef | None:
    return next((node for node in found.node.body if isinstance(node, ast.FunctionDef) and node.name == name), None)


def unsaved_buffers(found: ClassDefinition) -> Iterator[tuple[ast.Call, str]]:
    """Only those of the constructor, and of the methods that it calls, are there before loading."""
    if (constructor := method(found, "__init__")) is None:
        return
    helpers = (method(found, name) for name in dict.fromkeys(re.findall(r"self\.(\w+)\(", written([constructor]))))
    for node in (node for part in (constructor, *filter(None, helpers)) for node in ast.walk(part)):
        match node:
            case ast.Call(ast.Attribute(attr="register_buffer"), [ast.Constant(str(name)), *rest], keywords):
                given = dict(zip(("tensor", "persistent"), map(ast.unparse, rest), strict=False))
                given |= {keyword.arg or "": ast.unparse(keyword.value) for keyword in keywords}
                if given.get("persistent") == "False" and not re.match(r"None|torch\.empty", given.get("tensor", "")):
                    yield node, name
