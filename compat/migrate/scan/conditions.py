"""What a condition says: on which releases it may hold, and what its variables then are."""

import ast
import re
from dataclasses import dataclass, field

from ..changes.entries import change_of
from ..history.timeline import after_first
from . import facts, stock
from .attributes import availability, member_edit
from .containers import given
from .queries import is_call_of, last_name
from .scope import Scope
from .stock import CACHE, DYNAMIC, STATIC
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
    Names,
    Passed,
    Plain,
    Stock,
    StockModule,
    Sure,
    Value,
    cases,
    split,
)

_PICKED = re.compile(r"\.?(self_attn|\w*(Attention|DecoderLayer))")
_SUCCESSORS = {
    "seen-tokens": ("get_seq_length",),
    "get-usable-length": ("get_seq_length",),
    "get-max-length": ("get_max_cache_shape",),
    "get-max-cache-shape": ("get_max_length",),
    "legacy-cache": ("__iter__",),
    "update-causal-mask": ("create_causal_mask", "create_masks_for_generate"),
}


@dataclass
class Branch:
    reach: int
    names: dict[str, Value] = field(default_factory=dict)


def truth(value: Value, reach: int) -> tuple[int, int]:
    """Return the releases on which a value may be true, and those on which it may be false."""
    true = false = 0
    for mask, case in cases(value, reach):
        if isinstance(case, Passed):
            true, false = true | mask & case.mask, false | mask
        elif isinstance(case, Const):
            true, false = (true | mask, false) if case.value else (true, false | mask)
        else:
            true, false = (
                true | mask,
                false | mask * (not isinstance(case, (Stock, StockModule, Class, Function, Method))),
            )
    return true, false


def as_value(true: int, false: int) -> Value:
    return split((true & ~false, Const(True)), (false & ~true, Const(False)), (true & false, None))


def is_none(value: Value, reach: int) -> Value:
    parts: list[tuple[int, Value]] = []
    for mask, case in cases(value, reach):
        if isinstance(case, Passed):
            parts += [(mask & case.mask, Const(False)), (mask & ~case.mask, Const(True))]
        else:
            is_decided = isinstance(case, (Const, Stock, StockModule, Class, Function, Method))
            is_decided |= case in (Plain.KEY_LIST, Plain.LAYER_LIST)
            parts.append((mask, Const(case == NONE) if is_decided else None))
    return split(*parts)


def has_attribute(scope: Scope, receiver: Value, name: str) -> Value:
    found = availability(scope, receiver, name)
    return as_value(found[0] & scope.reach, found[1] & scope.reach) if found else None


def contains(scope: Scope, container: Value, name: str) -> Value:
    if isinstance(container, Keywords) and (mask := given(scope, container, name)):
        is_certain = container.to is not None or name == "position_embeddings"
        return as_value(mask & scope.reach, scope.reach & ~mask if is_certain else scope.reach)
    if isinstance(container, Names) and not container.are_parameters:
        return has_attribute(scope, container.of, name)
    if not isinstance(container, Names):
        return None
    function = container.of
    if isinstance(function, Stock):
        forms = stock.member(function, "__init__") or stock.HISTORY.definitions(function.module, function.name)
    elif isinstance(function, Method) and isinstance(function.owner.of, Stock):
        forms = stock.member(function.owner.of, function.name)
    else:
        scope.tests_a_signature = True
        return None
    mask = sum(
        found for found, signature in stock.signatures(forms) if name in signature.positional + signature.keyword_only
    )
    return as_value(mask & scope.reach, ~mask & scope.reach) if forms else None


