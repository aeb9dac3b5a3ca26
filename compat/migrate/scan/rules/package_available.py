"""Finds a test of what `_is_package_available` returns, which is always true once that is a tuple."""

import ast

from ..queries import is_call_of
from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES
from ..values import text_of

_ALWAYS_THERE = ("transformers", "torch", "numpy", "tokenizers")


def check(scope: Scope, site: Site) -> None:
    if "return_version" in site.keywords or len(site.arguments) > 1 or text_of(site.first) in _ALWAYS_THERE:
        return
    is_indexed = any(is_call_of(item.value, "_is_package_available") for item in scope.code.of(ast.Subscript))
    if not is_indexed and not scope.code.unpacks_result_of("_is_package_available"):
        scope.report_change(site.node, "_is_package_available", CHANGES["package-available"])
