"""Signatures and calls, as the history writes them, and how one binds to the other."""

import ast
from dataclasses import dataclass
from functools import cache

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True)
class Call:
    """Written `2, mask, ** -> 3`: two positional arguments, a keyword, more keywords, and three values unpacked."""

    positional: int
    keywords: tuple[str, ...] = ()
    has_more_positional: bool = False
    has_more_keywords: bool = False
    result: str = ""  # A count, "tuple" if it is indexed, or "whole".

    @classmethod
    def of(cls, node: ast.Call, result: str = "") -> "Call":
        starred = [index for index, argument in enumerate(node.args) if isinstance(argument, ast.Starred)]
        keywords = tuple(keyword.arg for keyword in node.keywords if keyword.arg)
        return cls(
            min(starred, default=len(node.args)), keywords, bool(starred), len(keywords) < len(node.keywords), result
        )

    def __str__(self) -> str:
        parts = [str(self.positional), *sorted(self.keywords), *"*" * self.has_more_positional]
        return ", ".join(parts + ["**"] * self.has_more_keywords) + (f" -> {self.result}" if self.result else "")


@cache
def parse_call(text: str) -> Call:
    arguments, _, result = text.partition(" -> ")
    count, *rest = arguments.split(", ")
    return Call(int(count), tuple(name for name in rest if name[0] != "*"), "*" in rest, "**" in rest, result)


@dataclass(frozen=True)
class Signature:
    """Written `a, b=, *args, c=, **kwargs`, without `self` or the values of defaults."""

    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    required: frozenset[str] = frozenset()
    takes_more_positional: bool = False
    takes_more_keywords: bool = False

    @classmethod
    def of(cls, function: Function, *, is_method: bool, old_keywords: tuple[str, ...] = ()) -> "Signature":
        given = function.args
        positional = [argument.arg for argument in (*given.posonlyargs, *given.args)]
        required = set(positional[: len(positional) - len(given.defaults)])
        required |= {name.arg for name, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not value}
        if is_method and positional:
            required.discard(positional.pop(0))
        keywords = [*(name.arg for name in given.kwonlyargs), *(old for old in old_keywords if old not in positional)]
        return cls(tuple(positional), tuple(keywords), frozenset(required), bool(given.vararg), bool(given.kwarg))

    @property
    def names(self) -> tuple[str, ...]:
        return self.positional + self.keyword_only

    def __str__(self) -> str:
        def written(names: tuple[str, ...]) -> list[str]:
            return [name if name in self.required else f"{name}=" for name in names]

        star = ["*args"] if self.takes_more_positional else ["*"] if self.keyword_only else []
        parts = [*written(self.positional), *star, *written(self.keyword_only)]
        return ", ".join(parts + ["**kwargs"] * self.takes_more_keywords)

    def refuses(self, call: Call) -> list[tuple[str, str]]:
        """List what would raise a TypeError, each as the argument's name and "unknown", "missing" or "twice"."""
        filled = self.positional[: call.positional]
        problems = [(name, "twice") for name in call.keywords if name in filled]
        if not self.takes_more_keywords:
            problems += [(name, "unknown") for name in call.keywords if name not in self.names]
        if call.positional > len(self.positional) and not self.takes_more_positional:
            problems.append((f"argument {len(self.positional) + 1}", "unknown"))
        if not call.has_more_positional and not call.has_more_keywords:
            problems += [(name, "missing") for name in self.names if name in self.required - {*filled, *call.keywords}]
        return problems


@cache
def parse_signature(text: str) -> Signature:
    parts = text.split(", ") if text else []
    star = next((index for index, part in enumerate(parts) if part[0] == "*"), len(parts))
    positional, keyword_only = ([part for part in side if part[0] != "*"] for side in (parts[:star], parts[star:]))
    return Signature(
        tuple(part.rstrip("=") for part in positional),
        tuple(part.rstrip("=") for part in keyword_only),
        frozenset(part for part in (*positional, *keyword_only) if not part.endswith("=")),
        "*args" in parts,
        "**kwargs" in parts,
    )
