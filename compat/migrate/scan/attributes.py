"""Judges reading an attribute of a module, a class or an object."""

import ast
import re
from dataclasses import replace

from ..changes.entries import change_of
from ..history.api import Form, union
from . import deprecations, facts, stock
from .edits import Edit, Rewrite
from .porting import attention, caches, imports
from .scope import Node, Scope
from .stock import ALL, CACHE, CHANGES, DYNAMIC, HISTORY
from .values import (
    Class,
    Const,
    Foreign,
    Instance,
    Items,
    Method,
    Names,
    OwnModule,
    Passed,
    Plain,
    Stock,
    StockModule,
    Sure,
    Value,
    lineage,
    split,
)

LISTS = ("key_cache", "value_cache")
CACHE_NAME = re.compile(r"(?i)(^|_)(past(_key_?values?|_kvs?)?|pkv|kv_?cache|cache|kv)$")

# Hardly anything but a cache of transformers has these.
_ONLY_A_CACHE = re.compile(
    r"(key|value)_cache|_?seen_tokens|get_(usable_length|max_cache_shape)|(to|from)_legacy_cache|cache_processor"
    r"|_quantized_(key|value)_cache|from_batch_splits"
)
# transformers overrides these on some releases only, and torch has them on all.
_OF_EVERY_MODULE = ("__call__", "__setattr__", "to", "cuda", "half", "float", "train", "eval", "load_state_dict")
_VISION_LANGUAGE_PARTS = ("language_model", "vision_tower", "multi_modal_projector", "visual")
_NEW_PLACES = [f"model.model.{part}" for part in _VISION_LANGUAGE_PARTS]
_TRAINING_ARGUMENTS = Stock("training_args", "TrainingArguments")
_PASSED_CHANGES = {"cache_position": "cache-position", "cache_kwargs": "update-arguments"}
_PASSED_CHANGES |= {"position_embeddings": "position-embeddings", "get_mask_sizes(cache_position)": "mask-sizes"}


def transformers_version() -> Value:
    return split(*((1 << index, Const(str(release))) for index, release in enumerate(HISTORY.timeline.releases)))


def of_module(module: StockModule, name: str) -> tuple[int, Value]:
    """Return the releases that have a name, with 0 for one that the history does not know, and its value."""
    inner = f"{module.name}.{name}".lstrip(".")
    if inner == "__version__":
        return ALL, transformers_version()
    mask = HISTORY.exists(module.name, name)
    if HISTORY.names(inner):
        return HISTORY.exists(inner) | mask, StockModule(inner)
    if mask and module.name != "models":
        return mask, stock.canonical(module.name, name)
    return mask, StockModule(inner) if name.islower() else Foreign(stock.dotted(inner))


def read_from_module(scope: Scope, node: Node, module: StockModule, name: str, error: str) -> Value:
    mask, value = of_module(module, name)
    if mask:
        judged = HISTORY.exists(module.name) or ALL
        scope.report(
            node,
            stock.dotted(module.name, name),
            crashes=~mask,
            error=error,
            judged=judged,
            unless=facts.SuppliedToModule(module.name, name),
            edit=imports.name_edit(scope, node, module.name, name) if scope.reach & judged & ~mask else None,
        )
        deprecations.check(scope, node, stock.dotted(module.name, name))
    elif module.name.startswith("models.") and ".modeling_" in module.name and not HISTORY.names(module.name):
        scope.unresolved_use(
            scope.statement or node, f"the history does not cover the names in {stock.dotted(module.name)}"
        )
    family = name if module.name == "models" else stock.family_of(value) if isinstance(value, Stock) else ""
    if family and family not in scope.file.families:
        scope.file.families.append(family)
    return value


def guess_receiver(scope: Scope, node: ast.expr, name: str) -> Instance | None:
    """Take an object of unknown class for one of transformers', where the names leave little doubt."""
    own_name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
    if own_name != "self" and (found := _guess_model(scope, node, name)):
        return Instance(found, Sure.NAMED)
    if own_name == "training_args" and scope.file.code.has_name("TrainingArguments|HfArgumentParser"):
        return Instance(_TRAINING_ARGUMENTS, Sure.NAMED)
    if not stock.cache_class_with(name):
        return None
    if own_name.startswith("past_key_value") and name not in ("device", "dtype"):  # Any tensor has those two.
        return Instance(CACHE, Sure.NAMED)
    is_telling = bool(_ONLY_A_CACHE.fullmatch(name))
    if name == "layers" and scope.node and own_name not in ("", "self"):
        # What is asked for the old lists too is a cache, so that a test for `layers` guards them.
        is_telling = scope.code.has_path(*(f"{own_name}.{side}" for side in LISTS))
    is_named = (
        CACHE_NAME.search(own_name)
        and (name == "layers" or change_of(f"Cache.{name}"))
        and scope.knows(facts.USES_TRANSFORMERS)
    )
    if not is_telling and not is_named:
        if name not in ("crop", "reset"):
            caches.port_use(scope, node, None, name)
        return None
    if (
        (own_name == "self" and scope.owner)
        or scope.knows(facts.DefinedByPlainClass(name))
        or _is_another_engine(scope, own_name)
    ):
        if not caches.port_use(scope, node, None, name) and is_telling:
            scope.unresolved_use(node, f"`{name}` may be that of a transformers cache, or of another class")
        return None
    return Instance(CACHE, Sure.NAMED)


