"""Evaluates an expression for what is known of its value, and has each part of it judged on the way."""

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from . import constants, facts, stock
from .attributes import availability, guess_receiver, read_attribute
from .calls import call_own, call_stock, call_unknown
from .conditions import (
    Branch,
    as_isinstance,
    as_value,
    class_branches,
    contains,
    has_attribute,
    is_none,
    narrowed_by_class,
    report_stale,
    truth,
)
from .containers import ENTRIES, element, joined, read_item, sequence_of, unpack
from .edits import Rewrite
from .facts import HookRole
from .helpers import call_helper, call_on
from .hooks import hook_parameters, note_hook, registered_hook
from .patches import replace_module, write_attribute
from .porting import attention, caches
from .porting.calls import port_call, without_adapter
from .porting.functions import port_hook
from .queries import chain_of, path_of
from .rules import (
    config_attributes,
    encode_plus,
    generation_defaults,
    loader_names,
    loading_keywords,
    rope_scaling,
    set_rope,
    settings_on_config,
    stopping_rows,
)
from .rules.additive_mask import check_added_mask
from .scope import Scope
from .sites import Site
from .stock import CHANGES
from .values import (
    NONE,
    Class,
    ClassTest,
    Const,
    Foreign,
    Function,
    Instance,
    Items,
    Keywords,
    Method,
    OwnModule,
    Plain,
    Split,
    Stock,
    StockModule,
    Value,
    Written,
    bounded,
    either,
    settled,
    split,
    text_of,
)

_LIST_METHODS = ("append", "extend", "insert", "pop", "clear", "copy")
_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate(scope: Scope, node: ast.expr) -> Value:
    return _EVALUATORS.get(type(node), _parts)(scope, node)


def _parts(scope: Scope, node: ast.AST) -> None:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            evaluate(scope, child)


def _receiver(scope: Scope, node: ast.expr, name: str) -> Value:
    value = evaluate(scope, node)
    if isinstance(value, Split) and not constants.is_concrete(value):
        value = settled(value, scope.reach)
    return guess_receiver(scope, node, name) if value in (None, Plain.RESULT) else value


def _constant(scope: Scope, node: ast.Constant) -> Value:
    if node.value == "eager" and "eager" in scope.file.code.strings:
        scope.learn(facts.ASKS_FOR_EAGER)
    elif scope.keep and isinstance(node.value, str):
        attention.note_class_name(scope, node.value)
    return Const(node.value)


def _attribute(scope: Scope, node: ast.Attribute) -> Value:
    return _attribute_of(scope, node, _receiver(scope, node.value, node.attr))


def _attribute_of(scope: Scope, node: ast.Attribute, receiver: Value) -> Value:
    if (path := path_of(node)) in scope.names:
        return scope.names[path]
    if isinstance(receiver, (Const, Split)):
        return constants.attribute(receiver, node.attr, scope.reach)
    if receiver is Plain.KEY_LIST and node.attr in _LIST_METHODS and isinstance(node.value, ast.Attribute):
        change = CHANGES["key-cache-list"]
        symbol, unless = f"Cache.{node.value.attr}", facts.Supplied(node.value.attr, to_cache=True)
        scope.report(
            node.value,
            symbol,
            crashes=~change.works,
            error="AttributeError",
            change=change,
            unless=unless,
            edit=Rewrite.CACHE,
        )
    if scope.keep and node.attr == "__name__":
        attention.port_class_name(scope, node)
    elif scope.keep and isinstance(receiver, Instance):
        caches.port_use(scope, node.value, receiver, node.attr)
    elif scope.keep and isinstance(receiver, Stock):
        caches.port_call_of_a_base(scope, node, receiver)
    if node.attr in config_attributes.SETTINGS and isinstance(node.ctx, ast.Load):
        config_attributes.check(scope, node, receiver)
    if node.attr in encode_plus.NAMES:
        encode_plus.check(scope, node)
    value = read_attribute(scope, node, receiver, node.attr)
    # Anyone may call a public method, also on an object that the scan does not know.
    return scope.note_use(value) if isinstance(receiver, OwnModule) or node.attr[0] == "_" else value


