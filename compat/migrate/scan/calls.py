"""Judges a call of one of transformers' functions, classes or methods."""

import ast
import re

from ..history.api import Form, union
from ..history.keywords import CACHE_KEYWORDS
from ..history.signatures import Signature
from . import deprecations, facts, stock
from .attributes import is_judged, lookup
from .conditions import has_attribute
from .edits import Edit, Rewrite
from .porting import attention, caches
from .porting.calls import MODEL_NAME, apply_rotary_edit, port_module_call
from .queries import chain_of, path_of
from .rules import (
    cache_constructors,
    crop,
    get_max_length,
    loading_keywords,
    mask_of_ones,
    own_loop,
    package_available,
    return_legacy_cache,
    reused_cache,
    sdpa_attentions,
    special_token_tensors,
)
from .scope import Scope
from .sites import Site
from .stock import ALL, CACHE, CHANGES, DYNAMIC, HISTORY, PREPARE
from .values import (
    Class,
    Const,
    Function,
    Instance,
    Items,
    Keywords,
    Method,
    Output,
    Plain,
    Stock,
    Sure,
    Value,
)

_GIVES_ITSELF = ("from_pretrained", "_from_config", "to", "eval", "cuda", "half", "float", "from_legacy_cache")
_JUDGED_KEYWORDS = {"past_key_values", "output_attentions", "attention_mask", "return_legacy_cache"}
_LAYER_NAME = re.compile(r"(decoder_)?layer(_block|_module)?|layers")


def call_stock(scope: Scope, site: Site, callee: Stock | Class | Method | Instance) -> Value:
    if isinstance(callee, Instance):
        own = callee.of.methods if isinstance(callee.of, Class) and not stock.stock_bases(callee.of) else {}
        if function := own.get("__call__") or own.get("forward"):
            return call_own(scope, site, function, is_of_an_object=True)
        return _call_method(scope, site, Method(callee, "forward"))
    if isinstance(callee, Method):
        return _call_method(scope, site, callee)
    if isinstance(callee, Class) or stock.is_class(callee):
        _call_method(scope, site, Method(Instance(callee), "__init__"))
        return Instance(callee)
    forms, symbol = HISTORY.definitions(callee.module, callee.name), stock.dotted(callee.module, callee.name)
    _bind(scope, site, forms, symbol, None, apply_rotary_edit(site, callee.name))
    if callee.name == "_is_package_available":
        package_available.check(scope, site)
    return None


def _call_method(scope: Scope, site: Site, method: Method) -> Value:
    owner, name = method.owner, method.name
    if name == "__class__":
        return owner
    first = next(iter(site.node.args), None)
    is_given_self = getattr(first, "id", "") in ("self", "model", "module") or (
        first and isinstance(site.arguments[0], Instance)
    )
    if not method.is_bound and is_given_self and name not in _GIVES_ITSELF:
        site = site.without_self()
    if found := lookup(scope, owner, name):
        base, forms = found
        kind = stock.kind_of(base)
        if name == "forward" and kind in ("attention", "layer"):
            return _call_module(scope, site, method, base, forms)
        is_explained = kind == "cache" and _call_cache(scope, site, owner, base, name)
        if not is_explained and (is_judged(owner, base, name) or kind == "rotary"):
            edit = attention.rotary_edit(scope, site.node.func) if kind == "rotary" else None
            _bind(scope, site, forms, f"{base.name}.{name}", owner, edit)
        if name in ("forward", "generate"):
            pass_pairs(scope, site)
        special_token_tensors.check(scope, site, owner, name)
        if name == "forward" and kind in ("lm", "body"):
            return _result(site)
        if name == "_extract_past_from_model_output" and not scope.code.unpacks_result_of(name):
            scope.report_change(site.node.func, f"{base.name}.{name}", CHANGES["extract-past"], "AttributeError", owner)
    elif name == "forward" and owner.of == stock.PRETRAINED:  # An annotation, which stands for any model.
        pass_pairs(scope, site)
    elif name == "reset" and owner.of == DYNAMIC:
        scope.report_change(site.node, "DynamicCache.reset", CHANGES["reset"], edit=Rewrite.CACHE)
    if name == PREPARE and found and not owner.is_super and not scope.knows(facts.Supplied(name)):
        return _prepared(scope, site)
    if name == "to_legacy_cache":
        return Plain.SEQUENCE  # Whatever is done with it, this line is the one to change.
    return Instance(owner.of, owner.sure) if name in _GIVES_ITSELF else None