def narrowed_by_class(value: Value, tested: Value) -> tuple[Value, Value]:
    """Return what a value is where `isinstance` holds, and where it does not."""
    classes = list(tested.items) if isinstance(tested, Items) else [tested]
    kinds = [Instance(found) if isinstance(found, (Stock, Class)) else found for found in classes]
    kinds = [found.owner if isinstance(found, Method) else found for found in kinds]
    if all(isinstance(found, Foreign) for found in kinds):
        is_module = any(isinstance(found, Foreign) and found.name.endswith("Module") for found in kinds)
        return value if is_module else Plain.OTHER, None if isinstance(value, Plain) else value
    first = next((found for found in kinds if isinstance(found, Instance)), None)
    if first is None:
        return None, value
    if CACHE in classes:
        return (value if stock.is_cache(value, Sure.KNOWN) else first) if len(classes) == 1 else value, Plain.OTHER
    if first.of == DYNAMIC:  # The rest are tuples, or caches of a fixed size.
        return first, Instance(STATIC, Sure.NAMED)
    return first if len(classes) == 1 else Instance(first.of, Sure.LIKELY), value


def as_isinstance(node: ast.expr) -> tuple[ast.expr, ast.expr, bool] | None:
    """Return the object and the classes that an expression tests, and whether it is true where they match."""
    match node:
        case ast.Call(func=ast.Name(id="isinstance"), args=[subject, ast.BinOp(left=left, right=right)]):
            return subject, ast.Tuple([left, right]), True
        case ast.Call(func=ast.Name(id="isinstance"), args=[subject, classes]):
            return subject, classes, True
        case ast.Compare(left=ast.Call(func=ast.Name(id="type"), args=[subject]), ops=[sign], comparators=[classes]):
            return subject, classes, isinstance(sign, (ast.Is, ast.Eq, ast.In))
        case ast.UnaryOp(op=ast.Not(), operand=operand) if inner := as_isinstance(operand):
            return inner[0], inner[1], not inner[2]
    return None


def class_branches(scope: Scope, test: ClassTest) -> tuple[Branch, Branch]:
    def where(value: Value) -> Branch:
        # Only a match says something of an attribute.
        return Branch(scope.reach, {test.path: value} if value or "." not in test.path else {})

    return where(test.if_true), where(test.if_false)


def picked_module(scope: Scope, test: ast.expr) -> dict[str, Value]:
    """Follow a loop over a model's modules that picks some by their names."""
    while isinstance(test, ast.BoolOp):
        test = test.values[0]
    match test:
        case (
            ast.Call(ast.Attribute(attr="endswith"), [ast.Constant(str(text))])
            | ast.Compare(ast.Constant(str(text)), [ast.In()], [ast.Attribute(attr="__name__")])
            | ast.Compare(ast.Attribute(attr="__name__"), [ast.Eq()], [ast.Constant(str(text))])
        ) if _PICKED.fullmatch(text):
            targets = (loop.target for loop in scope.code.loops if is_call_of(loop.iter, "modules", "named_modules"))
            names = (last_name(target.elts[-1] if isinstance(target, ast.Tuple) else target) for target in targets)
            part = stock.part(scope.model, "layer" if "Layer" in text else "attention")
            return {name: Instance(part, Sure.NAMED) for name in names if scope.names.get(name, Plain.OTHER) is None}
    return {}


def report_stale(scope: Scope, node: ast.expr, receiver: Value, name: str) -> None:
    """Report a test for an old name that just turns false, where nothing near it knows the new one."""
    bases = stock.stock_bases(receiver.of) if isinstance(receiver, Instance) else []
    found = availability(scope, receiver, name)
    if not bases or not found or not (change := change_of(f"{bases[0].name}.{name}")):
        return
    lost = after_first(found[0]) & ~found[0]
    code = scope.code
    is_fixed = code.mentions(*_SUCCESSORS.get(change.name, ())) or (
        "kvcompat" in code.names and "port" not in code.names
    )
    if change.name not in _SUCCESSORS:
        is_fixed = is_fixed or "layers" in code.attributes | code.keys
    is_fixed = is_fixed or (change.name == "legacy-cache" and bool(code.calls_ending("Cache")))
    if not is_fixed:
        scope.report(
            node,
            f"{bases[0].name}.{name}",
            silent=lost,
            about=receiver,
            unless=facts.Supplied(name, to_cache=stock.is_cache(receiver)),
            edit=member_edit(scope, node, receiver, name) if isinstance(receiver, Instance) else None,
        )
