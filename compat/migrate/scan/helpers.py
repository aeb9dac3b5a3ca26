"""Follows values through builtins, the standard library, and the usual tools for patching."""

import ast
import re

from ..history.api import ROOT
from ..history.keywords import CACHE_KEYWORDS
from . import constants, facts, stock
from .attributes import read_attribute, read_from_module
from .calls import call_unknown
from .containers import ENTRIES, element, get_keyword, sequence_of
from .edits import PORT
from .patches import write_attribute
from .porting import caches
from .porting.attention import BACKENDS
from .porting.calls import port_default_dtype
from .porting.common import release_given_to
from .porting.functions import ADAPTERS
from .queries import Code, path_of, string_of
from .rules import loading_keywords, model_type_taken, set_rope
from .scope import Node, Scope
from .sites import Site
from .stock import CACHE, DYNAMIC
from .values import (
    Class,
    Const,
    Function,
    Instance,
    Items,
    Keywords,
    Method,
    Names,
    Plain,
    Split,
    Stock,
    StockModule,
    Sure,
    Value,
    text_of,
)

_GIVE_THEIR_ARGUMENT = ("partial", "partialmethod", "deepcopy", "copy", "reversed", "iter", "tqdm", "staticmethod")
_MAKES_SOMETHING_ELSE = re.compile(r"kvcompat\.view|torch\.(?!load|compile).*|(?!transformers\.).+\.[A-Z]\w*")
_AUTO_MODELS = {"AutoModel": "body", "AutoModelForCausalLM": "lm"}


def import_stock(scope: Scope, node: Node, dotted: str, error: str = "ImportError") -> Value:
    """Follow a dotted name from the top of transformers, judging each step."""
    value: Value = StockModule("")
    for name in dotted.split(".")[1:]:
        if isinstance(value, StockModule):
            value = read_from_module(scope, node, value, name, error)
        elif isinstance(value, Stock) and isinstance(node, ast.expr):
            value = read_attribute(scope, node, value, name)
    return value


def is_stock(dotted: str | None) -> bool:
    return (dotted or "").partition(".")[0] == ROOT


def call_helper(scope: Scope, site: Site, name: str) -> Value:
    short, arguments, nodes = name.rpartition(".")[2], site.arguments, site.node.args
    first, second = (*arguments, None, None)[:2]
    if short in _GIVE_THEIR_ARGUMENT:
        return first
    if name.startswith(f"{PORT}."):
        return _call_adapter(scope, site, short)
    if name == "len" and nodes:
        caches.port_use(scope, nodes[0], first, "__len__")
    if name == "dict":
        for keyword in site.node.keywords:
            loading_keywords.check_collected(scope, keyword.value, keyword.arg or "")
    if name in ("torch.stack", "torch.cat") and first is Plain.LAYER_ENTRY:
        element(scope, nodes[0], first, uses_each=True)
    if short == "cast":
        return second
    if short == "MethodType":
        if isinstance(first, Function) and isinstance(second, Instance) and stock.kind(second) == "cache":
            scope.learn(facts.Argument(first.place, next(iter(first.parameters), "")), second)
        return first
    if name == "super":
        myself = scope.lookup("self")
        return Instance(myself.of, myself.sure, is_super=True) if isinstance(myself, Instance) and scope.owner else None
    if name == "type":
        return read_attribute(scope, site.node, first, "__class__") if isinstance(first, Instance) else None
    if name in ("vars", "dir") or short == "signature":
        return Names(
            Method(first, "forward") if short == "signature" and isinstance(first, Instance) else first,
            short == "signature",
        )
    if name in ("set", "frozenset") or (name in ("list", "tuple") and isinstance(first, Names)):
        return first if isinstance(first, Names) else Plain.OTHER
    if name in ("list", "tuple", "enumerate", "zip", "next"):
        return _iterate(scope, name, nodes, arguments)
    if short in ("setattr", "object", "patch") and arguments:
        _patch(scope, site, must_exist=name != "setattr")
    elif short == "import_module" and is_stock(text_of(first)):
        return import_stock(scope, site.node, text_of(first) or "")
    elif (
        short == "import_module"
        and nodes
        and any("transformers" in string_of(text) for text in Code(nodes[0]).of(ast.Constant))
    ):
        scope.unresolved_use(site.node, "a module of transformers is imported by a name that is not known here")
    elif name in ("kvcompat.dynamic_cache", "kvcompat.static_cache", "kvcompat.quantized_cache", "kvcompat.find_cache"):
        return Instance(CACHE)
    elif _MAKES_SOMETHING_ELSE.fullmatch(name):
        return Plain.OTHER
    return call_unknown(scope, site)


def _call_adapter(scope: Scope, site: Site, name: str) -> Value:
    """What goes through an adapter of `kvcompat.port` is as it was, so nothing about it is a finding."""
    first, second = (*site.arguments, None, None)[:2]
    if name in ADAPTERS.values() and isinstance(first, Function):
        scope.learn(facts.Ported(first.place), release_given_to(site.node))
        return first
    if name == "attention_class" and isinstance(first, Stock):
        suffix = next((suffix for suffix, backend in BACKENDS.items() if backend == text_of(second)), "Attention")
        return Stock(first.module, first.name.removesuffix("Attention") + suffix)
    if name == "attention_classes" and isinstance(first, Stock):
        return Items((Instance(first),))
    if name == "cache" and first in (CACHE, DYNAMIC):
        return caches.OLD_BASE
    return None if name in ("class_of", "attention_class", *ADAPTERS.values()) else Plain.OTHER


