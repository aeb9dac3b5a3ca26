"""Judges indexing, unpacking and iterating: of caches, of a module's result, and of the keywords that it was given."""

import ast
import re

from ..history.keywords import CACHE_KEYWORDS
from ..history.timeline import after_last, any_of
from . import stock
from .attributes import use_passed
from .edits import Rewrite
from .porting import caches
from .queries import chain_of, is_constant
from .scope import Node, Scope
from .stock import ALL, CACHE, CHANGES
from .values import Const, Instance, Items, Keywords, Output, Passed, Plain, Stock, Sure, Value, Written, either

RENAMED_TO_CACHE = ALL & after_last(CHANGES["keyword-past-key-values"].works)
_TO_HELPERS = {
    "past_key_values": ALL & ~RENAMED_TO_CACHE,
    "cache": RENAMED_TO_CACHE,
    "cache_position": CHANGES["cache-position"].works,
}
ENTRIES = Items((Plain.LAYER_ENTRY,))
_MAY_BE_A_CACHE = re.compile(r"(^|_)(kv_cache|past_kvs?|pkv)$")
_WATCHED = (*CACHE_KEYWORDS, "cache_position", "position_embeddings")


def _is_like_a_tuple(scope: Scope, node: ast.expr, value: Value, method: str) -> bool:
    """Tell whether code takes a stock cache for the tuple that it once was."""
    if caches.port_use(scope, node, value, method):
        return False
    if isinstance(value, Instance) and stock.is_cache(value, Sure.LIKELY):
        return method not in stock.own_methods(value.of)
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    # In a model's own class, the singular is one layer's pair.
    is_named = name.endswith("past_key_values") or (name == "past_key_value" and not scope.owner)
    if method == "__iter__" and _MAY_BE_A_CACHE.search(name) and not scope.file.source.imports_another_engine:
        is_named = True
    if is_named and (value is None or stock.is_cache(value)):
        scope.unresolved_use(node, f"`{name}` is used as a tuple, which fails from 5.0 if it is a transformers cache")
    return False


def given(scope: Scope, keywords: Keywords, key: str) -> int | None:
    """Return the releases on which transformers passes a keyword, if that is known."""
    if keywords.is_ported:
        return ALL if key in _WATCHED else None
    if key not in _WATCHED or (keywords.is_guess and key in ("past_key_values", "cache")):
        return None
    if keywords.to is None and key in _TO_HELPERS:
        return _TO_HELPERS[key]
    return stock.passed_to(keywords.to or stock.part(scope.model, "attention"), key) or None


def _keyword_value(key: str, mask: int) -> Value:
    return Instance(CACHE, Sure.LIKELY) if key in CACHE_KEYWORDS else Passed(key, mask)


def _symbol(keywords: Keywords, key: str) -> str:
    return f"{keywords.to.name}.forward({key})" if keywords.to else f"kwargs({key})"


def get_keyword(scope: Scope, node: ast.expr, keywords: Keywords, key: str, *, is_fallback: bool) -> Value:
    """Judge `kwargs.get(key)`, which gives None where the keyword has another name."""
    mask = given(scope, keywords, key)
    if mask is None:
        return Instance(CACHE, Sure.LIKELY) if key == "past_key_values" else None
    if key in CACHE_KEYWORDS and not is_fallback and not _tries_a_newer_name(scope, key):
        others = [given(scope, keywords, other) or 0 for other in CACHE_KEYWORDS if other in scope.code.keys]
        scope.report(node, _symbol(keywords, key), silent=~mask & ~any_of(others), edit=scope.adapter)
    elif key == "cache_position" and keywords.is_hooks and "position_ids" not in scope.code.keys:
        scope.report(node, _symbol(keywords, key), silent=~mask, edit=scope.adapter)
    return _keyword_value(key, mask)


def _tries_a_newer_name(scope: Scope, key: str) -> bool:
    newer = CACHE_KEYWORDS[CACHE_KEYWORDS.index(key) + 1 :]
    return "find_cache" in scope.code.names or not scope.code.keys.isdisjoint(newer)


def read_item(scope: Scope, node: ast.Subscript, container: Value, index: Value) -> Value:
    key = index.value if isinstance(index, Const) else None
    is_slice = isinstance(node.slice, ast.Slice)
    match container:
        case Keywords() if isinstance(key, str) and (mask := given(scope, container, key)):
            if key not in scope.stored_keys:
                scope.report(node, _symbol(container, key), crashes=~mask, error="KeyError", edit=scope.adapter)
            return _keyword_value(key, ALL)
        case Passed():
            use_passed(scope, node, container, "TypeError")
        case Items():
            if container.is_record and not is_slice:
                is_inside = isinstance(key, int) and -len(container.items) <= key < len(container.items)
                return container.items[key] if is_inside and isinstance(key, int) else None
            return (Plain.SEQUENCE if container.is_record else container) if is_slice else container.items[0]
        case Output():
            _index_output(scope, node, container.of, key)
        case Plain.RESULT if key == 1:
            return Instance(CACHE, Sure.LIKELY)
        case Plain.PAIRS:
            return container if is_slice else Plain.SEQUENCE
        case _ if isinstance(key, str):
            return Instance(CACHE, Sure.LIKELY) if key == "past_key_values" and not _is_plain(container) else None
        case _ if not isinstance(node.slice, ast.Tuple) and _is_like_a_tuple(
            scope, node.value, container, "__getitem__"
        ):
            change = "layer-pair" if _takes_keys_or_values(scope, node, key) else "cache-subscript"
            scope.report_change(
                node,
                "Cache.__getitem__",
                CHANGES[change],
                "TypeError",
                container,
                edit=Rewrite.CACHE if change == "cache-subscript" else None,
            )
            return Plain.SEQUENCE
    return None


