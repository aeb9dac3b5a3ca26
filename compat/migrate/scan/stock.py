"""The questions that the scan asks of the history."""

import re
from functools import cache

from ..changes.entries import load_changes
from ..history.api import ROOT, Form, load_history, union
from ..history.signatures import Call, Signature, parse_call, parse_signature
from ..history.timeline import any_of
from .values import Class, Instance, Stock, Sure, Value, lineage

HISTORY = load_history()
ALL = HISTORY.timeline.all
CHANGES = load_changes()

CACHE, DYNAMIC, STATIC = (Stock("cache_utils", name) for name in ("Cache", "DynamicCache", "StaticCache"))
PRETRAINED = Stock("modeling_utils", "PreTrainedModel")
GENERATION = Stock("generation.utils", "GenerationMixin")
PREPARE = "prepare_inputs_for_generation"

_PARTS = {
    "attention": "Attention",
    "layer": "DecoderLayer",
    "rotary": "RotaryEmbedding",
    "lm": "ForCausalLM",
    "body": "Model",
    "conditional": "ForConditionalGeneration",
}
_KINDS = {
    "attention": "Attention2?$",
    "layer": "(DecoderLayer|Block)$",
    "rotary": "RotaryEmbedding$",
    "lm": "(ForCausalLM|LMHeadModel|ForConditionalGeneration)$",
    "body": "(?<!PreTrained)Model$",
}
_FAMILIES = sorted((name.split(".")[1] for name in HISTORY.modules if name.count(".") == 2), key=len, reverse=True)
_CACHE_MEMBERS = {name.partition(".")[2] for name in HISTORY.modules["cache_utils"]}
_FAMILY = re.compile(rf"(?<![a-z])({'|'.join(_FAMILIES)})(?![a-z0-9])")


def dotted(*parts: str) -> str:
    return ".".join(filter(None, (ROOT, *parts)))


@cache
def canonical(module: str, name: str) -> Stock:
    """Name a class or a function by the module that has defined it for longest."""
    forms = [form for form in HISTORY.definitions(module, name) if form.kind != "value"]
    best = max(forms, key=lambda form: (form.name == name, form.mask.bit_count()), default=None)
    return Stock(best.module, best.name) if best else Stock(module, name)


def _successor(stock: Stock) -> Stock:
    """Code for a backend's attention class has to move to the plain one, where its other breaks are waiting."""
    return Stock(stock.module, re.sub("(Flash|Sdpa|Flex)Attention2?$", "Attention", stock.name))


@cache
def exists(stock: Stock) -> int:
    return HISTORY.exists(stock.module, stock.name) | HISTORY.exists(stock.module, _successor(stock).name)


@cache
def is_class(stock: Stock) -> bool:
    return any(form.kind in ("class", "opaque") for form in HISTORY.definitions(stock.module, stock.name))


@cache
def hidden_in_a_base(stock: Stock) -> int:
    """The releases from which most of a class's methods are in a base whose members the history does not record."""
    classes = (form for form in HISTORY.definitions(stock.module, stock.name) if form.kind == "class")
    bases = ((form, base) for form in classes for base in HISTORY.definitions(form.module, form.detail))
    hidden = any_of(form.mask & base.mask for form, base in bases if base.kind == "opaque")
    own = (name for name in HISTORY.names(stock.module) if name.startswith(f"{stock.name}.")) if hidden else ()
    first = hidden & -hidden
    stay = [bool(mask & first) for name in own if (mask := HISTORY.exists(stock.module, name)) & first >> 1]
    return hidden if 2 * sum(stay) < len(stay) else 0


@cache
def derives(stock: Stock, base: Stock) -> int:
    return union(form for form in HISTORY.lineage(stock.module, stock.name) if form.name == base.name)


@cache
def kind_of(stock: Stock) -> str:
    if derives(stock, CACHE):
        return "cache"
    is_a_models = stock.module.startswith("models.")
    return next((kind for kind, end in _KINDS.items() if is_a_models and re.search(end, stock.name)), "")