def pass_pairs(scope: Scope, site: Site) -> None:
    """Judge a call of a model."""
    mask_of_ones.check(scope, site)
    sdpa_attentions.check(scope, site)
    return_legacy_cache.check(scope, site)
    if site.is_ported:
        return
    reused_cache.check(scope, site)
    if "past_key_values" in site.keywords and not re.search(r"(?i)layer|block", chain_of(site.node.func)):
        is_generate = getattr(site.node.func, "attr", "") == "generate"
        called = "GenerationMixin.generate" if is_generate else "LlamaForCausalLM.forward"
        deprecations.check(scope, site.node, f"{called}(past_key_values)")
    value = site.keywords.get("past_key_values")
    is_written_out = isinstance(value, Items) and value.is_record and any(isinstance(i, Items) for i in value.items)
    if value is Plain.PAIRS or is_written_out or _is_a_parameter_given_pairs(scope, site, value):
        change, crashes = CHANGES["tuple-as-past"], ~CHANGES["tuple-as-past"].works
        if getattr(site.node.func, "attr", "") == "generate":
            crashes = ~CHANGES["legacy-cache"].works
        scope.report(
            site.node, "past_key_values", crashes=crashes, error="AttributeError", change=change, edit=Rewrite.CALL
        )


def _is_a_parameter_given_pairs(scope: Scope, site: Site, value: Value) -> bool:
    """Other callers may pass it a cache, so everywhere else the parameter still counts as one."""
    given = site.expression("past_key_values")
    if not isinstance(given, ast.Name) or not scope.places or value != Instance(CACHE, Sure.LIKELY):
        return False
    if not scope.knows(facts.IsGivenPairs(scope.places[-1], given.id)):
        return False
    stores = [target for target, _ in scope.code.assignments if path_of(target) == given.id]
    tests = [call for call in scope.code.calls("isinstance", "type") if call.args and path_of(call.args[0]) == given.id]
    return not any(node.lineno < site.node.lineno for node in (*stores, *tests))


def call_unknown(scope: Scope, site: Site) -> Value:
    function = site.node.func
    name = getattr(function, "id", None) or getattr(function, "attr", "")
    if site.keywords.keys() & _JUDGED_KEYWORDS and MODEL_NAME.search(chain_of(function)):
        pass_pairs(scope, site)
    is_own = getattr(getattr(function, "value", None), "id", "") == "self"
    is_rotary = "seq_len" in site.keywords and "rotary" in name and not is_own
    if is_rotary and not scope.tests_a_signature and scope.knows(facts.USES_TRANSFORMERS):
        return call_stock(scope, site, Instance(stock.part(scope.model, "rotary"), Sure.NAMED))
    if _looks_like_a_stock_layer(scope, site):
        return call_stock(scope, site, Instance(stock.part(scope.model, "layer"), Sure.NAMED))
    if name == PREPARE and not is_own and not scope.knows(facts.Defined(name)):
        return _prepared(scope, site)
    return _result(site) if re.search(r"(?i)model$|^l?lm$", name) else None


def _looks_like_a_stock_layer(scope: Scope, site: Site) -> bool:
    """Code that runs a model layer by layer often keeps the layers in a list of its own."""
    function = site.node.func
    name = getattr(function.value if isinstance(function, ast.Subscript) else function, "id", "")
    if not site.keywords.keys() & {"", "position_ids"} or len(site.arguments) != 1 or not _LAYER_NAME.fullmatch(name):
        return False
    has_layers = any(found.name.endswith(("Layer", "Block")) for found in scope.file.code.of(ast.ClassDef))
    if has_layers or scope.file.code.has_name("ModuleList|Sequential") or scope.file.source.imports_another_engine:
        return False
    families = set(scope.file.families) - {"auto"}
    are_like_llama = all(stock.family_of(stock.part(family, "layer")) == family for family in families)
    return are_like_llama and scope.knows(facts.USES_TRANSFORMERS)


def _prepared(scope: Scope, site: Site) -> Value:
    """It hands on the keywords that it does not know."""
    own_loop.check(scope, site)
    if {"cache_position", ""} & site.keywords.keys():
        scope.stored_keys.add("cache_position")
    return Keywords(None)


def _result(site: Site) -> Value:
    """With labels, the loss comes first."""
    is_known = site.keywords.get("use_cache") == Const(True) and not {"labels", ""} & site.keywords.keys()
    return Plain.RESULT if is_known else None


def call_own(scope: Scope, site: Site, function: Function, *, is_of_an_object: bool = False) -> Value:
    """Remember which arguments were caches, for when the function's own body is read."""
    is_a_method = is_of_an_object or isinstance(site.node.func, ast.Attribute)
    is_bound = is_a_method and function.parameters[:1] in (("self",), ("cls",))
    for name, value in (*zip(function.parameters[is_bound:], site.arguments, strict=False), *site.keywords.items()):
        if (
            stock.is_cache(value, Sure.LIKELY) and (is_of_an_object or name != "past_key_values")
        ) or _is_worth_following(value):
            scope.learn(facts.Argument(function.place, name), value)
        elif value is Plain.PAIRS and name.endswith("past_key_values"):
            scope.learn(facts.IsGivenPairs(function.place, name))
    loading_keywords.check_wrapper(scope, site, function)
    if site.arguments and (asked := scope.recall(facts.AsksFor(function.place))):
        return has_attribute(scope, site.arguments[0], asked)
    return scope.recall(facts.ReturnValue(function.place))