def _is_plain(container: Value) -> bool:
    return container is Plain.OTHER or isinstance(container, Written)


def _takes_keys_or_values(scope: Scope, node: ast.Subscript, index: object) -> bool:
    """In attention, `past_key_value[0]` is one layer's keys if it is used as a tensor."""
    if scope.attends_for is None or index not in (0, 1):
        return False
    holders = [found.value for found in scope.code.of(ast.Attribute) if found.attr in ("shape", "size")]
    joined = (call.args[0] for call in scope.code.calls("cat", "concat") if call.args)
    holders += [parts.elts[0] for parts in joined if isinstance(parts, (ast.List, ast.Tuple)) and parts.elts]
    items = (found for found in holders if isinstance(found, ast.Subscript) and is_constant(found.slice, index))
    return any(isinstance(item.value, type(node.value)) and chain_of(item) == chain_of(node) for item in items)


def _edit_of_a_result(scope: Scope) -> Rewrite:
    return Rewrite.HOOK if scope.adapter is Rewrite.HOOK else Rewrite.CALL


def _index_output(scope: Scope, node: Node, module: Stock, index: object) -> None:
    if stock.kind_of(module) == "layer":
        whole, change = stock.result_used_as(module, "whole"), CHANGES["layer-result"]
        scope.report(
            node,
            f"{module.name}.forward()",
            silent=whole,
            change=change,
            edit=_edit_of_a_result(scope),
            judged=stock.exists(module),
        )
    elif index == 2:
        _expect_values(scope, node, module, 3, "IndexError")


def _expect_values(scope: Scope, node: Node, module: Stock, count: int, error: str) -> None:
    others = stock.result_used_as(module, *{"2", "3"} - {str(count)})
    if stock.result_used_as(module, str(count)):
        change = CHANGES["attention-result"]
        scope.report(
            node,
            f"{module.name}.forward()",
            crashes=others,
            edit=_edit_of_a_result(scope),
            error=error,
            change=change,
            judged=stock.exists(module),
        )


def unpack(scope: Scope, target: ast.Tuple | ast.List, value: Value) -> list[Value]:
    count, is_open = len(target.elts), any(isinstance(item, ast.Starred) for item in target.elts)
    if isinstance(value, Items) and value.is_record and len(value.items) == count and not is_open:
        return list(value.items)
    if value is Plain.RESULT and count == 2 and not is_open:
        return [None, Instance(CACHE, Sure.LIKELY)]
    if value is Plain.LAYER_ENTRY and count == 2 and not is_open:
        scope.report_change(target, "Cache.__iter__", CHANGES["cache-iteration"], "ValueError", edit=Rewrite.CACHE)
    elif isinstance(value, Passed):
        use_passed(scope, target, value, "TypeError")
    elif isinstance(value, Output) and stock.kind_of(value.of) == "layer":
        _index_output(scope, target, value.of, 0)
    elif isinstance(value, Output) and not is_open:
        _expect_values(scope, target, value.of, count, "ValueError")
    return [None] * count


def element(scope: Scope, node: ast.expr, value: Value, *, uses_each: bool = False) -> Value:
    """Return what iterating gives. `uses_each` means that no item is checked for None."""
    if isinstance(value, Items):
        items = value.items
        return items[0] if len(items) == 1 else either(items[0], items[-1]) if items else None
    if value is Plain.LAYER_ENTRY and uses_each:
        scope.report_change(node, "Cache.__iter__", CHANGES["cache-iteration"], "AttributeError", edit=Rewrite.CACHE)
    if value is Plain.PAIRS:
        return Plain.SEQUENCE
    return Plain.LAYER_ENTRY if _is_like_a_tuple(scope, node, value, "__iter__") else None


def sequence_of(item: Value) -> Value:
    """What a comprehension makes."""
    is_pair = isinstance(item, Items) and item.is_record and len(item.items) == 2
    if is_pair or item in (Plain.SEQUENCE, Plain.LAYER_ENTRY):
        return Plain.PAIRS
    return Items((item,)) if isinstance(item, Instance) else Plain.SEQUENCE


def joined(left: Value, right: Value) -> Value:
    """Follow `pairs + ((keys, values),)`."""
    if Plain.PAIRS in (left, right) or (isinstance(right, Items) and sequence_of(right.items[0]) is Plain.PAIRS):
        return Plain.PAIRS
    return Plain.SEQUENCE if any(side is Plain.SEQUENCE or isinstance(side, Items) for side in (left, right)) else None
