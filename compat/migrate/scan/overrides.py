"""Judges a subclass, an override or a replaced method against the way each release calls it."""

import ast
import re

from ..history.api import union
from ..history.keywords import CACHE_KEYWORDS
from ..history.signatures import Signature
from ..history.timeline import after_last, any_of
from . import facts, stock
from .containers import RENAMED_TO_CACHE
from .porting.caches import class_edit
from .queries import chain_of, is_call_of, keyword_of, path_of
from .roles import Definition, is_called_by_transformers
from .rules import cache_position, empty_cache, generate_mask, generate_positions, reorder_cache
from .scope import Scope
from .stock import ALL, CHANGES, GENERATION, HISTORY, PREPARE, PRETRAINED
from .values import Class, Items, Method, Plain, Stock, Value, lineage

_GIVEN_THE_MASK = (PREPARE, "_update_model_kwargs_for_generation")
_DECODING_METHODS = ("sample", "greedy_search", "beam_search", "beam_sample")


def _generates(owner: Stock | Class) -> int:
    return any_of(stock.derives(base, GENERATION) for base in stock.stock_bases(owner))


def check_class(scope: Scope, node: ast.ClassDef, own: Class) -> None:
    bases, defined = stock.stock_bases(own), stock.own_methods(own)
    if not bases or stock.has_unknown_base(own):
        return
    base = bases[0]
    declared = {
        name.partition(".")[2]
        for found in HISTORY.lineage(base.module, base.name)
        for name in _abstract(found.module, found.name)
    }
    lacking = {
        name: union(form for form in stock.member(base, name) if form.kind == "abstract") for name in declared - defined
    }
    if ALL & stock.exists(base) & ~any_of(lacking.values()):  # Otherwise it is meant to be abstract.
        for name, mask in sorted(lacking.items()):
            scope.report(
                node,
                f"{base.name}.{name}",
                crashes=mask,
                judged=stock.exists(base),
                change=CHANGES["layer-methods"] if name == "get_max_length" else None,
            )
    if (
        PREPARE in own.methods
        and stock.derives(base, PRETRAINED)
        and ("generate" not in defined or "generation_config" in own.used_on_self - own.attributes)
        and "MaskedLM" not in own.name
    ):
        outer, scope.owner = scope.owner, own  # It is one finding with the uses inside the class.
        scope.report(
            node,
            "PreTrainedModel.generate",
            crashes=~_generates(own),
            judged=stock.exists(base),
            change=CHANGES["generation-mixin"],
        )
        scope.owner = outer


def _abstract(module: str, name: str) -> list[str]:
    names = HISTORY.modules[module] if module == "cache_utils" else {}
    return [
        key
        for key, forms in names.items()
        if key.startswith(f"{name}.") and any(form.startswith("abstract") for form in forms)
    ]


def check_function(scope: Scope, node: Definition, signature: Signature, role: Method) -> None:
    """Call this once the body has been walked, so that its returns are known."""
    base, name = stock.stock_bases(role.owner.of)[0], role.name
    kind = stock.kind_of(base)
    if scope.owner and kind != "cache" and base.module != "cache_utils":
        _check_still_called(scope, node, scope.owner, base)
    if not is_called_by_transformers(scope, role) or scope.ported:
        return
    if name == "_set_gradient_checkpointing" and "value" in signature.names:
        return  # transformers looks for that parameter, and then calls it in the old way.
    is_prepared_for = name == "forward" and PREPARE in stock.own_methods(role.owner.of)
    if (is_prepared_for or name in _GIVEN_THE_MASK) and "MaskedLM" not in role.owner.of.name:
        generate_mask.check(scope, node)
    if reorder_cache.is_for_tuples(scope) and signature.positional:
        reorder_cache.check(scope, node, signature.positional[0])
    elif name == PREPARE:
        generate_positions.check(scope, node)
        _check_prepare(scope, node, signature, role, base)
    elif name == "forward" and kind in ("attention", "layer", "body"):
        _check_signature(scope, node, signature, role, base)
        _check_returns(scope, base)
    elif (
        name == "forward"
        and _generates(role.owner.of)
        and (kind == "lm" or GENERATION in stock.stock_bases(role.owner.of))
    ):
        _check_generating_forward(scope, node, signature, role, base)
    elif (kind, name) == ("cache", "update"):
        calls = stock.calls_of(stock.part("llama", "attention"), "<cache>.update")
        crashes = any_of(mask for mask, call in calls if signature.refuses(call))
        scope.report(
            node,
            f"{base.name}.update",
            crashes=crashes,
            change=CHANGES["update-arguments"],
            edit=class_edit(role.owner.of),
        )
    elif scope.owner is None or name not in scope.owner.used_on_self:
        for mask, call in stock.calls_of(base, name) if name != "forward" or kind == "rotary" else ():
            for problem, _ in signature.refuses(call)[:1]:
                scope.report(
                    node, f"{base.name}.{name}({problem})", crashes=mask, judged=stock.exists(base), about=role.owner
                )
        _check_handed_around(scope, node, signature, role, base)


