"""Finds arithmetic on a setting of a generation configuration, which from 5.0 is None unless it was set."""

import ast

from ..queries import Code, chain_of, path_of
from ..scope import Scope
from ..stock import CHANGES
from .config_attributes import is_given_to_a_config

_NUMBERS = {
    "max_length",
    "min_length",
    "num_beams",
    "num_beam_groups",
    "num_return_sequences",
    "temperature",
    "top_k",
    "top_p",
}


def _is_filled_in(code: Code, name: str) -> bool:
    """The function sets the setting, or tests whether it is set."""
    places = [target for target, _ in code.assignments] + [left for left, _ in code.comparisons(ast.Is, ast.IsNot)]
    places += [value for node in code.of(ast.BoolOp) for value in node.values[:-1]] + [
        node.test for node in code.of(ast.If)
    ]
    is_tested = any((path_of(place) or "").endswith(f"config.{name}") for place in places)
    return is_tested or code.has_name("_prepare_generation_config|_get_default_generation")


def check(scope: Scope, operand: ast.expr) -> None:
    if not isinstance(operand, ast.Attribute) or operand.attr not in _NUMBERS:
        return
    holder, name, code, file = chain_of(operand.value), operand.attr, scope.code, scope.file.code
    # generate fills in the one that it hands to its helpers, but not the model's own or a copy of that.
    is_the_models = holder.endswith(".generation_config") or (
        holder == "generation_config"
        and any("generation_config" in Code(value).attributes for value in code.values_of(holder))
    )
    is_made_here = holder in ("gen_config", "generation_config") and any(
        Code(value).calls("from_model_config") for value in file.values_of(holder)
    )
    is_unfilled = is_the_models or (is_made_here and not file.mentions("_prepare_generation_config"))
    if is_unfilled and not _is_filled_in(code, name) and not is_given_to_a_config(scope, name):
        change, symbol = CHANGES["generation-defaults"], f"GenerationConfig.{operand.attr}"
        scope.report_change(operand, symbol, change, "TypeError", condition="unless generation_config.json sets it")
