"""Edits for the functions that transformers calls: forwards, generation helpers and hooks."""

import ast
import re

from ...history.keywords import CACHE_KEYWORDS
from ...history.timeline import any_of
from .. import facts, stock
from ..edits import PORT, Decoration, Rewrite, start_of, wrapped
from ..facts import HookRole
from ..queries import chain_of, keyword_of, path_of
from ..scope import Scope
from ..stock import ALL, CHANGES, PREPARE
from ..values import Stock
from .common import adapter_in, keeps, port, release_given_to, written_for

ADAPTERS = {Rewrite.ATTENTION: "attention", Rewrite.LAYER: "decoder_layer", Rewrite.PREPARE: "prepare_inputs"}

BEFORE_THE_LAST_RENAME = CHANGES["keyword-past-key-values"].works | CHANGES["keyword-past-key-value"].works
_ANOTHER_PART = re.compile(r"(?i)(proj|mlp|norm|head|embed\w*|_emb|act_fn|fc\d?|dense|linear|conv\w*)$")


def takes_a_cache_object(base: Stock) -> int:
    attention = base if stock.kind_of(base) == "attention" else stock.part(stock.family_of(base), "attention")
    updates = any_of(mask for mask, _ in stock.calls_of(attention, "<cache>.update"))
    is_its_own = stock.family_of(attention) == stock.family_of(base)
    return updates & any_of(stock.passed_to(attention, name) for name in CACHE_KEYWORDS) if is_its_own else 0


def port_function(scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef, base: Stock) -> None:
    """Set `scope.adapter` to the one that suits the function, and `scope.ported` if it has it or gets it."""
    kinds = {
        ("attention", "forward"): Rewrite.ATTENTION,
        ("layer", "forward"): Rewrite.LAYER,
        ("lm", PREPARE): Rewrite.PREPARE,
    }
    kind = kinds.get((stock.kind_of(base), scope.role))
    if kind is None or not (releases := takes_a_cache_object(base) & BEFORE_THE_LAST_RENAME):
        return
    given = next((found for found in node.decorator_list if adapter_in(scope, found) == ADAPTERS[kind]), None)
    scope.ported = (
        release_given_to(given) if isinstance(given, ast.Call) else scope.recall(facts.Ported(scope.places[-1])) or 0
    )
    if not scope.ported and (_knows_newer_names(scope) or (kind is Rewrite.PREPARE and _hands_on(scope, node))):
        return
    scope.adapter = kind
    edit = Decoration(kind, start_of(node), f'@{PORT}.{ADAPTERS[kind]}(written_for="{written_for(scope)}")')
    if not scope.ported and port(scope, node, edit, releases):
        scope.ported = scope.keep


def check_wrapper(scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    """Judge a function that replaces the forward of a module that is not known, and looks into what passes through."""
    is_a_wrapper = (node.args.vararg or node.args.kwarg) and scope.knows(facts.IsAForward(scope.places[-1]))
    if is_a_wrapper and keeps(scope, BEFORE_THE_LAST_RENAME) and scope.knows(facts.USES_TRANSFORMERS):
        code = scope.code
        unpacks = code.of(ast.Subscript) or any(isinstance(target, ast.Tuple) for target, _ in code.assignments)
        if code.keys & set(CACHE_KEYWORDS) or (unpacks and keeps(scope, CHANGES["layer-result"].works)):
            scope.unresolved_use(node, "if this replaces the forward of attention or of a layer, it needs an adapter")


def _knows_newer_names(scope: Scope) -> bool:
    """It would look for the cache under a name that the adapter takes away."""
    code, (oldest, usual, newest) = scope.code, CACHE_KEYWORDS
    parameters = {found.arg for found in code.of(ast.arg)}
    named = (code.keys | parameters) & {oldest, usual, newest}
    return "find_cache" in code.names or newest in named or len(named) > 1


def _hands_on(scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """The release's own helper needs the arguments that the adapter takes away."""
    rest = node.args.kwarg and node.args.kwarg.arg
    calls = (call for call in scope.code.of(ast.Call) if call.args)
    return bool(scope.code.calls(PREPARE)) or any(rest and path_of(keyword_of(call, None)) == rest for call in calls)


def port_hook(scope: Scope, call: ast.Call, hook: HookRole) -> tuple[ast.Call, HookRole]:
    """Give the call that registers a hook without the adapter, and the role that the hook then has."""
    given = next(iter(call.args), None) or keyword_of(call, "hook")
    if given is None or isinstance(given, ast.Starred):
        return call, hook
    if isinstance(given, ast.Call) and adapter_in(scope, given) == "hook" and given.args:
        keywords = [keyword for keyword in call.keywords if keyword.arg != "hook"]
        return ast.copy_location(ast.Call(call.func, given.args[:1], keywords), call), hook._replace(is_ported=True)
    if not scope.keep or not scope.knows(facts.USES_TRANSFORMERS) or _knows_find_cache(scope):
        return call, hook
    is_a_part = hook.module is None or stock.kind_of(hook.module) in ("attention", "layer")
    has_changed = hook.has_kwargs or (hook.is_after and is_a_part)
    releases = BEFORE_THE_LAST_RENAME if hook.has_kwargs else CHANGES["layer-result"].works
    if has_changed and not _ANOTHER_PART.search(chain_of(call.func).rpartition(".")[0]):
        edit = wrapped(Rewrite.HOOK, given, "hook", written_for(scope))
        return call, hook._replace(is_ported=port(scope, given, edit, releases & ALL))
    return call, hook


def _knows_find_cache(scope: Scope) -> bool:
    return "find_cache" in scope.file.code.names