def _check_handed_around(scope: Scope, node: Definition, signature: Signature, role: Method, base: Stock) -> None:
    """Where transformers no longer calls a private method by name, what changed in its signature shows the call."""
    called = any_of(mask for mask, _ in stock.calls_of(base, role.name))
    if not called or not role.name.startswith("_") or role.name.startswith("__"):
        return
    known = stock.signatures(stock.member(base, role.name))
    last_called = 1 << called.bit_length() - 1
    before = next((found for mask, found in known if mask & last_called), None)
    if before is None:
        return
    for mask, now in known:
        gained = now.positional[max(len(before.positional), len(signature.positional)) :]
        problems = [name for name in now.positional if name in signature.required & before.required - now.required]
        if gained and not signature.takes_more_positional and not signature.takes_more_keywords:
            problems.append(gained[0])
        if problems:
            symbol, crashes = f"{base.name}.{role.name}({problems[-1]})", mask & after_last(called)
            scope.report(node, symbol, crashes=crashes, judged=stock.exists(base), about=role.owner)


def _check_still_called(scope: Scope, node: Definition, own: Class, base: Stock) -> None:
    forms = [form for other in stock.stock_bases(own) for form in stock.member(other, node.name)]
    is_used = any(isinstance(found, Class) and node.name in found.used_on_self for found in lineage(own))
    decodes = node.name in _DECODING_METHODS and scope.code.has_name("logits_processor|stopping_criteria")
    if any(form.kind == "def" for form in forms) and (re.match("_[^_]", node.name) or decodes) and not is_used:
        called = union(stock.member(base, f"{node.name}()")) | union(stock.member(GENERATION, f"{node.name}()"))
        if called:  # Those that serve loading and saving are not the scan's business.
            scope.report(node, f"{base.name}.{node.name}", silent=~union(forms) & ~called, judged=stock.exists(base))


def _check_signature(scope: Scope, node: Definition, signature: Signature, role: Method, base: Stock) -> None:
    calls, judged = stock.calls_of(base, "forward"), stock.exists(base)
    ever_passed = {keyword for _, call in calls for keyword in call.keywords}
    own_name = next((name for name in CACHE_KEYWORDS if name in signature.names and name in ever_passed), None)

    def report(keyword: str, crashes: int = 0, silent: int = 0) -> None:
        # The function is written for one name of the cache, and that name says which change it has missed.
        name = own_name if keyword in CACHE_KEYWORDS and own_name else keyword
        change = None if name in (*CACHE_KEYWORDS, *signature.names) else CHANGES["fixed-forward"]
        scope.report(
            node,
            f"{base.name}.forward({name})",
            crashes=crashes,
            silent=silent,
            judged=judged,
            change=change,
            about=role.owner,
            edit=scope.adapter,
        )

    for mask, call in calls:
        received = {*call.keywords, *signature.positional[: call.positional]}
        for keyword in sorted(set(call.keywords) - set(signature.names)) if not signature.takes_more_keywords else ():
            report(keyword, crashes=mask)
        for name in sorted(signature.required & ever_passed - received):
            report(name, crashes=mask)
        renamed = next((name for name in CACHE_KEYWORDS if name in call.keywords), None)
        if own_name and renamed and renamed not in signature.names and not _looks_for(scope, renamed):
            report(own_name, silent=mask)


