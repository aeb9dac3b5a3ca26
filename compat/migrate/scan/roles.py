"""Works out which of transformers' methods or hooks a function stands for, and so what its parameters hold."""

import ast
import re
from typing import cast

from ..history.keywords import CACHE_KEYWORDS
from ..history.timeline import after_last
from . import facts, stock
from .edits import Rewrite
from .facts import HookRole
from .hooks import hook_parameters
from .queries import Code, is_call_of, last_name, path_of, string_of
from .rules import reorder_cache
from .scope import Scope
from .stock import CACHE, CHANGES
from .values import Class, Function, Instance, Keywords, Method, Passed, Plain, Stock, Sure, Value

Definition = ast.FunctionDef | ast.AsyncFunctionDef

_GIVEN_A_CACHE = re.compile("forward|prepare_inputs_for_generation|_reorder_cache")
_A_LOOPS_OWN_HELPERS = {"_get_initial_cache_position", "_update_model_kwargs_for_generation"}
_BY_USE = {
    "self_attn": "layer",
    "q_proj": "attention",
    "qkv_proj": "attention",
    "embed_tokens": "body",
    "lm_head": "lm",
}
# What calls each kind of module, and the attribute under which it holds that.
_CALLERS = {"attention": ("layer", "self_attn"), "layer": ("body", "layers"), "body": ("lm", "model")}


def find_role(scope: Scope, node: Definition, function: Function) -> Method | None:
    if scope.owner and stock.stock_bases(scope.owner):
        return Method(Instance(scope.owner), node.name)
    if scope.owner:
        return scope.recall(facts.StandsIn(function.place)) if node.name == "forward" else None
    if patched := scope.recall(facts.Role(function.place)):
        return patched
    names = set(function.signature.names)
    is_forward = function.parameters[:1] == ("self",) or (names and scope.knows(facts.IsAForward(function.place)))
    if not is_forward or not function.parameters:
        return None
    if "prepare_inputs_for_generation" in node.name:
        return Method(Instance(stock.part(scope.model, "lm"), Sure.LIKELY), "prepare_inputs_for_generation")
    if (
        names & {"hidden_states", "input_ids"}
        and "attention_mask" in names
        and names & {*CACHE_KEYWORDS, "position_embeddings"}
    ):
        if _only_indexes(scope, "past_key_value") and not stock.family_in(node.name):
            scope.unresolved_use(
                node, "this forward takes a tuple for each layer, which fails if it replaces a stock one"
            )
            return None
        for attribute, which in _BY_USE.items():
            if scope.code.has_path(f"{function.parameters[0]}.{attribute}"):
                scope.learn(facts.Replaces(which))
                return Method(Instance(stock.part(scope.model, which), Sure.LIKELY), "forward")
    return None


def _only_indexes(scope: Scope, name: str) -> bool:
    is_indexed = any(name in Code(node.value).read_names for node in scope.code.of(ast.Subscript))
    return is_indexed and not any(
        last_name(node.value) == name or (is_call_of(node.value, "cache") and name in Code(node.value).read_names)
        for node in scope.code.of(ast.Attribute)
    )


def _calls_its_part(code: Code, attribute: str) -> bool:
    if attribute == "layers":
        return any(Code(loop.iter).has_path("self.layers") for loop in code.loops)
    return any(path_of(call.func) == f"self.{attribute}" for call in code.calls(attribute)) or any(
        path_of(call.args[0]) == f"self.{attribute}" for call in code.calls("called_as") if call.args
    )


def is_called_by_transformers(scope: Scope, role: Method) -> bool:
    """Code that brings its own decoder layer calls its attention in its own way, and so on upwards."""
    kind = stock.kind(role.owner)
    if kind == "cache":
        return not scope.knows(facts.PASSES_CACHE_KWARGS)
    if kind not in _CALLERS:
        return True
    caller, attribute = _CALLERS[kind]
    if scope.owner:
        return not _calls_its_part(scope.file.code, attribute)
    patcher = scope.recall(facts.PatchedIn(scope.places[-1]))
    return not (patcher and scope.knows(facts.Replaces(caller, patcher)))