def _subscript(scope: Scope, node: ast.Subscript) -> Value:
    container, index = evaluate(scope, node.value), evaluate(scope, node.slice)
    rope_scaling.check(scope, node, text_of(index))
    if (path := path_of(node)) in scope.names:
        return scope.names[path]
    if constants.is_concrete(container):
        return constants.compute(
            lambda items, key: items[slice(*key) if isinstance(key, tuple) else key], [container, index], scope.reach
        )
    return read_item(scope, node, settled(container, scope.reach), index)


def _slice(scope: Scope, node: ast.Slice) -> Value:
    ends = [evaluate(scope, end) if end else NONE for end in (node.lower, node.upper, node.step)]
    return constants.compute(lambda *found: found, ends, scope.reach) if node.lower or node.upper else None


def _sequence(scope: Scope, node: ast.Tuple | ast.List) -> Value:
    items = [evaluate(scope, item) for item in node.elts]
    attention.note_classes(scope, items)
    if not items or any(isinstance(item, ast.Starred) for item in node.elts):
        return items[0] if len(items) == 1 and items[0] else Plain.SEQUENCE
    return constants.compute(lambda *found: found, items, scope.reach) or Items(tuple(items), is_record=True)


def _starred(scope: Scope, node: ast.Starred) -> Value:
    value = settled(evaluate(scope, node.value), scope.reach)
    return ENTRIES if stock.is_cache(value) and element(scope, node.value, value) else None


def _binary(scope: Scope, node: ast.BinOp) -> Value:
    # A long sum is a deep tree, which a loop walks without running out of stack.
    operands: list[ast.expr] = []
    left: ast.expr = node
    while isinstance(left, ast.BinOp):
        check_added_mask(scope, left, left.op, left.right)
        operands.append(left.right)
        left = left.left
    value = evaluate(scope, left)
    for operand in (left, *operands):
        generation_defaults.check(scope, operand)
    for operand in reversed(operands):
        value = joined(value, evaluate(scope, operand))
    return value


def _class_test(scope: Scope, test: ast.expr, subject: ast.expr, classes: ast.expr, is_match: bool) -> Value:
    before, path = evaluate(scope, subject), path_of(subject) or ""
    tested = settled(evaluate(scope, classes), scope.reach)
    attention.port_class_test(scope, test, list(tested.items) if isinstance(tested, Items) else [tested])
    inside, outside = narrowed_by_class(before, tested)
    kinds = inside, None if "." in path else outside
    return ClassTest(path, before, *(kinds if is_match else kinds[::-1])) if path else None


def _compare(scope: Scope, node: ast.Compare) -> Value:
    if tested := as_isinstance(node):
        return _class_test(scope, node, *tested)
    values = [evaluate(scope, side) for side in (node.left, *node.comparators)]
    (left, right), sign = values[:2], type(node.ops[0])
    for side in (node.left, *node.comparators) if sign in (ast.Lt, ast.LtE, ast.Gt, ast.GtE) else ():
        generation_defaults.check(scope, side)
    found: Value = None
    if len(values) == 2 and sign in (ast.Is, ast.IsNot) and right == NONE:
        found = is_none(left, scope.reach)
    elif (
        len(values) == 2
        and sign in (ast.In, ast.NotIn)
        and (name := text_of(left))
        and not constants.is_concrete(right)
    ):
        found = contains(scope, right, name)
    else:
        steps = [constants.COMPARISONS[type(op)] for op in node.ops]
        return constants.compute(
            lambda *sides: all(step(*sides[i : i + 2]) for i, step in enumerate(steps)), values, scope.reach
        )
    return as_value(*reversed(truth(found, scope.reach))) if sign in (ast.IsNot, ast.NotIn) else found


def _unary(scope: Scope, node: ast.UnaryOp) -> Value:
    if tested := as_isinstance(node):
        return _class_test(scope, node, *tested)
    if isinstance(node.op, ast.Not):
        return as_value(*(branch.reach for branch in branches(scope, node)))
    value = evaluate(scope, node.operand)
    return constants.compute(operator.neg, [value], scope.reach) if isinstance(node.op, ast.USub) else None