def own_methods(owner: Stock | Class) -> set[str]:
    return {name for own in lineage(owner) if isinstance(own, Class) for name in own.methods}


def stock_bases(owner: Stock | Class) -> list[Stock]:
    return [base for base in lineage(owner) if isinstance(base, Stock)]


def has_unknown_base(owner: Stock | Class) -> bool:
    return any(isinstance(own, Class) and None in own.bases for own in lineage(owner))


def kind(value: Value) -> str:
    bases = stock_bases(value.of) if isinstance(value, Instance) else []
    return kind_of(bases[0]) if bases else ""


def is_cache(value: Value, at_least: Sure = Sure.NAMED) -> bool:
    return isinstance(value, Instance) and value.sure >= at_least and kind(value) == "cache"


def is_model(owner: Stock | Class) -> bool:
    return any(derives(base, PRETRAINED) for base in stock_bases(owner))


def is_plain_config(own: Class) -> bool:
    """It derives from the base of all configurations, and from no model's."""
    return {base.name.lower() for base in stock_bases(own)} == {"pretrainedconfig"} and not has_unknown_base(own)


def family_of(stock: Stock) -> str:
    return stock.module.split(".")[1] if stock.module.startswith("models.") else ""


def family_in(name: str) -> str:
    found = _FAMILY.search(name.lower())
    return found[1] if found else ""


@cache
def part(family: str, which: str) -> Stock:
    """Find a model's attention, layer, body, lm, conditional or rotary class, or else Llama's or LLaVA's."""
    module = f"models.{family}.modeling_{family}"
    wanted = family.replace("_", "") + _PARTS[which].lower()
    name = next((name for name in HISTORY.names(module) if name.replace("_", "").lower() == wanted), None)
    return Stock(module, name) if name else part("llava" if which == "conditional" else "llama", which)


@cache
def member(stock: Stock, name: str) -> tuple[Form, ...]:
    forms, successor = HISTORY.member(stock.module, stock.name, name), _successor(stock)
    if successor == stock:
        return forms
    gone = ~HISTORY.exists(stock.module, stock.name)
    return (*forms, *(form._replace(mask=form.mask & gone) for form in member(successor, name) if form.mask & gone))


@cache
def cache_class_with(name: str) -> Stock | None:
    """For a cache of unknown class, choose the class that an attribute is to be judged by."""
    if name not in _CACHE_MEMBERS:
        return None
    others = (Stock("cache_utils", other) for other in ("QuantizedCache", "EncoderDecoderCache", "HybridCache"))
    having = [stock for stock in (DYNAMIC, STATIC, *others) if member(stock, name)]
    # The base class got a static cache's sizes in 4.54, but code that reads them was written for a static one.
    return STATIC if name in ("max_batch_size", "max_cache_len") else next(iter(having), None)


def signatures(forms: tuple[Form, ...]) -> list[tuple[int, Signature]]:
    return [(form.mask, parse_signature(form.detail)) for form in forms if form.kind in ("def", "abstract")]


@cache
def calls_of(stock: Stock, method: str) -> list[tuple[int, Call]]:
    """List the ways in which transformers calls a method."""
    forms = member(stock, f"{method}()")
    return [(form.mask, parse_call(text)) for form in forms for text in form.detail.split(" | ")]


@cache
def passed_to(stock: Stock, keyword: str) -> int:
    """The releases on which a module's `forward` is given an argument, by name or by position."""
    mask = 0
    for called, call in calls_of(stock, "forward"):
        by_position = [
            m for m, found in signatures(member(stock, "forward")) if keyword in found.positional[: call.positional]
        ]
        mask |= called if keyword in call.keywords else called & sum(by_position)
    return mask


@cache
def result_used_as(stock: Stock, *uses: str) -> int:
    return any_of(called for called, call in calls_of(stock, "forward") if call.result in uses)
