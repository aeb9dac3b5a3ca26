"""Finds `AutoConfig.register` with a model type that transformers has since taken for a model of its own."""

from ..scope import Scope
from ..sites import Site
from ..stock import ALL, CHANGES, HISTORY
from ..values import text_of


def check(scope: Scope, site: Site) -> None:
    name = text_of(site.first)
    is_guarded = (
        "exist_ok" in site.keywords
        or len(site.arguments) > 2
        or scope.handlers
        or scope.code.has_name("CONFIG_MAPPING")
    )
    taken = HISTORY.exists("models", name) if name and not is_guarded else 0
    if taken != ALL:  # The history knows folders, and some of the older ones are no model type.
        change = CHANGES["model-type-taken"]
        scope.report(site.node, f"AutoConfig.register({name})", crashes=taken, error="ValueError", change=change)