def _guess_model(scope: Scope, node: ast.expr, name: str) -> Stock | None:
    if (
        name in _VISION_LANGUAGE_PARTS
        and getattr(node, "id", "") == "model"
        and not any(place in path for path in scope.file.code.paths for place in _NEW_PLACES)
    ):
        models = (stock.part(family, "conditional") for family in scope.file.families)
        named = (model for model in models if stock.family_of(model) in scope.file.families)
        return next((model for model in named if stock.member(model, name)), None)
    is_a_flag = name in ("_use_sdpa", "_use_flash_attention_2")
    if is_a_flag or (name[0] == "_" and len(name) > 9 and name[1] != "_"):
        for model in (stock.part(scope.model, "lm"), stock.part(scope.model, "body")):
            if any(is_a_flag or form.kind == "def" for form in stock.member(model, name)):
                return model
    return None


def _is_another_engine(scope: Scope, own_name: str) -> bool:
    return not CACHE_NAME.search(own_name) and scope.file.source.imports_another_engine


def lookup(scope: Scope, owner: Instance, name: str) -> tuple[Stock, tuple[Form, ...]] | None:
    """Find the stock class that an attribute is inherited from, unless the project defines it."""
    classes = lineage(owner.of)[owner.is_super :]
    for found in classes:
        if isinstance(found, Class) and (name in found.methods or (name in found.attributes and not owner.is_super)):
            return None
    bases = [base for base in classes if isinstance(base, Stock)]
    if owner.of == CACHE and name != "__init__":
        bases = [stock.cache_class_with(name) or CACHE]
    elif owner.of == stock.PRETRAINED:
        bases.append(stock.GENERATION)
    forms = tuple(form for base in bases for form in stock.member(base, name))
    return next(((base, forms) for base in bases if stock.member(base, name)), None)


def is_judged(owner: Instance, base: Stock, name: str) -> bool:
    """A model of unknown class may well have what Llama lost, unless all of its kind lost it."""
    if (name in _OF_EVERY_MODULE or stock.has_unknown_base(owner.of)) and stock.kind_of(base) != "cache":
        return False
    if owner.sure is Sure.KNOWN or stock.kind_of(base) == "cache":
        return True
    if base == _TRAINING_ARGUMENTS or name in _VISION_LANGUAGE_PARTS:
        return True
    return name[0] == "_" or change_of(f"{base.name}.{name}") is not None


def availability(scope: Scope, receiver: Value, name: str) -> tuple[int, int] | None:
    """Return the releases on which `hasattr` may be true, and may be false."""
    if isinstance(receiver, StockModule):
        mask = of_module(receiver, name)[0]
        return (mask, ALL & ~mask) if mask else None
    owner = Instance(receiver) if isinstance(receiver, (Stock, Class)) else receiver
    if not isinstance(owner, Instance) or not (found := lookup(scope, owner, name)):
        return None
    mask = union(found[1])
    is_certain = found[0] == DYNAMIC if owner.of == CACHE else owner.sure > Sure.NAMED
    return mask, ALL & ~mask if is_certain else ALL


def read_attribute(scope: Scope, node: ast.expr, receiver: Value, name: str) -> Value:
    match receiver:
        case StockModule():
            return read_from_module(scope, node, receiver, name, "AttributeError")
        case Foreign():
            return Foreign(f"{receiver.name}.{name}")
        case OwnModule():
            return scope.resolved(scope.file.project.exports(receiver.path, name))
        case Passed():
            use_passed(scope, node, receiver, "AttributeError")
            return None
        case Names(are_parameters=True):
            return receiver
        case Stock() | Class():
            found = _of_instance(scope, node, Instance(receiver), name, is_class=True)
            return replace(found, is_bound=False) if isinstance(found, Method) else found
        case Instance():
            return _of_instance(scope, node, receiver, name)
        case None:
            attention.port_unknown_holder(scope, node, name)
            return _by_name(scope, node, name)
    return None


def use_passed(scope: Scope, node: Node, value: Passed, error: str) -> None:
    change, edit = CHANGES[_PASSED_CHANGES[value.name]], scope.adapter if value.name == "cache_position" else None
    scope.report(node, value.name, crashes=~value.mask, error=error, change=change, edit=edit)


def _by_name(scope: Scope, node: ast.expr, name: str) -> Value:
    receiver = node.value if isinstance(node, ast.Attribute) else None
    if name == "past_key_values":
        return Instance(CACHE, Sure.NAMED if getattr(receiver, "id", "") == "self" else Sure.LIKELY)
    if (
        name not in ("self_attn", "layers", "rotary_emb")
        or receiver is None
        or scope.file.source.imports_another_engine
    ):
        return None
    holder = getattr(receiver, "attr", None) or getattr(receiver, "id", "")
    if name == "layers":
        is_a_models = re.search(r"(?i)model|body|decoder|backbone", holder)
        return Items((Instance(stock.part(scope.model, "layer"), Sure.NAMED),)) if is_a_models else None
    if holder == "self" or not scope.knows(facts.USES_TRANSFORMERS):
        return None
    return Instance(stock.part(scope.model, "attention" if name == "self_attn" else "rotary"), Sure.NAMED)


