"""Finds code that sets `rope_theta` or `rope_scaling` on one of transformers' configurations."""

import ast
import re

from .. import facts
from ..queries import Code, chain_of, path_of
from ..scope import Node, Scope
from ..sites import Site
from ..stock import ALL, CHANGES
from ..values import NONE

_CHANGES = {"rope_theta": "set-rope-theta", "rope_scaling": "set-rope-scaling"}
# A model's own is left out, since by then RoPE has been made on every release.
_NOT_YET_USED = re.compile(r"(\w+_)?(config|cfg)(\.\w+_config)?")
_CONDITION = "if the model is one of transformers'"


def check_assigned(scope: Scope, target: ast.Attribute) -> None:
    if target.attr in _CHANGES and _NOT_YET_USED.fullmatch(path_of(target.value) or ""):
        _report(scope, target, target.attr, f"config.{target.attr}")


def check_loaded(scope: Scope, site: Site, *, is_model: bool) -> None:
    for name in _CHANGES:
        if site.keywords.get(name, NONE) != NONE:
            _report(scope, site.node, name, f"from_pretrained({name})", always_raises=is_model)


def _keeps_theta(code: Code) -> bool:
    """The new table names the base, or starts as a copy of the old one."""
    copied = [
        value for table in code.of(ast.Dict) for key, value in zip(table.keys, table.values, strict=True) if not key
    ]
    for call in code.calls("dict", "copy", "deepcopy"):
        copied += [
            *call.args[:1],
            getattr(call.func, "value", call),
            *(given.value for given in call.keywords if not given.arg),
        ]
    return "rope_theta" in code.keys or any("rope_scaling" in chain_of(value).split(".")[1:] for value in copied)


def _report(scope: Scope, node: Node, name: str, symbol: str, *, always_raises: bool = False) -> None:
    keeps_theta = name == "rope_scaling" and _keeps_theta(scope.code)
    if keeps_theta or scope.file.code.mentions("rope_parameters") or scope.file.source.imports_another_engine:
        return
    if scope.knows(facts.USES_TRANSFORMERS):
        change = CHANGES[_CHANGES[name]]
        silent = 0 if always_raises else change.silent
        crashes, unless = ALL & ~change.works & ~silent, facts.Configured("rope_theta")
        scope.report(
            node,
            symbol,
            crashes=crashes,
            silent=silent,
            error="TypeError",
            change=change,
            unless=unless,
            condition=_CONDITION,
        )
