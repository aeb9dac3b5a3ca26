"""Finds calls of `generate`'s helpers from before they read the special tokens off a prepared configuration."""

from ..queries import Code
from ..scope import Scope
from ..sites import Site
from ..stock import CHANGES
from ..values import Instance

_PREPARES_THEM = "_prepare_special_tokens|_eos_token_tensor"


def check(scope: Scope, site: Site, owner: Instance, name: str) -> None:
    if name == "_prepare_attention_mask_for_generation":
        if Code(*site.node.args[1:2]).has_name("pad"):
            change = CHANGES["mask-from-padding"]
            scope.report_change(site.node, f"GenerationMixin.{name}(pad_token_id)", change, "AttributeError", owner)
    elif name == "_get_stopping_criteria" and not owner.is_super and not scope.file.code.has_name(_PREPARES_THEM):
        change = CHANGES["special-token-tensors"]
        scope.report_change(site.node, f"GenerationMixin.{name}", change, "AttributeError", owner)
