"""Judges assigning to an attribute: monkeypatches, and writes to a cache."""

import ast

from ..changes.entries import change_of
from ..history.api import union
from . import facts, stock
from .attributes import LISTS, lookup, member_edit, of_module
from .porting import attention, caches
from .queries import path_of
from .rules.config_attributes import SETTINGS
from .scope import Node, Scope
from .stock import ALL, CACHE, CHANGES, HISTORY
from .values import Class, Function, Instance, Method, Stock, StockModule, Sure, Value

_READ_THE_LISTS = {"get_seq_length", "get_mask_sizes", "reorder_cache"}
_HELPERS = ("prepare_inputs_for_generation", "_update_model_kwargs_for_generation", "_reorder_cache")


def write_attribute(
    scope: Scope, node: Node, receiver: Value, name: str, value: Value, *, must_exist: bool = False
) -> None:
    """`must_exist` is for `mock.patch` and its kin, which raise where a plain assignment would go unnoticed."""
    if isinstance(receiver, StockModule):
        _patch_module(scope, node, receiver, name, value, must_exist)
        return
    is_class = isinstance(receiver, (Stock, Class)) or (isinstance(receiver, Method) and receiver.name == "__class__")
    owner = (
        Instance(receiver)
        if isinstance(receiver, (Stock, Class))
        else receiver.owner
        if isinstance(receiver, Method)
        else receiver
    )
    if receiver is None and name in _HELPERS:
        owner = Instance(stock.part(scope.model, "lm"), Sure.NAMED)
    if not isinstance(owner, Instance):
        holder = path_of(node.value) if isinstance(node, ast.Attribute) else None
        if name in SETTINGS or not (holder or "").endswith(("config", "cfg", "args")):  # What those get, no layer has.
            scope.learn(facts.Supplied(name))
        if name == "forward" and receiver is None:
            attention.port_patch_of_unknown(scope, node)
            if isinstance(value, Function):
                scope.learn(facts.IsAForward(value.place))
        return
    if isinstance(owner.of, Class) and isinstance(value, Instance) and not is_class:
        scope.learn(facts.Attribute(owner.of.place, name), value)
    if name == "self_attn" and stock.kind(owner) == "layer" and "forward" not in stock.own_methods(owner.of):
        replaced = stock.part(stock.family_of(stock.stock_bases(owner.of)[0]), "attention")
        replace_module(scope, Instance(replaced, owner.sure), value)
    if stock.is_cache(owner) and not is_class:
        _write_to_cache(scope, node, owner, name)
    elif bases := stock.stock_bases(owner.of):
        _patch(scope, node, owner, bases[0], name, value, must_exist, is_class)


def _patch_module(scope: Scope, node: Node, module: StockModule, name: str, value: Value, must_exist: bool) -> None:
    mask, old = of_module(module, name)
    if isinstance(old, Stock) and isinstance(value, Class):
        replace_module(scope, Instance(old), Instance(value))
        attention.check_replaced_class(scope, node, old)
    if mask & scope.reach:
        crashes, silent = (~mask, 0) if must_exist else (0, ~mask)
        symbol, judged = stock.dotted(module.name, name), HISTORY.exists(module.name) or ALL
        scope.report(node, symbol, crashes=crashes, silent=silent, error="AttributeError", judged=judged)
    else:
        scope.learn(facts.SuppliedToModule(module.name, name))


def _patch(
    scope: Scope, node: Node, owner: Instance, base: Stock, name: str, value: Value, must_exist: bool, is_class: bool
) -> None:
    is_cache = stock.kind_of(base) == "cache"
    forms = stock.member(base, name)
    if is_class and owner.of == base and stock.kind_of(base) == "attention":
        attention.port_patch(scope, node, base, name)
    if owner.of == stock.PRETRAINED and not is_class:  # An annotation is an upper bound, and the object may generate.
        forms += stock.member(stock.GENERATION, name)
    if isinstance(value, Function) and (forms or not isinstance(owner.of, Class)):
        scope.learn(facts.Role(value.place), Method(Instance(owner.of, owner.sure), name))
    if name == "forward" and not isinstance(value, Method):
        if isinstance(value, Function):
            patcher = scope.file.source.path, scope.places
            scope.learn(facts.Replaces(stock.kind_of(base)))
            scope.learn(facts.PatchedIn(value.place), patcher)
            scope.learn(facts.Replaces(stock.kind_of(base), patcher))
        elif value is None and stock.kind_of(base) in ("attention", "layer"):
            scope.unresolved_use(node, f"the function that replaces {base.name}.forward could not be found")
    mask, is_method = union(forms), any(form.kind == "def" for form in forms)
    symbol, judged = f"{base.name}.{name}", stock.exists(base)
    if must_exist and mask:
        scope.report(node, symbol, crashes=~mask, error="AttributeError", judged=judged)
        return
    is_local = scope.role and getattr(getattr(node, "value", None), "id", "") == "self"
    if not is_local:
        scope.learn(facts.Supplied(name, to_cache=is_cache))
    if is_class:
        scope.learn(facts.Supplied(name, to_cache=True))
    # Giving a cache its old methods back is a polyfill. Replacing a model's is a patch that nothing will call.
    if is_method and not is_cache and mask & scope.reach:
        unused = ~mask & ~union(stock.member(base, f"{name}()"))
        scope.report(node, symbol, silent=unused, judged=judged, about=owner, unless=facts.CalledOnSelf(name))


def _write_to_cache(scope: Scope, node: Node, owner: Instance, name: str) -> None:
    base = stock.stock_bases(owner.of)[0]
    if isinstance(owner.of, Class) and name in LISTS and getattr(scope.node, "name", "") == "__init__":
        # A class that derives from Cache itself inherits nothing that reads the lists.
        if base != CACHE and not stock.own_methods(owner.of) >= _READ_THE_LISTS:
            scope.report_change(
                node,
                f"{base.name}.{name}",
                CHANGES["own-key-cache"],
                "AttributeError",
                edit=caches.class_edit(owner.of),
            )
    elif found := lookup(scope, owner, name):
        symbol = f"{'Cache' if owner.of == CACHE and found[0] == stock.DYNAMIC else found[0].name}.{name}"
        if name in LISTS and not scope.knows(facts.Supplied(name, to_cache=True)):
            scope.report_change(
                node,
                symbol,
                CHANGES["key-cache-assignment"],
                "AttributeError",
                owner,
                edit=member_edit(scope, node, owner, name),
            )
        elif name not in LISTS and change_of(symbol) and union(found[1]) & scope.reach:
            scope.report(
                node,
                symbol,
                silent=~union(found[1]),
                judged=stock.exists(found[0]),
                about=owner,
                unless=facts.Supplied(name, to_cache=True),
                edit=member_edit(scope, node, owner, name),
            )


def replace_module(scope: Scope, old: Value, new: Value) -> None:
    """A stock model calls whatever stands in place of a layer or its attention as it would call its own."""
    if not isinstance(old, Instance) or not isinstance(new, Instance) or not isinstance(new.of, Class):
        return
    forward, kind = new.of.methods.get("forward"), stock.kind(old)
    if forward and kind in ("attention", "layer") and isinstance(old.of, Stock) and not stock.stock_bases(new.of):
        scope.learn(facts.StandsIn(forward.place), Method(old, "forward"))
        if kind == "attention":
            scope.learn(facts.Replaces(kind))