def call_on(scope: Scope, site: Site, function: ast.Attribute, receiver: Value) -> Value:
    """Follow the methods of Python's own objects, and of torch's modules."""
    name, first = function.attr, next(iter(site.arguments), None)
    if isinstance(receiver, (Const, Split)):
        return constants.method(receiver, name, site.arguments, scope.reach)
    if name in ("get", "pop") and (key := text_of(first)) and isinstance(receiver, Keywords):
        is_fallback = scope.statement is not None and _follows_a_call_of(name, site.node, scope.statement)
        return get_keyword(
            scope, site.node, receiver, key, is_fallback=is_fallback or (name == "pop" and receiver.to is None)
        )
    if name == "get" and first == Const("past_key_values") and receiver is None:
        return read_attribute(scope, site.node, None, "past_key_values")
    if name in ("from_pretrained", "from_config", "register") and isinstance(receiver, (Stock, Class)):
        return _call_loader(scope, site, receiver, name)
    if name == "split" and site.arguments == [Const(2)]:
        return Plain.PAIRS  # As prefix tuning cuts its table into each layer's keys and values.
    if name == "__get__" and isinstance(receiver, Function):
        return call_helper(scope, Site(site.node, [receiver, first], {}), "MethodType")
    if name == "append" and receiver is Plain.SEQUENCE and sequence_of(first) is Plain.PAIRS:
        scope.names[path_of(function.value) or ""] = Plain.PAIRS
    elif name == "append" and receiver is Plain.SEQUENCE and stock.is_cache(first, Sure.LIKELY):
        scope.names[path_of(function.value) or ""] = Items((first,))
    elif name == "append" and isinstance(receiver, Items) and stock.is_cache(receiver.items[0]):
        scope.names[path_of(function.value) or ""] = receiver if stock.is_cache(first) else Plain.SEQUENCE
    return None


def _call_loader(scope: Scope, site: Site, receiver: Stock | Class, name: str) -> Value:
    is_auto = isinstance(receiver, Stock) and receiver.name.startswith("Auto")
    loaded = site.arguments[1:] if is_auto and name == "register" else [receiver] if name == "from_pretrained" else []
    for own in loaded:
        if isinstance(own, Class):
            scope.learn(facts.IsLoaded(own.place))
    if name == "from_pretrained":
        loading_keywords.check(scope, site, receiver)
        if loading_keywords.is_model_class(receiver):
            port_default_dtype(scope, site)
    if name == "from_pretrained" and isinstance(receiver, Stock):
        set_rope.check_loaded(scope, site, is_model=not receiver.name.endswith("Config"))
    if name == "register" and is_auto and receiver.name == "AutoConfig":
        model_type_taken.check(scope, site)
    if name != "register" and is_auto and (which := _AUTO_MODELS.get(receiver.name)):
        hint = stock.family_in(text_of(site.first) or "")
        return Instance(stock.part(hint or scope.model, which), Sure.NAMED)
    return None


def _follows_a_call_of(method: str, node: ast.Call, statement: ast.stmt) -> bool:
    """As the second call does in `kwargs.get(new, kwargs.get(old))`."""
    parts = (
        part for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr) for part in ast.walk(child)
    )
    return any(
        (part.lineno, part.col_offset) < (node.lineno, node.col_offset)
        for part in parts
        if isinstance(part, ast.Call) and getattr(part.func, "attr", "") == method
        if part.args and getattr(part.args[0], "value", "cache") in CACHE_KEYWORDS
    )


def _iterate(scope: Scope, name: str, nodes: list[ast.expr], arguments: list[Value]) -> Value:
    if not arguments:
        return Plain.SEQUENCE
    if name in ("list", "tuple") and (isinstance(arguments[0], Items) or arguments[0] is Plain.PAIRS):
        return arguments[0]
    if name == "zip" and arguments == [ENTRIES] and isinstance(nodes[0], ast.Starred):
        return Plain.LAYER_ENTRY  # All keys, all values, and whatever else an entry has.
    items = [element(scope, node, value) for node, value in zip(nodes, arguments, strict=True)]
    if name == "next":
        return items[0]
    if name in ("list", "tuple"):
        return ENTRIES if items[0] is Plain.LAYER_ENTRY else sequence_of(items[0])
    return Items((Items((None, items[0]) if name == "enumerate" else tuple(items), is_record=True),))


def _patch(scope: Scope, site: Site, *, must_exist: bool) -> None:
    target, *rest = site.arguments
    must_exist &= not {"create", "raising"} & site.keywords.keys()
    if is_stock(dotted := text_of(target)) and dotted:
        holder, _, name = dotted.rpartition(".")
        write_attribute(
            scope,
            site.node,
            import_stock(scope, site.node, holder, "AttributeError"),
            name,
            next(iter(rest), Plain.OTHER),
            must_exist=must_exist,
        )
    elif rest and stock.is_cache(target) and not text_of(rest[0]):
        caches.port_use(scope, site.node.args[0], target, "key_cache")
    elif rest and (attribute := text_of(rest[0])):
        write_attribute(scope, site.node, target, attribute, [*rest, Plain.OTHER][1], must_exist=must_exist)