def _of_instance(scope: Scope, node: ast.expr, owner: Instance, name: str, *, is_class: bool = False) -> Value:
    if name in ("__class__", "__dict__"):
        return Names(owner) if name == "__dict__" else owner.of if owner.sure is Sure.KNOWN else Method(owner, name)
    for own in lineage(owner.of)[owner.is_super :]:
        if isinstance(own, Class) and name in own.methods:
            return own.methods[name]
        if isinstance(own, Class) and (known := scope.recall(facts.Attribute(own.place, name))):
            return known
    found = lookup(scope, owner, name)
    if found is None:
        is_inherited = bool(stock.stock_bases(owner.of))
        if is_inherited and name in ("__init__", "from_pretrained", "to", "eval", "cuda", "half", "float", "reset"):
            return Method(owner, name)
        is_guess = isinstance(owner.of, Stock) and owner.sure < Sure.KNOWN
        is_own = isinstance(owner.of, Class) and name in owner.of.attributes
        if stock.has_unknown_base(owner.of) and _ONLY_A_CACHE.fullmatch(name) and not is_own:
            scope.unresolved_use(
                node, f"`{name}` may be inherited from transformers through a base that was not scanned"
            )
        return _by_name(scope, node, name) if is_guess else None
    base, forms = found
    if is_judged(owner, base, name) and name != "__init__" and not _is_taken_care_of(scope, node, owner, name):
        is_cache = stock.kind_of(base) == "cache"
        is_loose = (owner.of == CACHE and not change_of(f"Cache.{name}")) if is_cache else owner.sure is Sure.NAMED
        unless: facts.Fact[bool] = facts.Supplied(name, to_cache=is_cache or is_class)
        if is_loose and not is_class:
            unless = facts.Defined(name)
        hidden = stock.hidden_in_a_base(base)  # A member that went just as such a base came has moved into it.
        symbol = f"{'Cache' if owner.of == CACHE and base == DYNAMIC else base.name}.{name}"
        scope.report(
            node,
            symbol,
            crashes=~union(forms),
            error="AttributeError",
            judged=stock.exists(base) & ~(0 if hidden & union(forms) else hidden),
            edit=member_edit(scope, node, owner, name, is_class=is_class) if scope.reach & ~union(forms) else None,
            change=CHANGES["generation-mixin"] if _moved_to_the_mixin(owner, base, name) else None,
            about=owner,
            unless=unless,
        )
        deprecations.check(scope, node, max(forms).name)
    return _held(owner, base, forms, name)


def member_edit(
    scope: Scope, node: Node, owner: Instance, name: str, *, is_class: bool = False
) -> Edit | Rewrite | None:
    if stock.is_cache(owner):
        return caches.member_edit(scope, node, owner, name, is_class=is_class)
    return (
        attention.member_edit(scope, node, owner, name) if stock.kind(owner) == "attention" and not is_class else None
    )


def _moved_to_the_mixin(owner: Instance, base: Stock, name: str) -> bool:
    """The user's model would have the method on the newest release if it derived from GenerationMixin."""
    is_users_model = isinstance(owner.of, Class) and bool(stock.derives(base, stock.PRETRAINED))
    return is_users_model and union(stock.member(stock.GENERATION, name)) > ALL >> 1


def _is_taken_care_of(scope: Scope, node: ast.expr, owner: Instance, name: str) -> bool:
    """The function sets the attribute itself, or is a wrapper's method that only old callers reach."""
    is_own = getattr(getattr(node, "value", None), "id", "") == "self" or owner.is_super
    if stock.is_cache(owner):
        return not is_own and bool(scope.role) and scope.role == name
    if owner.of == _TRAINING_ARGUMENTS:
        return any(isinstance(target, ast.Attribute) and target.attr == name for target, _ in scope.code.assignments)
    return is_own and bool(scope.code.values_of(f"self.{name}"))


def _held(owner: Instance, base: Stock, forms: tuple[Form, ...], name: str) -> Value:
    if name in LISTS:
        return Plain.KEY_LIST if stock.kind_of(base) == "cache" else None
    if name in ("self_attention_cache", "cross_attention_cache"):
        return Instance(CACHE, Sure.LIKELY)
    if name == "args" and base.module.startswith("trainer"):
        return Instance(_TRAINING_ARGUMENTS, Sure.NAMED)
    form = max(forms, key=lambda form: (bool(form.detail), form.mask))
    if form.kind in ("def", "abstract"):
        return Method(owner, name)
    if form.kind != "attribute" or not form.detail:
        return None
    held = Instance(Stock(form.module, form.detail.strip("[]")), owner.sure)
    return Items((held,)) if form.detail.startswith("[") else held
