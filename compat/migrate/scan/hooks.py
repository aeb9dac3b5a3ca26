"""Works out what torch passes to a forward hook."""

import ast
import re
from collections.abc import Sequence

from . import facts, stock
from .facts import HookRole
from .scope import Scope
from .values import Instance, Keywords, Output, Sure, Value

_MODULE_NAMES = ("module", "mod", "attn", "attn_module", "attention", "layer", "_")


def registered_hook(node: ast.Call, module: Value) -> HookRole | None:
    name = getattr(node.func, "attr", "")
    if name not in ("register_forward_hook", "register_forward_pre_hook"):
        return None
    bases = stock.stock_bases(module.of) if isinstance(module, Instance) else []
    has_kwargs = any(given.arg == "with_kwargs" and getattr(given.value, "value", 0) is True for given in node.keywords)
    return HookRole(next(iter(bases), None), has_kwargs, "pre" not in name)


def hook_parameters(scope: Scope, names: Sequence[str], hook: HookRole) -> dict[str, Value]:
    """With an empty `hook`, only the names can tell that the function is one."""
    found: dict[str, Value] = {}
    module = hook.module if hook.module and stock.kind_of(hook.module) in ("attention", "layer") else None
    is_named = "kwargs" in names[1:] and names[0] in _MODULE_NAMES
    if keywords := names[2] if hook.has_kwargs and len(names) > 2 else "kwargs" if is_named else None:
        is_attention = hook.module is None and re.search(r"layer_idx|hidden_states", scope.text)
        found[keywords] = Keywords(stock.part(scope.model, "attention") if is_attention else module, is_hooks=True)
    if module and len(names) > 1:
        found[names[0]] = Instance(module, Sure.LIKELY)
        result = 2 + hook.has_kwargs
        if hook.is_after and len(names) > result and not scope.knows(facts.Replaces(stock.kind_of(module))):
            found[names[result]] = Output(module)
    return found
