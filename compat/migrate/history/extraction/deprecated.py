"""Lists what a release says that a later one will remove."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

_WARNING = re.compile(r"`(?P<name>\w+)` is deprecated and will be removed in (?:Transformers )?v?(?P<when>\d+(\.\d+)?)")
_OF_THE_MODULE = re.compile(r"DEPRECATION_MESSAGE = \([^=]*?will be removed in (?:Transformers )?v(\d+\.\d+)")
_SUCCESSOR = re.compile(r"[Uu]se (?:the new API in )?`([\w.]+)`")


def deprecations(root: Path) -> dict[str, tuple[str, str]]:
    """Map each symbol, as the scan writes it, to the release of its removal and to its successor, if one is named."""
    found: dict[str, tuple[str, str]] = {}
    # Every model has the same keywords, so Llama stands for them.
    for pattern in ("*.py", "generation/*.py", "integrations/*.py", "utils/*.py", "models/llama/modeling_llama.py"):
        for path in sorted(root.glob(pattern)):
            source, module = path.read_text(encoding="utf-8"), ".".join(path.relative_to(root).with_suffix("").parts)
            if whole := _OF_THE_MODULE.search(source):
                found[f"transformers.{module}"] = whole[1], _successor(source[whole.end() :].partition(")\n")[0])
            for node in ast.parse(source).body:
                found |= _of_definition(node, f"transformers.{module}")
                for member in node.body if isinstance(node, ast.ClassDef) else ():
                    found |= _of_definition(member, getattr(node, "name", ""))
    return found


def _of_definition(node: ast.stmt, owner: str) -> Iterator[tuple[str, tuple[str, str]]]:
    if not isinstance(node, ast.FunctionDef):
        return
    for decorator in map(ast.unparse, node.decorator_list):
        if keyword := re.match(r"deprecate_kwarg\('(\w+)'.*?'v?(\d+\.\d+)", decorator):
            renamed = re.search(r"new_name='(\w+)'", decorator)
            yield f"{owner}.{node.name}({keyword[1]})", (keyword[2], renamed[1] if renamed else "")
    for text in (part.value for part in ast.walk(node) if isinstance(part, ast.Constant)):
        if isinstance(text, str) and (warning := _WARNING.match(text)) and warning["name"] == node.name:
            yield f"{owner}.{node.name}", (warning["when"], _successor(text))


def _successor(text: str) -> str:
    return found[1] if (found := _SUCCESSOR.search(text)) else ""
