"""Finds a model that inherits a stock forward, and builds by hand what the stock constructor used to build."""

import re

from ...history.api import union
from .. import stock
from ..scope import ClassDefinition, Scope
from ..sources import written
from ..stock import CHANGES, HISTORY
from ..values import Class
from .parts import method

# Others that a constructor has gained are copies of the configuration, which no forward reads.
_READ_BY_FORWARD = ("rotary_emb", "rotary_emb_local", "has_sliding_layers")


def check(scope: Scope, found: ClassDefinition) -> None:
    own, constructor = found.value, method(found, "__init__")
    base = next((base for base in stock.stock_bases(own) if stock.kind_of(base) == "body"), None)
    if base is None or constructor is None or "forward" in stock.own_methods(own):
        return
    text = written([constructor])
    if not re.search(r"(PreTrainedModel|Module)\.__init__\(self|super\(\w*Model, self\)", text):
        return
    if re.search(rf"super\(({own.name}, self)?\)\.__init__|\b{base.name}\.__init__|setattr\(self", text):
        return
    built = {name for kind in own.lineage if isinstance(kind, Class) for name in kind.attributes}
    needed = {
        name: union(HISTORY.member(base.module, base.name, name)) for name in _READ_BY_FORWARD if name not in built
    }
    for name, mask in needed.items():
        scope.report(
            constructor,
            f"{base.name}.{name}",
            crashes=mask,
            judged=stock.exists(base),
            change=CHANGES["skipped-constructor"],
        )
