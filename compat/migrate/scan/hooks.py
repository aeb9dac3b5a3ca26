"""Works out what torch passes to a forward hook."""

import ast
from collections.abc import Sequence

from . import facts, stock
from .facts import HookRole
from .scope import Scope
from .values import Class, Function, Instance, Keywords, Output, Sure, Value

_MODULE_NAMES = ("module", "mod", "attn", "attn_module", "attention", "layer", "_")


def registered_hook(node: ast.Call, module: Value) -> HookRole | None:
    name = getattr(node.func, "attr", "")
    if name not in ("register_forward_hook", "register_forward_pre_hook"):
        return None
    bases = stock.stock_bases(module.of) if isinstance(module, Instance) else []
    has_kwargs = any(given.arg == "with_kwargs" and getattr(given.value, "value", 0) is True for given in node.keywords)
    return HookRole(next(iter(bases), None), has_kwargs, "pre" not in name)


def note_hook(scope: Scope, given: Value, hook: HookRole) -> None:
    if isinstance(given, Instance) and isinstance(given.of, Class):
        given = given.of.methods.get("__call__")
    if isinstance(given, Function):
        scope.learn(facts.HookedAs(given.place), hook)


def hook_parameters(scope: Scope, names: Sequence[str], hook: HookRole) -> dict[str, Value]:
    """With an empty `hook`, only the names can tell that the function is one."""
    found: dict[str, Value] = {}
    module = hook.module if hook.module and stock.kind_of(hook.module) in ("attention", "layer") else None
    is_named = "kwargs" in names[1:] and names[0] in _MODULE_NAMES
    if keywords := names[2] if hook.has_kwargs and len(names) > 2 else "kwargs" if is_named else None:
        is_attention = hook.module is None and scope.code.mentions("layer_idx", "hidden_states")
        to = stock.part(scope.model, "attention") if is_attention else module
        found[keywords] = Keywords(to, is_hooks=True, is_ported=hook.is_ported)
    if module and len(names) > 1:
        found[names[0]] = Instance(module, Sure.LIKELY)
        result = 2 + hook.has_kwargs
        if (
            hook.is_after
            and not hook.is_ported
            and len(names) > result
            and not scope.knows(facts.Replaces(stock.kind_of(module)))
        ):
            found[names[result]] = Output(module)
    return found
