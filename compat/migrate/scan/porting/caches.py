"""Edits for code that uses a cache's old members."""

import ast
import re

from ...history.api import union
from .. import facts, stock
from ..edits import PORT, Edit, Rewrite, wrapped
from ..queries import is_call_of, last_name
from ..scope import Scope
from ..stock import CACHE, DYNAMIC, STATIC
from ..values import Class, Foreign, Instance, Value, lineage
from .common import before, holder_in, keeps, port, written_for

OLD_BASE = Foreign(f"{PORT}.cache")  # What that adapter makes of `Cache` or `DynamicCache`.
MEMBERS = {
    *("key_cache", "value_cache", "seen_tokens", "_seen_tokens", "to_legacy_cache", "crop", "reset", "batch_split"),
    *("get_max_length", "get_max_cache_shape", "get_usable_length"),
}
_OF_THE_CLASS = ("from_legacy_cache", "from_batch_splits")
_OF_MANY_THINGS = ("crop", "reset")
_MAY_BE_ONE = re.compile(r"(?i)(^|_)(past(_key_?values?|_kvs?)?|pkv|kv_?cache)$")
_UNTIL = {"__len__": (4, 55), "__getitem__": (5, 0), "__iter__": (5, 0), "reset": (4, 54), "crop": (5, 14)}


def _through_the_adapter(scope: Scope, node: ast.expr) -> Edit:
    has_windows = scope.keep & ~before(4, 55)
    return wrapped(Rewrite.CACHE, node, "cache", *([written_for(scope)] if has_windows else []))


def member_edit(scope: Scope, node: ast.AST, owner: Instance, name: str, *, is_class: bool) -> Edit | Rewrite | None:
    holder, base = holder_in(node), stock.stock_bases(owner.of)[0]
    if class_edit(owner.of) and (name in MEMBERS or name in _OF_THE_CLASS):
        return Rewrite.CACHE_CLASS
    if holder is None or owner.is_super or base not in (CACHE, DYNAMIC, STATIC):
        return None
    if is_class:
        return wrapped(Rewrite.CACHE, holder, "cache") if name in _OF_THE_CLASS and owner.of == DYNAMIC else None
    return _through_the_adapter(scope, holder) if name in MEMBERS else None


def port_use(scope: Scope, holder: ast.expr, value: Value, name: str) -> bool:
    """The adapter returns anything but a cache as it is, so it also goes around what only may be one."""
    if not scope.keep or not (name in MEMBERS or name in _UNTIL) or is_call_of(holder, "super"):
        return False
    if isinstance(value, Instance):
        is_one = stock.is_cache(value) and name not in stock.own_methods(value.of)
    else:
        is_telling = name in MEMBERS and name not in _OF_MANY_THINGS and last_name(holder) != "self"
        is_named = is_telling or bool(_MAY_BE_ONE.search(last_name(holder)))
        is_one = value is None and is_named and not scope.file.source.imports_another_engine
        is_one = is_one and scope.knows(facts.USES_TRANSFORMERS)
    if not is_one:
        return False
    releases = before(*_UNTIL[name]) if name in _UNTIL else union(stock.member(DYNAMIC, name)) & before(5, 0)
    if name.startswith("get_max"):  # From 4.54 they give -1 where there is no limit.
        releases &= before(4, 54)
    return port(scope, holder, _through_the_adapter(scope, holder), releases)


def class_edit(own: Value) -> Rewrite | None:
    classes = lineage(own) if isinstance(own, Class) else ()
    is_on_lists = any(isinstance(found, Class) and {CACHE, DYNAMIC} & set(found.bases) for found in classes)
    return Rewrite.CACHE_CLASS if is_on_lists else None


def port_call_of_a_base(scope: Scope, node: ast.Attribute, receiver: Value) -> None:
    """`DynamicCache.update(self, ...)` must reach the base that the class has now."""
    if scope.owner and OLD_BASE in scope.owner.bases:
        port_base(scope, node.value, receiver)


def port_base(scope: Scope, node: ast.expr, base: Value) -> bool:
    is_old = base in (CACHE, DYNAMIC) and keeps(scope, before(4, 54))
    return is_old and port(scope, node, wrapped(Rewrite.CACHE_CLASS, node, "cache"), before(4, 54))