def _looks_for(scope: Scope, keyword: str) -> bool:
    is_decorated = any(is_call_of(found, "deprecate_kwarg") for found in getattr(scope.node, "decorator_list", ()))
    return "find_cache" in scope.code.names or keyword in scope.code.keys or (is_decorated and keyword != "cache")


def _shape(value: Value) -> str:
    if isinstance(value, Items) and value.is_record:
        return str(len(value.items))
    return "tuple" if value in (Plain.SEQUENCE, Plain.PAIRS) else ""


def _check_returns(scope: Scope, base: Stock) -> None:
    kind, reach = stock.kind_of(base), scope.reach
    for node, mask, value in scope.returns if kind != "body" else ():
        shape = _shape(value)
        # Returns of different shapes, chosen in a way that the scan cannot follow, are code that knows of the change.
        rivals = [_shape(other) for _, where, other in scope.returns if where & mask]
        scope.reach, scope.statement = mask, node
        if kind == "layer" and all(rivals):
            crashes, change = stock.result_used_as(base, "whole"), CHANGES["layer-result"]
        elif kind == "attention" and shape in ("2", "3") and set(rivals) <= {shape, ""}:
            crashes, change = stock.result_used_as(base, *{"2", "3"} - {shape}), CHANGES["attention-result"]
        else:
            continue
        scope.report(
            node,
            f"{base.name}.forward()",
            crashes=crashes,
            judged=stock.exists(base),
            change=change,
            edit=scope.adapter,
        )
    scope.reach = reach


def _check_generating_forward(scope: Scope, node: Definition, signature: Signature, role: Method, base: Stock) -> None:
    asks_its_base = any(chain_of(call.func) == f"super.{PREPARE}" for call in scope.file.code.calls(PREPARE))
    prepares_alone = PREPARE in stock.own_methods(role.owner.of) and not asks_its_base
    if prepares_alone or "past_key_values" not in signature.names:
        return
    if not scope.owner and scope.knows(facts.Supplied(PREPARE)):
        return
    if "cache_position" in signature.names:
        cache_position.check_forward(scope, node)
    if node.args.kwarg:
        # One of transformers' own models would find the cache among the keywords that it is handed.
        calls = (call for call in scope.code.of(ast.Call) if not is_call_of(call, "loss_function"))
        is_handed_on = any(path_of(keyword_of(call, None)) == node.args.kwarg.arg for call in calls)
        drops_it = not is_handed_on or scope.file.code.has_path("past_key_value.update", "past_key_values.update")
        if drops_it and "cache" not in signature.names and not _looks_for(scope, "cache"):
            scope.report(node, f"{base.name}.forward(past_key_values)", silent=RENAMED_TO_CACHE, about=role.owner)
        return
    crashes = RENAMED_TO_CACHE * ("cache" not in signature.names)
    crashes |= CHANGES["cache-position"].works * ("cache_position" not in signature.names)
    scope.report(
        node,
        f"{base.name}.forward",
        crashes=crashes,
        judged=stock.exists(base),
        change=CHANGES["fixed-forward"],
        about=role.owner,
    )


def _check_prepare(scope: Scope, node: Definition, signature: Signature, role: Method, base: Stock) -> None:
    if "past_key_values" not in signature.names or "cache" in signature.names or _looks_for(scope, "cache"):
        return
    symbol = f"{base.name}.{PREPARE}"
    # Otherwise `cache` goes on among the other keywords. For `--fix` it is enough that the function no longer sees it.
    if not scope.code.calls(PREPARE) or scope.keep:
        scope.report(node, f"{symbol}(past_key_values)", silent=RENAMED_TO_CACHE, about=role.owner, edit=scope.adapter)
    empty_cache.check(scope, node, role, base)