def _boolean(scope: Scope, node: ast.BoolOp) -> Value:
    values: list[Value] = []
    true, false = _boolean_branches(scope, node, values)
    objects = [value for value in values if isinstance(value, Instance)]
    return objects[0] if objects and isinstance(node.op, ast.Or) else as_value(true.reach, false.reach)


def _boolean_branches(scope: Scope, node: ast.BoolOp, values: list[Value] | None) -> tuple[Branch, Branch]:
    going, stopped, is_and = Branch(scope.reach), 0, isinstance(node.op, ast.And)
    for operand in node.values:
        true, false = within(scope, going, partial(branches, scope, operand, values)) or (Branch(0), Branch(0))
        on, off = (true, false) if is_and else (false, true)
        going, stopped = Branch(on.reach, going.names | on.names), stopped | off.reach
    return (going, Branch(stopped)) if is_and else (Branch(stopped), going)


def branches(scope: Scope, node: ast.expr, values: list[Value] | None = None) -> tuple[Branch, Branch]:
    """Evaluate a condition, and return what holds where it is true and where it is false."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        true, false = branches(scope, node.operand)
        return false, true
    if isinstance(node, ast.BoolOp):
        return _boolean_branches(scope, node, None if values is None else [])
    stopping_rows.check(scope, node)
    value = evaluate(scope, node)
    # A flag says nothing once its variable has been given another value.
    if isinstance(value, ClassTest) and (as_isinstance(node) or scope.names.get(value.path) == value.before):
        return class_branches(scope, value)
    if values is not None:
        values.append(value)
    elif stock.is_cache(value):  # An empty one used to be false.
        caches.port_use(scope, node, value, "__len__")
    is_typing = isinstance(value, Foreign) and value.name.endswith("TYPE_CHECKING")
    true_reach, false_reach = truth(Const(False) if is_typing else value, scope.reach)
    return Branch(true_reach), Branch(false_reach)


def within(scope: Scope, branch: Branch, work: Callable[[], Any]) -> Any:
    if not branch.reach:
        return None
    reach, names = scope.reach, scope.names
    scope.reach, scope.names = branch.reach, names | branch.names if branch.names else names
    result = work()
    scope.reach, scope.names = reach, names
    return result


def check_guard(scope: Scope, test: ast.expr, otherwise: list[ast.AST]) -> None:
    """A `hasattr` test is stale if the other branch makes no use of the object."""
    for node in test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]:
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "hasattr" and len(node.args) == 2:
            path, name = path_of(node.args[0]), getattr(node.args[1], "value", None)
            inner = [found for part in otherwise for found in ast.walk(part)]
            is_handled = any(
                isinstance(n, ast.Raise) or (isinstance(n, ast.expr) and path_of(n) == path) for n in inner
            )
            if path and isinstance(name, str) and name and not is_handled:
                report_stale(scope, node, _receiver(scope, node.args[0], name), name)


def _conditional(scope: Scope, node: ast.IfExp) -> Value:
    check_guard(scope, node.test, [node.orelse])
    true, false = branches(scope, node.test)
    one, other = (
        within(scope, true, lambda: evaluate(scope, node.body)),
        within(scope, false, lambda: evaluate(scope, node.orelse)),
    )
    return split(
        (true.reach & ~false.reach, one),
        (false.reach & ~true.reach, other),
        (true.reach & false.reach, either(one, other)),
    )


def _comprehension(scope: Scope, node: _Comprehension) -> Value:
    reach, names = scope.reach, scope.names
    scope.names = dict(names)
    result = node.value if isinstance(node, ast.DictComp) else node.elt
    source = None
    for loop in node.generators:
        source = evaluate(scope, loop.iter)
        uses_each = not loop.ifs and not isinstance(result, (ast.IfExp, ast.Name))
        assign(scope, loop.target, element(scope, loop.iter, settled(source, scope.reach), uses_each=uses_each))
        for test in loop.ifs:
            true = branches(scope, test)[0]
            scope.reach, scope.names = true.reach, scope.names | true.names
    if isinstance(node, ast.DictComp):
        evaluate(scope, node.key)
    item = evaluate(scope, result)
    scope.reach, scope.names = reach, names
    if isinstance(result, ast.Call) and getattr(result.func, "id", "") == "int" and constants.is_concrete(source):
        return constants.function("map", [Foreign("int"), source], reach)
    return Plain.OTHER if isinstance(node, ast.DictComp) else sequence_of(item)


def _lambda(scope: Scope, node: ast.Lambda, hook: HookRole | None = None) -> Value:
    given = node.args
    names: dict[str, Value] = {
        name.arg: None for name in (*given.args, *given.kwonlyargs, given.vararg, given.kwarg) if name
    }
    if len(given.args) > 2 and given.args[2].arg in ("kwargs", "kw"):
        names[given.args[2].arg] = Keywords(None, is_hooks=True)
    names |= hook_parameters(scope, [name.arg for name in given.args], hook) if hook else {}
    within(scope, Branch(scope.reach, names), lambda: evaluate(scope, node.body))
    # A lambda that hands everything on stands for the function that it calls.
    is_forwarding = isinstance(node.body, ast.Call) and given.kwarg and isinstance(node.body.func, ast.Name)
    found = evaluate(scope, node.body.func) if is_forwarding and isinstance(node.body, ast.Call) else None
    return found if isinstance(found, Function) else Plain.OTHER


def _walrus(scope: Scope, node: ast.NamedExpr) -> Value:
    scope.names[node.target.id] = value = bounded(evaluate(scope, node.value))
    return value


def _dictionary(scope: Scope, node: ast.Dict) -> Value:
    _parts(scope, node)
    loader_names.check(scope, node)
    return Written(
        tuple(key.value for key in node.keys if isinstance(key, ast.Constant) and isinstance(key.value, str))
    )


def _call(scope: Scope, node: ast.Call) -> Value:
    if tested := as_isinstance(node):
        return _class_test(scope, node, *tested)
    node, is_ported = without_adapter(scope, node)
    function, receiver = node.func, None
    if isinstance(function, ast.Attribute):
        receiver = _receiver(scope, function.value, function.attr)
        callee = _attribute_of(scope, function, receiver)
    else:
        callee = evaluate(scope, function)
    if isinstance(callee, Foreign) and callee.name in ("getattr", "hasattr") and len(node.args) > 1:
        return _by_string(scope, node, callee.name)
    if hook := registered_hook(node, receiver):
        node, hook = port_hook(scope, node, hook)
    arguments = [_lambda(scope, a, hook) if isinstance(a, ast.Lambda) else _argument(scope, a) for a in node.args]
    keywords = {keyword.arg or "": _argument(scope, keyword.value) for keyword in node.keywords}
    site = Site(node, arguments, keywords, is_ported)
    if hook:
        note_hook(scope, next(iter(arguments), None) or keywords.get("hook"), hook)
    elif not is_ported and port_call(scope, site, settled(callee, scope.reach)):
        site = replace(site, is_ported=True)
    if isinstance(function, ast.Attribute) and (result := call_on(scope, site, function, receiver)):
        return result
    callee = settled(callee, scope.reach)
    if isinstance(callee, Function):
        attention.note_classes(scope, [*arguments, *keywords.values()])
        return constants.function(getattr(function, "id", ""), arguments, scope.reach) or call_own(scope, site, callee)
    if isinstance(callee, (Stock, Class, Method, Instance)):
        return call_stock(scope, _with_written_keywords(scope, site), callee)
    if isinstance(callee, Foreign):
        return constants.function(callee.name, arguments, scope.reach) or call_helper(scope, site, callee.name)
    return call_unknown(scope, site)


def _with_written_keywords(scope: Scope, site: Site) -> Site:
    if not isinstance(given := site.keywords.get(""), Written):
        return site
    name = next(path_of(keyword.value) for keyword in reversed(site.node.keywords) if not keyword.arg)
    deleted = (target for node in scope.code.of(ast.Delete) for target in node.targets)
    loses_some = "pop" in scope.code.methods_called_on(name or "") or any(
        chain_of(target) == name for target in deleted
    )
    return site if name and loses_some else site.with_keywords(given.keys)


def _argument(scope: Scope, node: ast.expr) -> Value:
    value = evaluate(scope, node)
    return settled(value, scope.reach) if isinstance(value, Split) and not constants.is_concrete(value) else value


def _by_string(scope: Scope, node: ast.Call, builtin: str) -> Value:
    name = text_of(evaluate(scope, node.args[1]))
    receiver = _receiver(scope, node.args[0], name) if name else evaluate(scope, node.args[0])
    default = evaluate(scope, node.args[2]) if len(node.args) > 2 else None
    if not name:
        if stock.is_cache(receiver) and caches.port_use(scope, node.args[0], receiver, "key_cache"):
            return None
        if stock.is_cache(receiver) or isinstance(receiver, StockModule):
            scope.unresolved_use(node, f"`{builtin}` is given a name that is not known here")
        return None
    if scope.keep and _port_by_string(scope, node.args[0], receiver, name):
        return None
    if builtin == "hasattr":
        return has_attribute(scope, receiver, name)
    if len(node.args) == 2:
        return read_attribute(scope, node, receiver, name)
    if name == "rope_theta":
        config_attributes.check_default(scope, node, receiver)
    found = availability(scope, receiver, name)
    if not found:
        return read_attribute(scope, node, None, name) if name == "past_key_values" else None
    if not isinstance(node.args[2], (ast.Call, ast.Attribute, ast.Name)):
        report_stale(scope, node, receiver, name)
    present = within(scope, Branch(found[0] & scope.reach), lambda: read_attribute(scope, node, receiver, name))
    present = Plain.LAYER_LIST if name == "layers" and stock.is_cache(receiver) else present
    return split((found[0] & scope.reach, present), (~found[0] & scope.reach, default))


def _port_by_string(scope: Scope, holder: ast.expr, receiver: Value, name: str) -> bool:
    """A test for an old member must come out as it did."""
    if stock.kind(receiver) == "attention":
        return attention.port_member(scope, holder, name)
    return caches.port_use(scope, holder, receiver, name)


def assign(scope: Scope, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        scope.names[target.id] = bounded(value)
        for path in [path for path in scope.paths if path.startswith(f"{target.id}.")]:
            scope.names.pop(path, None)
    elif isinstance(target, (ast.Tuple, ast.List)):
        if constants.is_concrete(value):
            parts = [constants.compute(operator.itemgetter(i), [value], scope.reach) for i in range(len(target.elts))]
        else:
            parts = unpack(scope, target, settled(value, scope.reach))
        for item, part in zip(target.elts, parts, strict=True):
            assign(scope, item, part)
    elif isinstance(target, ast.Starred):
        assign(scope, target.value, None)
    elif isinstance(target, ast.Attribute):
        set_rope.check_assigned(scope, target)
        settings_on_config.check(scope, target, value)
        receiver = _receiver(scope, target.value, target.attr)
        attention.check_rotary_written(scope, target, receiver)
        write_attribute(scope, target, receiver, target.attr, settled(value, scope.reach))
        if (stored := path_of(target)) and (isinstance(value, (Instance, Split)) or stored in scope.names):
            scope.names[stored] = bounded(value)
            scope.paths.add(stored)
    elif isinstance(target, ast.Subscript):
        container, key = evaluate(scope, target.value), text_of(evaluate(scope, target.slice))
        loading_keywords.check_collected(scope, target, key or "")
        if isinstance(container, Keywords) and key:
            scope.stored_keys.add(key)
        elif isinstance(container, Items):
            replace_module(scope, container.items[0], Instance(value) if isinstance(value, Class) else value)
        elif (stored := path_of(target)) and (stock.is_cache(value) or stored in scope.names):
            scope.names[stored] = bounded(value)
            scope.paths.add(stored)


_EVALUATORS: dict[type, Callable[[Scope, Any], Value]] = {
    ast.Name: lambda scope, node: scope.note_use(scope.lookup(node.id)),
    ast.Constant: _constant,
    ast.Await: lambda scope, node: evaluate(scope, node.value),
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Starred: _starred,
    ast.Call: _call,
    ast.Tuple: _sequence,
    ast.List: _sequence,
    ast.Dict: _dictionary,
    ast.BinOp: _binary,
    ast.Compare: _compare,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Lambda: _lambda,
    ast.NamedExpr: _walrus,
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), _comprehension),
}
