"""What several of the rules ask of a class."""

import ast
from collections.abc import Iterator

from ..queries import Code, chain_of, is_constant
from ..scope import ClassDefinition


def minds_the_release(code: Code) -> bool:
    """These rules do not follow guards, so they keep quiet about a class that may have one."""
    return bool(code.of(ast.ExceptHandler)) or code.has_name(r"(?i)version|(\b|_)v[45]\b|transformers_?[45]")


def method(found: ClassDefinition, name: str) -> ast.FunctionDef | None:
    return next((node for node in found.node.body if isinstance(node, ast.FunctionDef) and node.name == name), None)


def unsaved_buffers(found: ClassDefinition) -> Iterator[tuple[ast.Call, str]]:
    """Only those of the constructor, and of the methods that it calls, are there before loading."""
    if (constructor := method(found, "__init__")) is None:
        return
    helpers = (method(found, name) for name in Code(constructor).methods_called_on("self"))
    for node in (node for part in (constructor, *filter(None, helpers)) for node in ast.walk(part)):
        match node:
            case ast.Call(ast.Attribute(attr="register_buffer"), [ast.Constant(str(name)), *rest], keywords):
                given = dict(zip(("tensor", "persistent"), rest, strict=False))
                given |= {keyword.arg or "": keyword.value for keyword in keywords}
                tensor = given.get("tensor")
                is_empty = tensor is not None and (
                    is_constant(tensor, None) or chain_of(tensor).startswith("torch.empty")
                )
                if is_constant(given.get("persistent"), False) and not is_empty:
                    yield node, name
