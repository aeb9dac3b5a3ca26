"""Notes what works on the newest release, which says that a later one will remove it."""

from .scope import Node, Scope
from .stock import ALL, HISTORY

NEWEST = ALL & ~(ALL >> 1)


def check(scope: Scope, node: Node, symbol: str) -> None:
    if scope.reach & NEWEST and HISTORY.deprecation(symbol):
        scope.file.deprecated.setdefault(symbol, set()).add(node.lineno)
