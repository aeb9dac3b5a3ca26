"""The releases of a change for the model in question. changes.toml has Llama's."""

import re
from collections.abc import Callable

from ..history.api import union
from ..history.locate import definition_of
from ..scan import stock
from ..scan.values import Stock
from .tracebacks import Failure

_WORKS: dict[str, tuple[str, Callable[[Stock], int]]] = {
    "attention-result": ("attention", lambda part: stock.result_used_as(part, "3")),
    "layer-result": ("layer", lambda part: stock.result_used_as(part, "tuple")),
    "keyword-past-key-value": ("attention", lambda part: stock.passed_to(part, "past_key_value")),
    "keyword-past-key-values": ("attention", lambda part: stock.passed_to(part, "past_key_values")),
    "cache-position": ("attention", lambda part: stock.passed_to(part, "cache_position")),
    "position-embeddings": ("attention", lambda part: union(stock.member(part, "rotary_emb"))),
    "attention-attributes": ("attention", lambda part: union(stock.member(part, "num_heads"))),
}
# The history does not show when these reached each model.
_LLAMAS_ONLY = ("tuple-as-past", "traced-cache", "empty-cache", "rotary-seq-len", "rotary-position-ids")


def works_for(change: str, failure: Failure) -> tuple[int, str] | None:
    """Return the releases on which old code works, and whose they are. None means that all models share them."""
    if change not in _WORKS and change not in _LLAMAS_ONLY:
        return None
    if change in _WORKS and (family := _family(failure)) not in ("", "llama"):
        which, works = _WORKS[change]
        part = stock.part(family, which)
        if stock.family_of(part) == family and works(part):
            return works(part), family
    return stock.CHANGES[change].works, "llama"


def _family(failure: Failure) -> str:
    for frame in reversed(failure.frames):
        if inside := re.search(r"transformers[/\\]models[/\\](?!auto\b)(\w+)", frame.path):
            return inside[1]
    for name in re.findall(r"\b[A-Z]\w+(?:Attention|Layer|Model|LM)\b", failure.message):
        if found := definition_of(name, stock.HISTORY):
            return stock.family_of(Stock(found.module, found.name))
    return stock.family_in(" ".join(f"{frame.path} {frame.code}" for frame in failure.frames))
