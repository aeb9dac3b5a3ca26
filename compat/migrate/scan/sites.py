"""A call, with what is known of its arguments."""

import ast
from dataclasses import dataclass

from ..history.signatures import Call
from .values import Value


@dataclass(frozen=True)
class Site:
    node: ast.Call
    arguments: list[Value]
    keywords: dict[str, Value]
    is_ported: bool = False  # It goes through `called_as`.

    @property
    def shape(self) -> Call:
        return Call.of(self.node)

    @property
    def first(self) -> Value:
        return next(iter([*self.arguments, *self.keywords.values()]), None)

    def expression(self, name: str) -> ast.expr | None:
        """What is written for a keyword."""
        return next((keyword.value for keyword in self.node.keywords if keyword.arg == name), None)

    def without_self(self) -> "Site":
        node = ast.copy_location(ast.Call(self.node.func, self.node.args[1:], self.node.keywords), self.node)
        return Site(node, self.arguments[1:], self.keywords, self.is_ported)

    def with_keywords(self, names: tuple[str, ...]) -> "Site":
        """Add those that a dictionary after `**` is known to have."""
        added = [ast.keyword(name, ast.Constant(None)) for name in names if name not in self.keywords]
        node = ast.copy_location(ast.Call(self.node.func, self.node.args, [*self.node.keywords, *added]), self.node)
        return Site(node, self.arguments, dict.fromkeys(names) | self.keywords, self.is_ported)