def _is_worth_following(value: Value) -> bool:
    if isinstance(value, Keywords):
        return value.is_ported
    return isinstance(value, Instance) and value.sure > Sure.NAMED and stock.kind(value) == "attention"


def _call_module(scope: Scope, site: Site, method: Method, base: Stock, forms: tuple[Form, ...]) -> Value:
    owner, kind, shape = method.owner, stock.kind_of(base), site.shape
    if site.is_ported:
        return None
    is_direct, edit = owner.is_super or not method.is_bound, port_module_call(scope, site, base)
    if not is_direct and scope.knows(facts.Replaces(kind)):
        return None  # The project's own forward may be the one that runs.
    own_rotary = union(stock.member(stock.part(stock.family_of(base), "attention"), "rotary_emb"))
    symbol, judged = f"{base.name}.forward", stock.exists(base)
    _bind(scope, site, forms, symbol, owner, edit)
    for mask, signature in stock.signatures(forms):
        for keyword in set(shape.keywords) & set(CACHE_KEYWORDS) - set(signature.names):
            if site.keywords[keyword] != Const(None) and signature.takes_more_keywords:
                scope.report(site.node, f"{symbol}({keyword})", silent=mask, judged=judged, about=owner, edit=edit)
        has_embeddings = "position_embeddings" in (*shape.keywords, *signature.positional[: shape.positional])
        is_open = shape.has_more_keywords or shape.has_more_positional
        if not has_embeddings and not is_open and "position_embeddings" in signature.names:
            crashes = mask & ~own_rotary
            scope.report(
                site.node,
                f"{symbol}(position_embeddings)",
                crashes=crashes,
                error="TypeError",
                judged=judged,
                about=owner,
                edit=edit,
            )
    return Output(base)


def _call_cache(scope: Scope, site: Site, owner: Instance, base: Stock, name: str) -> bool:
    """Report a change of meaning, and tell whether that says all about the call."""
    shape, change = site.shape, None
    if name == "__init__":
        change = cache_constructors.change_in(site, base)
    elif name == "crop":
        change = crop.change_in(scope, site)
    elif name == "reset" and base == DYNAMIC and owner.of != CACHE:
        change = CHANGES["reset"]
    elif name in ("get_max_length", "get_max_cache_shape") and (owner.of == CACHE or base in (CACHE, DYNAMIC)):
        get_max_length.check(scope, site, owner, base, name)
    elif name == "update" and shape.positional + len(shape.keywords) > 3 and not owner.is_super:
        scope.learn(facts.PASSES_CACHE_KWARGS)
    if change:
        edit = caches.class_edit(owner.of) if name == "__init__" else None if owner.is_super else Rewrite.CACHE
        error = "ValueError" if name == "crop" else "TypeError"
        scope.report_change(site.node, f"{base.name}.{name}", change, error, owner, edit=edit)
    return change is not None and not (name == "crop" and shape.keywords)


def _bind(
    scope: Scope, site: Site, forms: tuple[Form, ...], symbol: str, owner: Instance | None, edit: Edit | Rewrite | None
) -> None:
    signatures = stock.signatures(forms)
    if len(signatures) < 2:
        return
    shape, judged = site.shape, union(forms)
    refusals = [(mask, signature.refuses(shape)) for mask, signature in signatures]
    if all(problems for _, problems in refusals):
        scope.unresolved_use(site.node, f"no release takes these arguments for `{symbol}`, so it may be something else")
        return
    for mask, problems in refusals:
        for name, _ in problems[:1]:
            scope.report(
                site.node, f"{symbol}({name})", crashes=mask, error="TypeError", judged=judged, about=owner, edit=edit
            )
    accepting = [entry for entry, (_, problems) in zip(signatures, refusals, strict=True) if not problems]
    for index, argument in enumerate(site.node.args[: shape.positional]):
        meant = _meant_parameter(argument, index, [signature for _, signature in accepting])
        for mask, signature in accepting if meant else ():
            if _is_shifted(signature, index, meant, [other for _, other in signatures]):
                scope.report(site.node, f"{symbol}({meant})", crashes=mask & ALL, judged=judged, about=owner, edit=edit)
        if meant and any(_is_shifted(s, index, meant, [other for _, other in signatures]) for _, s in accepting):
            break


def _meant_parameter(argument: ast.expr, index: int, signatures: list[Signature]) -> str:
    """Tell by the argument's own name which of the parameters that have stood at its position it is for."""
    written = getattr(argument, "id", None) or getattr(argument, "attr", "")
    names = {signature.positional[index] for signature in signatures if index < len(signature.positional)}
    return max((name for name in sorted(names) if len(name) > 2 and written.endswith(name)), key=len, default="")


def _is_shifted(signature: Signature, index: int, meant: str, all_signatures: list[Signature]) -> bool:
    """Another parameter has taken the position. One that was merely renamed never stood beside the old name."""
    here = signature.positional[index] if index < len(signature.positional) else meant
    if here == meant or {here, meant} <= set(CACHE_KEYWORDS):
        return False
    return any(here in other.positional and meant in other.positional for other in all_signatures)
