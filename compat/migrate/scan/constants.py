"""Computes with constants, release by release, so that any way of comparing versions comes out as it would when run."""

import ast
import itertools
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from .attributes import transformers_version
from .values import Const, Foreign, Split, Value, cases, split, text_of

COMPARISONS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, among: item in among, ast.NotIn: lambda item, among: item not in among,
}  # fmt: skip
_SIGNS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_parse = lru_cache(maxsize=1024)(Version)
_FUNCTIONS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("parse", "Version", "LooseVersion", "StrictVersion", "parse_version"), _parse),
    "SpecifierSet": SpecifierSet,
    "int": int,
    "float": float,
    "str": str,
    "tuple": tuple,
    "list": tuple,
    "bool": bool,
}
_METHODS = ("startswith", "endswith", "split", "rsplit", "partition", "strip", "contains", "isdigit")
_ATTRIBUTES = ("major", "minor", "micro", "release", "base_version", "public")
_ASKS_METADATA = ("metadata.version", "importlib_metadata.version", "get_distribution", "get_package_version")
_VERSION = transformers_version()


def is_concrete(value: Value) -> bool:
    return isinstance(value, Const) or (isinstance(value, Split) and all(isinstance(c, Const) for _, c in value.cases))


def compute(function: Callable[..., object], values: Sequence[Value], reach: int) -> Value:
    if not all(map(is_concrete, values)):
        return None
    results: list[tuple[int, Value]] = []
    combinations: list[tuple[int, tuple[Any, ...]]] = [(reach, ())]
    for value in values:
        combinations = [
            (mask, (*known, case.value))
            for outer, known in combinations
            for mask, case in cases(value, outer)
            if isinstance(case, Const)
        ]
    for mask, arguments in combinations:
        try:
            result = function(*arguments)
            results.append((mask, Const(tuple(result) if isinstance(result, list) else result)))
        except Exception:
            return None
    return split(*results)


def attribute(receiver: Value, name: str, reach: int) -> Value:
    if name == "version":  # Of a distribution.
        return receiver
    return compute(operator.attrgetter(name), [receiver], reach) if name in _ATTRIBUTES else None


def method(receiver: Value, name: str, arguments: Sequence[Value], reach: int) -> Value:
    if name not in _METHODS:
        return None
    return compute(lambda owner, *rest: getattr(owner, name)(*rest), [receiver, *arguments], reach)


def function(name: str, arguments: Sequence[Value], reach: int) -> Value:
    """`name` is that of another library's function, or of a helper whose name says what it does."""
    short, texts = name.rpartition(".")[2], [text_of(argument) for argument in arguments]
    if texts == ["transformers"] and name.endswith(_ASKS_METADATA):
        return _VERSION
    if short == "map" and len(arguments) == 2 and arguments[0] == Foreign("int"):
        return compute(lambda parts: tuple(map(int, parts)), arguments[1:], reach)
    if "transformers" in short.lower() and len(texts) in (1, 2) and all(texts):
        return _helper(short.lower(), [str(text) for text in texts], reach)
    return compute(_FUNCTIONS[short], arguments, reach) if short in _FUNCTIONS and len(arguments) == 1 else None


def _helper(name: str, texts: list[str], reach: int) -> Value:
    """As in `is_transformers_version(">=", "4.54")` or `is_transformers_greater_or_equal("4.54")`."""
    words = {">=": ("greater_or_equal", "at_least", "_ge"), "<": ("less_than", "_lt", "older")}
    sign = next(
        itertools.chain((t for t in texts if t in _SIGNS), (s for s in words if any(w in name for w in words[s]))), None
    )
    bound = next((text for text in texts if text not in _SIGNS), "")
    return compute(lambda text: _SIGNS[sign](_parse(text), _parse(bound)), [_VERSION], reach) if sign else None
