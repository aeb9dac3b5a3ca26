"""Finds the keywords that `from_pretrained` no longer takes, and so hands to the model's constructor."""

import ast
import re

from .. import facts, stock
from ..porting.calls import flash_keyword_edit
from ..queries import chain_of, is_constant, keyword_of, path_of
from ..scope import Node, Scope
from ..sites import Site
from ..stock import CHANGES
from ..values import Class, Function, Stock, Value

_LOADS_A_MODEL = re.compile(r"(Model\w*|For[A-Z]\w+)\.from_pretrained$")
_CHANGES = {"load_in_8bit": "load-in-bits", "load_in_4bit": "load-in-bits", "use_flash_attention_2": "use-flash"}


def check(scope: Scope, site: Site, receiver: Value) -> None:
    """`receiver` is the class whose `from_pretrained` is called."""
    if not is_model_class(receiver):
        return
    _report(scope, site, is_direct=True)
    rest = scope.node.args.kwarg if isinstance(scope.node, ast.FunctionDef) else None
    is_handed_on = rest and any(not given.arg and path_of(given.value) == rest.arg for given in site.node.keywords)
    if is_handed_on and not scope.code.mentions(*_CHANGES):
        scope.learn(facts.PassesToLoader(scope.places[-1]))


def check_wrapper(scope: Scope, site: Site, function: Function) -> None:
    if site.keywords.keys() & _CHANGES.keys() and scope.knows(facts.PassesToLoader(function.place)):
        _report(scope, site)


def _report(scope: Scope, site: Site, *, is_direct: bool = False) -> None:
    for name in sorted(site.keywords.keys() & _CHANGES.keys()):
        edit = flash_keyword_edit(site) if is_direct and name == "use_flash_attention_2" else None
        scope.report_change(site.node, f"from_pretrained({name})", CHANGES[_CHANGES[name]], "TypeError", edit=edit)


def check_collected(scope: Scope, node: Node, name: str) -> None:
    """Judge a keyword that is put into a dictionary, in a function that hands dictionaries to `from_pretrained`."""
    if name not in _CHANGES:
        return
    code = scope.code
    is_taken_out = any(call.args and is_constant(call.args[0], name) for call in code.calls("pop"))
    if is_taken_out or any(keyword_of(call, None) for call in code.calls("BitsAndBytesConfig")):
        return
    if any(
        keyword_of(call, None) and _LOADS_A_MODEL.search(chain_of(call.func)) for call in code.calls("from_pretrained")
    ):
        scope.report_change(node, f"from_pretrained({name})", CHANGES[_CHANGES[name]])


def is_model_class(value: Value) -> bool:
    if isinstance(value, Stock) and value.name.startswith("AutoModel"):
        return True
    return (
        isinstance(value, (Stock, Class))
        and stock.is_model(value)
        and "from_pretrained" not in stock.own_methods(value)
    )