def bind_parameters(
    scope: Scope, node: Definition, function: Function, role: Method | None, annotated: dict[str, Value]
) -> None:
    given = node.args
    named = [*given.posonlyargs, *given.args, *given.kwonlyargs]
    base = stock.stock_bases(role.owner.of)[0] if role and is_called_by_transformers(scope, role) else None
    for parameter in named:
        name = parameter.arg
        value = _from_transformers(base, scope.role, name) if base else None
        value = None if scope.ported and name == "cache_position" else value
        scope.names[name] = (
            value
            or annotated.get(name)
            or scope.recall(facts.Argument(function.place, name))
            or _by_name(scope, node, parameter, role)
        )
    if given.vararg:
        scope.names[given.vararg.arg] = None
    if given.kwarg:
        scope.names[given.kwarg.arg] = _rest_of_keywords(scope, given.kwarg.arg, base)
    decorators = {getattr(decorator, "id", "") for decorator in node.decorator_list}
    if function.parameters and "staticmethod" not in decorators and (scope.owner or role):
        myself = Instance(scope.owner) if scope.owner else cast(Method, role).owner
        scope.names[function.parameters[0]] = myself.of if "classmethod" in decorators else myself
    names = function.parameters[function.parameters[:1] == ("self",) :]
    if len(names) > 1:
        hook = scope.recall(facts.HookedAs(function.place))
        found = hook_parameters(scope, names, hook or HookRole())
        # A hook may hand its keywords to a helper that looks like a hook itself.
        scope.names.update(
            {name: value for name, value in found.items() if hook or not _is_ported(scope.names.get(name))}
        )
        scope.adapter = Rewrite.HOOK if hook else scope.adapter


def _is_ported(value: Value) -> bool:
    return isinstance(value, Keywords) and value.is_ported


def _from_transformers(base: Stock, method: str, name: str) -> Value:
    kind = stock.kind_of(base)
    if method == "forward" and kind in ("attention", "layer"):
        mask = stock.passed_to(base, name)
        if name in (*CACHE_KEYWORDS, "layer_past") and mask:
            return Instance(CACHE, Sure.LIKELY)
        return Passed(name, mask) if name in ("cache_position", "position_embeddings") and mask else None
    if (kind, method, name) == ("cache", "update", "cache_kwargs"):
        attention = stock.part("llama", "attention")
        return Passed(
            name, sum(mask for mask, call in stock.calls_of(attention, "<cache>.update") if call.positional > 3)
        )
    if (kind, method, name) == ("cache", "get_mask_sizes", "cache_position"):
        return Passed("get_mask_sizes(cache_position)", ~after_last(CHANGES["mask-sizes"].works))
    if (method, name) == ("prepare_inputs_for_generation", "cache_position"):
        return Passed(name, CHANGES["cache-position"].works)
    return None


def _by_name(scope: Scope, node: Definition, parameter: ast.arg, role: Method | None) -> Value:
    name = parameter.arg
    if name == "model_kwargs" and not role and scope.owner and scope.owner.methods.keys() >= _A_LOOPS_OWN_HELPERS:
        return None  # The class fills that dictionary by itself.
    if name in ("model_kwargs", "model_inputs", "kwargs"):
        return Keywords(None, is_guess=name != "model_kwargs")
    if name != "past_key_values":
        return None
    if reorder_cache.is_for_tuples(scope):
        return Plain.SEQUENCE  # The method as a whole is the finding.
    is_models = bool(role or (scope.owner and None in scope.owner.bases and re.search("Model|LM", scope.owner.name)))
    if _GIVEN_A_CACHE.search(node.name):
        return Instance(CACHE, Sure.LIKELY if is_models or not scope.owner else Sure.NAMED)
    annotated = Code(*filter(None, [parameter.annotation]))
    kinds = [*annotated.names, string_of(parameter.annotation)]
    is_declared_plain = any(re.search(r"(?i)tuple|list|tensor", kind) for kind in kinds) or "legacy" in node.name
    return Instance(CACHE, Sure.NAMED if is_declared_plain else Sure.LIKELY)


def _rest_of_keywords(scope: Scope, name: str, base: Stock | None) -> Value:
    if base and scope.role == "forward" and stock.kind_of(base) in ("attention", "layer"):
        return Keywords(base, is_hooks=True, is_ported=bool(scope.ported))
    is_from_generate = base and (scope.role == "prepare_inputs_for_generation" or stock.kind_of(base) == "body")
    return Keywords(None, is_guess=not is_from_generate and name != "model_kwargs", is_ported=bool(scope.ported))


def annotated_value(names: list[Value]) -> Value:
    """What a parameter holds whose annotation names these things."""
    classes = [name for name in names if isinstance(name, Class) or (isinstance(name, Stock) and stock.is_class(name))]
    caches = [found for found in classes if stock.is_cache(Instance(found))]
    if len(set(caches)) > 1:
        return Instance(CACHE)
    return Instance((caches or classes)[0]) if caches or len(classes) == 1 else None
