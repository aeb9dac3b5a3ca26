"""Turns `def` and `class` into values, and walks a function's body in the role that it has."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence

from ..history.extraction.definitions import statements
from ..history.signatures import Signature
from . import facts, stock
from .attributes import LISTS
from .constants import is_concrete
from .expressions import evaluate
from .overrides import check_class, check_function
from .porting.caches import OLD_BASE, port_base
from .porting.functions import check_wrapper, port_function
from .queries import chain_of, last_name
from .roles import Definition, annotated_value, bind_parameters, find_role, is_called_by_transformers
from .rules.config_attributes import note_settings
from .scope import ClassDefinition, Scope
from .values import Class, Foreign, Function, Instance, Items, Split, Stock, Sure, Value, settled, split

Walk = Callable[[Scope, Sequence[ast.stmt]], None]

_MAY_BE_STOCK = re.compile(r"^transformers\.models\.|^(?!kvcompat).*(Cache|PreTrainedModel|GenerationMixin)$")
_CONTAINERS = re.compile(r"(?i)list|tuple|dict|type|callable|sequence|iter\w+|mapping|set")


def _function(scope: Scope, node: Definition) -> Function:
    parameters = tuple(name.arg for name in (*node.args.posonlyargs, *node.args.args))
    is_static = any(getattr(decorator, "id", "") == "staticmethod" for decorator in node.decorator_list)
    return Function((scope.file.source.path, node.lineno), parameters, Signature.of(node, is_method=not is_static))


def define_function(scope: Scope, node: Definition) -> None:
    for part in (*node.decorator_list, *node.args.defaults):
        evaluate(scope, part)
    is_property = any("property" in chain_of(decorator) for decorator in node.decorator_list)
    function = _function(scope, node)
    scope.names[node.name] = None if is_property else function
    inner = Scope(scope.file, scope.reach, {}, scope.parent if scope.is_class else scope, node)
    inner.places = (*scope.places, function.place)
    inner.owner = scope.owner if scope.is_class else None
    inner.family = stock.family_in(node.name) or scope.family
    scope.file.deferred.append((inner, node, function))


def _assigned_on_self(body: Sequence[ast.stmt]) -> Iterator[str]:
    for node in body:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name("self"), "register_buffer"), [ast.Constant(str(name)), *_])):
                yield name
        for target in (
            node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else ()
        ):
            for item in target.elts if isinstance(target, ast.Tuple) else [target]:
                if isinstance(item, ast.Attribute) and getattr(item.value, "id", "") == "self":
                    yield item.attr
        for field in ("body", "orelse", "handlers", "finalbody") if hasattr(node, "body") else ():
            yield from _assigned_on_self(getattr(node, field, ()))


def define_class(scope: Scope, node: ast.ClassDef, walk: Walk) -> None:
    bases = tuple(settled(evaluate(scope, base), scope.reach) for base in node.bases)
    bases = tuple(OLD_BASE if port_base(scope, *given) else given[1] for given in zip(node.bases, bases, strict=True))
    # A base from a package that was not scanned may itself derive from transformers.
    bases = tuple(None if isinstance(base, Foreign) and _MAY_BE_STOCK.search(base.name) else base for base in bases)
    members = list(statements(node.body))
    is_plain = not any(stock.stock_bases(base) for base in bases if isinstance(base, (Stock, Class)))
    attributes: set[str] = set()
    for member in members:
        if isinstance(member, (ast.FunctionDef, ast.AsyncFunctionDef)):
            # Rebinding an inherited list, as a `crop` does, does not make it the class's own.
            inherited = () if member.name == "__init__" or is_plain else (*LISTS, "_seen_tokens", "seen_tokens")
            attributes |= {name for name in _assigned_on_self(member.body) if name not in inherited}
        elif isinstance(member, ast.AnnAssign) and isinstance(member.target, ast.Name):
            attributes.add(member.target.id)
    used = frozenset(
        part.attr for part in ast.walk(node) if type(part) is ast.Attribute and getattr(part.value, "id", "") == "self"
    )
    own = Class((scope.file.source.path, node.lineno), node.name, bases, {}, frozenset(attributes), used)
    inner = Scope(scope.file, scope.reach, {}, scope, owner=own, family=scope.family, is_class=True)
    inner.family = next(filter(None, map(stock.family_of, stock.stock_bases(own))), scope.family)
    inner.places = (*scope.places, own.place)
    walk(inner, node.body)
    own.methods.update({name: value if isinstance(value, Function) else None for name, value in inner.names.items()})
    for name in (*own.methods, *own.attributes):
        scope.learn(facts.Defined(name))
        if is_plain and stock.cache_class_with(name):
            scope.learn(facts.DefinedByPlainClass(name))
    scope.statement = node
    check_class(scope, node, own)
    note_settings(scope, node, own)
    if not scope.places:
        scope.file.classes.append(ClassDefinition(node, own, scope.reach))
    scope.names[node.name] = own


def annotation(scope: Scope, node: ast.expr) -> Value:
    return annotated_value(list(_named_in(scope, node)))


def _named_in(scope: Scope, node: ast.expr) -> Iterator[Value]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield from map(
            scope.lookup, re.findall(r"\w+", node.value) if "[" not in node.value.removeprefix("Optional[") else ()
        )
    elif isinstance(node, ast.Subscript) and not _CONTAINERS.fullmatch(last_name(node.value)):
        yield from _named_in(scope, node.slice)
    elif isinstance(node, (ast.Tuple, ast.BinOp)):
        for part in node.elts if isinstance(node, ast.Tuple) else (node.left, node.right):
            yield from _named_in(scope, part)
    elif isinstance(node, (ast.Name, ast.Attribute)):
        yield settled(evaluate(scope, node), scope.reach)


def walk_function(scope: Scope, node: Definition, function: Function, walk: Walk) -> None:
    scope.reach = reach = scope.reach & scope.file.reach
    scope.statement = node
    role = find_role(scope, node, function)
    if role:
        base = stock.stock_bases(role.owner.of)[0]
        scope.role, scope.family = role.name, stock.family_of(base) or scope.family
        if role.name == "forward" and stock.kind_of(base) == "attention" and is_called_by_transformers(scope, role):
            scope.attends_for = base
        port_function(scope, node, base)
        for name in scope.code.methods_called_on("self"):
            if name.startswith("_"):
                scope.learn(facts.CalledOnSelf(name))
    given = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
    bind_parameters(
        scope, node, function, role, {a.arg: annotation(scope, a.annotation) for a in given if a.annotation}
    )
    if scope.owner and node.name == "__init__" and isinstance(config := scope.names.get("config"), Instance):
        scope.learn(facts.Attribute(scope.owner.place, "config"), config)  # A model's base keeps it under that name.
    walk(scope, node.body)
    scope.reach, scope.statement = reach, node
    if scope.keep and not role:
        check_wrapper(scope, node)
    if role:
        check_function(scope, node, function.signature, role)
    _learn_result(scope, node, function)


def _caches_in(value: Value) -> Items | None:
    """Keep of a returned tuple only where its caches are."""
    if not isinstance(value, Items) or not value.is_record:
        return None
    caches = tuple(item if stock.is_cache(item, Sure.LIKELY) else None for item in value.items)
    return Items(caches, is_record=True) if any(caches) else None


def _learn_result(scope: Scope, node: Definition, function: Function) -> None:
    results = [value for _, _, value in scope.returns]
    match node.body[-1]:
        case ast.Return(ast.Call(ast.Name("hasattr"), [ast.Name(subject), ast.Constant(name)])) if len(results) == 1:
            if subject == next((found for found in function.parameters if found not in ("self", "cls")), None):
                scope.learn(facts.AsksFor(function.place), str(name))
    if results and all(isinstance(value, (Instance, Function)) for value in results) and len(set(results)) == 1:
        if (
            not isinstance(results[0], Instance)
            or (stock.stock_bases(results[0].of) and results[0].sure > Sure.NAMED)
            or stock.kind(results[0]) == "lm"
        ):
            scope.learn(facts.ReturnValue(function.place), results[0])
    elif len(shapes := {_caches_in(value) for value in results if value is not None}) == 1 and None not in shapes:
        scope.learn(facts.ReturnValue(function.place), shapes.pop())
    elif not function.parameters and all(map(is_concrete, results)):
        masks = [mask for _, mask, _ in scope.returns]
        result = split(*((mask, value) for _, mask, value in scope.returns))
        if isinstance(result, Split) and sum(masks) == scope.reach:  # A helper that tests the version.
            scope.learn(facts.ReturnValue(function.place), result)
