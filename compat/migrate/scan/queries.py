"""Questions about a piece of code, answered from its syntax tree. Comments and messages never change an answer."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)

_TELLS = re.compile(r"print|echo|write|log|debug|info|warn\w*|error|exception|critical|print_\w+")
_TAKE_KEYS = {
    *("get", "pop", "setdefault", "getattr", "hasattr", "setattr", "delattr"),
    *("startswith", "endswith", "register_buffer", "deprecate_kwarg"),
}
_NAMES_A_BACKEND = re.compile(r"(?i)attn|attention|impl|backend")
_CONTAINERS = ast.Tuple, ast.List, ast.Set


def path_of(node: ast.AST | None) -> str | None:
    """Write a name, or a chain of attributes and quoted keys on one."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
        inner = path_of(node.value)
        return inner and f"{inner}.[{node.slice.value}]"
    if isinstance(node, ast.Attribute):
        inner = path_of(node.value)
        return inner and f"{inner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def chain_of(node: ast.AST) -> str:
    """Join the names along an expression such as `self.models[0].get().config`, without its indices and arguments."""
    names = []
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        names += [node.attr] if isinstance(node, ast.Attribute) else []
        node = node.func if isinstance(node, ast.Call) else node.value
    return ".".join(reversed([*names, node.id] if isinstance(node, ast.Name) else names))


def last_name(node: ast.AST | None) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def is_call_of(node: ast.AST | None, *names: str) -> bool:
    return isinstance(node, ast.Call) and last_name(node.func) in names


def is_constant(node: ast.AST | None, *values: object) -> bool:
    return isinstance(node, ast.Constant) and any(type(node.value) is type(v) and node.value == v for v in values)


