"""Finds a constructor that needs real tensors, which it does not get while `from_pretrained` builds the model."""

import ast
import re

from .. import stock
from ..queries import Code, chain_of
from ..scope import ClassDefinition, Scope
from ..stock import CHANGES, HISTORY
from .parts import method, minds_the_release

_MAKE_A_TENSOR = [f"torch.{name}" for name in ("linspace", "arange", "tensor", "ones", "zeros")]
_SAFE_LINSPACE = HISTORY.exists("initialization", "meta_device_safe_creation_ops")  # It stays on the CPU there.
_LOADS_A_MODEL = re.compile(r"(transformers\.)?(AutoModel\w*|\w+(Model\w*|For[A-Z]\w+))(?<!Config)\.from_pretrained")


def check(scope: Scope, found: ClassDefinition) -> None:
    constructor = method(found, "__init__")
    if not stock.is_model(found.value) and not any(chain_of(base).endswith("Module") for base in found.node.bases):
        return
    if constructor is None or minds_the_release(whole := Code(constructor)) or whole.has_path("torch.device"):
        return
    for node in _outermost_expressions(constructor):
        code = Code(node)
        is_on_meta = code.has_path(*_MAKE_A_TENSOR) and not any(given.arg == "device" for given in code.of(ast.keyword))
        if is_on_meta and code.calls("item", "tolist", "numpy"):
            change, spared = CHANGES["built-on-meta"], _SAFE_LINSPACE if code.has_path("torch.linspace") else 0
            scope.report(node, f"{found.value.name}.__init__", crashes=~change.works & ~spared, change=change)
    for call in ast.walk(constructor) if stock.is_model(found.value) else ():
        if isinstance(call, ast.Call) and _LOADS_A_MODEL.fullmatch(chain_of(call.func)):
            change, condition = CHANGES["nested-loading"], "if this model is loaded with from_pretrained"
            scope.report(
                call,
                f"{found.value.name}.__init__(from_pretrained)",
                crashes=~change.works,
                change=change,
                condition=condition,
            )


def _outermost_expressions(function: ast.FunctionDef) -> list[ast.expr]:
    return [node.value for node in ast.walk(function) if isinstance(node, (ast.Assign, ast.Expr))]