def string_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def keyword_of(call: ast.Call, name: str | None) -> ast.expr | None:
    """With None for a name, give what follows `**`."""
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def is_message(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and bool(_TELLS.fullmatch(last_name(node.func)))


class Code:
    """An index of some statements or expressions."""

    def __init__(self, *roots: ast.AST) -> None:
        self._nodes: dict[type, list[Any]] = defaultdict(list)
        pending: list[Any] = list(roots)
        for node in pending:  # This is the scan's hottest loop, and ast.walk is slower.
            kind = type(node)
            if kind is list:
                pending += node
            elif hasattr(kind, "_fields"):
                self._nodes[kind].append(node)
                if kind is not ast.Name and kind is not ast.Constant:
                    pending += [getattr(node, field, None) for field in kind._fields]

    def of(self, kind: type[_Node]) -> list[_Node]:
        return self._nodes.get(kind, [])

    @cached_property
    def attributes(self) -> set[str]:
        return {node.attr for node in self.of(ast.Attribute)}

    @cached_property
    def read_names(self) -> set[str]:
        return {node.id for node in self.of(ast.Name) if type(node.ctx) is ast.Load}

    @cached_property
    def bound_names(self) -> set[str]:
        """Whatever is given a value anywhere in the code."""
        defining = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
        return {
            *(node.id for node in self.of(ast.Name) if type(node.ctx) is not ast.Load),
            *(node.arg for node in self.of(ast.arg)),
            *(node.asname or node.name.partition(".")[0] for node in self.of(ast.alias)),
            *(node.name for kind in defining for node in self._nodes.get(kind, ()) if node.name),
        }

    @cached_property
    def names(self) -> set[str]:
        """Every identifier."""
        imported = (part for node in self.of(ast.alias) for part in node.name.split("."))
        keywords = (node.arg for node in self.of(ast.keyword) if node.arg)
        return {*self.attributes, *self.read_names, *self.bound_names, *imported, *keywords}

    @cached_property
    def keys(self) -> set[str]:
        """The strings by which something is looked up, or with which something is compared."""
        places: list[Any] = [node.slice for node in self.of(ast.Subscript)]
        places += [side for node in self.of(ast.Compare) for side in (node.left, *node.comparators)]
        places += [key for node in self.of(ast.Dict) for key in node.keys]
        places += [node.value for node in self.of(ast.MatchValue)]
        places += [loop.iter for loop in self.loops]
        for call in self.calls(*_TAKE_KEYS):
            places += call.args[: 2 if last_name(call.func).endswith("attr") else 1]
            places += [keyword_of(call, "new_name")]
        places += [
            value
            for target, value in self.assignments
            if isinstance(value, _CONTAINERS) and last_name(target) in self.read_names
        ]
        items = (item for place in places for item in (place.elts if isinstance(place, _CONTAINERS) else [place]))
        return set(filter(None, map(string_of, items)))

    @cached_property
    def shown(self) -> "Code":
        """What is only printed, logged or raised."""
        return Code(
            *(call for call in self.of(ast.Call) if is_message(call)),
            *self.of(ast.Raise),
            *self.of(ast.JoinedStr),
            *(node.msg for node in self.of(ast.Assert) if node.msg),
            *(node.value for node in self.of(ast.keyword) if node.arg in ("help", "desc", "description")),
        )

    @cached_property
    def strings(self) -> set[str]:
        """The strings that the code does anything with, other than showing them."""
        unused = {*map(id, self.shown.of(ast.Constant)), *(id(node.value) for node in self.of(ast.Expr))}
        for target, value in self.assignments:
            name = target.id if isinstance(target, ast.Name) else ""
            if name and name not in self.read_names and not _NAMES_A_BACKEND.search(name):
                unused.add(id(value))
        return self.keys | {
            text for node in self.of(ast.Constant) if id(node) not in unused and (text := string_of(node))
        }

    def mentions(self, *words: str) -> bool:
        """Tell whether any of these is an identifier or a key."""
        return any(word in self.names or word in self.keys for word in words)

    def has_name(self, pattern: str) -> bool:
        return any(map(re.compile(pattern).search, self.names))

    @cached_property
    def paths(self) -> set[str]:
        return set(map(chain_of, self.of(ast.Attribute)))

    def has_path(self, *endings: str) -> bool:
        dotted = tuple(f".{ending}" for ending in endings)
        return any(f".{path}".endswith(dotted) for path in self.paths)

    @cached_property
    def _calls(self) -> dict[str, list[ast.Call]]:
        found = defaultdict(list)
        for call in self.of(ast.Call):
            found[last_name(call.func)].append(call)
        return found

    def calls(self, *names: str) -> list[ast.Call]:
        """Find calls by the last name of what they call."""
        return [call for name in names for call in self._calls.get(name, ())]

    def calls_ending(self, ending: str) -> list[ast.Call]:
        return self.calls(*(name for name in self._calls if name.endswith(ending)))

    def methods_called_on(self, path: str) -> list[str]:
        functions = (call.func for call in self.of(ast.Call) if isinstance(call.func, ast.Attribute))
        return list(dict.fromkeys(function.attr for function in functions if path_of(function.value) == path))

    @property
    def loops(self) -> list[ast.For | ast.comprehension]:
        return [*self.of(ast.For), *self.of(ast.comprehension)]

    @cached_property
    def assignments(self) -> list[tuple[ast.expr, ast.expr]]:
        """Each target with its value."""
        annotated = [(node.target, node.value) for node in self.of(ast.AnnAssign) if node.value]
        return [(target, node.value) for node in self.of(ast.Assign) for target in node.targets] + annotated

    def values_of(self, path: str) -> list[ast.expr]:
        """List what a variable or an attribute is assigned."""
        return [value for target, value in self.assignments if path_of(target) == path]

    def unpacks_result_of(self, name: str) -> bool:
        return any(isinstance(target, ast.Tuple) and is_call_of(value, name) for target, value in self.assignments)

    def comparisons(self, *signs: type) -> Iterator[tuple[ast.expr, ast.expr]]:
        return ((node.left, node.comparators[0]) for node in self.of(ast.Compare) if isinstance(node.ops[0], signs))

    def tests_for_none(self, name: str, signs: Iterable[type] = (ast.Is, ast.IsNot)) -> bool:
        return any(name in Code(left).words and is_constant(right, None) for left, right in self.comparisons(*signs))

    @property
    def words(self) -> set[str]:
        return self.names | self.keys
