"""Edits for code that uses an attention module's old members, or the classes that each backend had."""

import ast
import re
from collections.abc import Iterable

from ...changes.entries import change_of
from ...history.timeline import after_last
from .. import facts, stock
from ..edits import PORT, Edit, Rewrite, Splices, asked_for, end_of, renaming, replacing, start_of, wrapped
from ..queries import chain_of, is_call_of, last_name, path_of
from ..scope import Node, Scope
from ..stock import ALL, CHANGES, HISTORY
from ..values import Instance, Stock, Sure, Value
from .common import adapter_in, before, holder_in, keeps, port

BACKENDS = {"SdpaAttention": "sdpa", "FlashAttention2": "flash_attention_2"}

_SETTINGS = {"num_heads": "num_attention_heads"} | {
    name: name for name in ("num_key_value_heads", "hidden_size", "max_position_embeddings")
}
_MEMBERS = {*_SETTINGS, "rope_theta", "_flash_attention_forward", "_upad_input", "_flash_attn_uses_top_left_mask"}
_BACKEND_CLASS = re.compile(rf"(\w+?)({'|'.join(BACKENDS)})")
_OLD = before(4, 48)


def member_edit(scope: Scope, node: ast.AST, owner: Instance, name: str) -> Edit | None:
    holder = holder_in(node)
    if holder is None or owner.is_super or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return None
    if name == "rotary_emb":
        return rotary_edit(scope, node)
    is_plain = isinstance(node, ast.Attribute) and owner.sure > Sure.NAMED and not scope.knows(facts.Supplied(name))
    base = stock.stock_bases(owner.of)[0]
    if is_plain and isinstance(node, ast.Attribute) and name in _SETTINGS and change_of(f"{base.name}.{name}"):
        return Splices(Rewrite.SETTING, (renaming(node, f"config.{_SETTINGS[name]}"),), node)
    return wrapped(Rewrite.ATTRIBUTE, holder, "attributes") if name in _MEMBERS else None


def rotary_edit(scope: Scope, node: ast.AST) -> Edit | None:
    if not isinstance(node, ast.Attribute) or node.attr != "rotary_emb" or "model" in last_name(node.value):
        return None
    is_asked_its_class = any(call.args[:1] == [node] for call in scope.code.calls("type", "isinstance"))
    return None if is_asked_its_class else asked_for(Rewrite.ROTARY, node, "rotary")


def port_unknown_holder(scope: Scope, node: ast.expr, name: str) -> None:
    """Both adapters give an object's own member if it has one, so they suit what only may be attention."""
    holder = holder_in(node)
    if holder is None or not keeps(scope, _OLD) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return
    if name == "rotary_emb" and last_name(holder) != "self":
        port(scope, node, rotary_edit(scope, node), _OLD)
    elif re.search(r"(?i)(attn|attention|module)$", last_name(holder)) and scope.knows(facts.USES_TRANSFORMERS):
        port_member(scope, holder, name)


def port_member(scope: Scope, holder: ast.expr, name: str) -> bool:
    return name in _MEMBERS and port(scope, holder, wrapped(Rewrite.ATTRIBUTE, holder, "attributes"), _OLD)


def check_rotary_written(scope: Scope, target: ast.Attribute, receiver: Value) -> None:
    """Stock attention no longer reads a rotary module of its own, and the layers share the model's."""
    if not keeps(scope, _OLD):
        return
    is_changed = last_name(target.value) == "rotary_emb" or adapter_in(scope, target.value) == "rotary"
    is_changed = is_changed and "self.rotary_emb" not in {chain_of(own) for own, _ in scope.file.code.assignments}
    is_replaced = target.attr == "rotary_emb" and stock.kind(receiver) == "attention" and not scope.role
    if is_changed or (is_replaced and not scope.knows(facts.Replaces("attention"))):
        scope.report(target, "Attention.rotary_emb", silent=~_OLD, change=CHANGES["attention-attributes"])


def backend_of(name: str) -> tuple[str, str] | None:
    """Give the plain class and the backend of a class such as `LlamaSdpaAttention`."""
    found = _BACKEND_CLASS.fullmatch(name)
    return (f"{found[1]}Attention", BACKENDS[found[2]]) if found else None


def stand_in_for(module: str, name: str) -> tuple[str, ...]:
    """For a backend's class, or a table of them, give the plain class, the adapter, and what else that takes."""
    plain = stock.part(stock.family_of(Stock(module, name)), "attention")
    if found := backend_of(name):
        return (found[0], "attention_class", found[1]) if HISTORY.exists(module, found[0]) > ALL >> 1 else ()
    is_a_table = name.endswith("_ATTENTION_CLASSES") and plain.module == module
    return (plain.name, "attention_classes") if is_a_table else ()


def stand_in_edit(scope: Scope, node: ast.Attribute, module: str) -> Edit | None:
    if not (found := stand_in_for(module, node.attr)) or not isinstance(node.ctx, ast.Load):
        return None
    if scope.knows(facts.ReplacedInModule(module, found[0])):  # The plain name may no longer give the stock class.
        return None
    return wrapped(Rewrite.BACKEND, node, *found[1:], also=(renaming(node, found[0]),))


def releases_with_sdpa_class(attention: Stock) -> int:
    plain = (backend_of(attention.name) or (attention.name,))[0]
    return HISTORY.exists(attention.module, plain.removesuffix("Attention") + "SdpaAttention")


def note_classes(scope: Scope, values: Iterable[Value]) -> None:
    if scope.keep and any(
        isinstance(value, Stock) and releases_with_sdpa_class(value) & scope.keep for value in values
    ):
        scope.learn(facts.PASSES_ATTENTION_CLASSES)


def _is_a_modules_class(scope: Scope, holder: ast.expr) -> bool:
    """That was the class of the module's own backend."""
    values = (holder, *scope.code.values_of(path_of(holder) or ""))
    return any(is_call_of(value, "type", "class_of") or last_name(value) == "__class__" for value in values)


def port_patch_of_unknown(scope: Scope, node: Node) -> None:
    """The adapter returns anything but a plain attention class as it is."""
    holder = holder_in(node)
    is_a_variable = isinstance(holder, ast.Name) and keeps(scope, _OLD) and not _is_a_modules_class(scope, holder)
    if holder and is_a_variable and scope.knows(facts.PASSES_ATTENTION_CLASSES):
        port(scope, node, wrapped(Rewrite.BACKEND, holder, "attention_class", "eager"), _OLD)


def check_replaced_class(scope: Scope, node: Node, replaced: Stock) -> None:
    """While layers took the class from a table, a new value for its name did not reach them."""
    scope.learn(facts.ReplacedInModule(replaced.module, replaced.name))
    if stock.kind_of(replaced) == "attention" and keeps(scope, with_table := releases_with_sdpa_class(replaced)):
        symbol = stock.dotted(replaced.module, replaced.name)
        scope.report(node, symbol, silent=after_last(with_table), change=CHANGES["attention-classes"])


def port_patch(scope: Scope, node: Node, patched: Stock, name: str) -> None:
    """While each backend had a class, the plain one served eager attention only."""
    holder, with_classes = holder_in(node), releases_with_sdpa_class(patched)
    if name == "forward" and not backend_of(patched.name) and keeps(scope, with_classes):
        if holder is None:
            scope.unresolved_use(node, f"a patch of {patched.name} was for eager attention only, and now is for all")
        elif not adapter_in(scope, holder) and not _is_a_modules_class(scope, holder):
            port(scope, node, wrapped(Rewrite.BACKEND, holder, "attention_class", "eager"), with_classes)
    elif name.startswith("__") and backend_of(patched.name) and keeps(scope, _OLD):  # No model builds that class now.
        scope.report(node, f"{patched.name}.{name}", crashes=~_OLD, change=CHANGES["attention-classes"])


def note_class_name(scope: Scope, text: str) -> None:
    if re.fullmatch(r"\w*(Attention2?|Sdpa|Flash)", text) and text in scope.file.code.strings:
        scope.learn(facts.NAMES_ATTENTION_CLASSES)


def port_class_name(scope: Scope, node: ast.Attribute) -> None:
    """Judge `type(module).__name__`, in a project that has the name of an attention class in a string."""
    subject = getattr(node.value, "value", None) or next(iter(getattr(node.value, "args", ())), None)
    is_another = re.search(r"(?i)^self$|model|config|cache|^(e|err|error|exc)$", last_name(subject))
    if keeps(scope, _OLD) and not is_another and scope.knows(facts.NAMES_ATTENTION_CLASSES):
        is_shown = any(node is other for other in scope.code.shown.of(ast.Attribute))
        port(scope, node, None if is_shown else _class_of(node.value), _OLD)


def port_class_test(scope: Scope, test: ast.AST, classes: list[Value]) -> None:
    """Judge `type(module) is LlamaAttention`."""
    is_about_attention = any(isinstance(kind, Stock) and releases_with_sdpa_class(kind) for kind in classes)
    if isinstance(test, ast.Compare) and is_about_attention:
        port(scope, test, _class_of(test.left), _OLD)


def _class_of(node: ast.expr) -> Edit | None:
    if isinstance(node, ast.Attribute) and node.attr == "__class__":
        return asked_for(Rewrite.CLASS_NAME, node, "class_of")
    if isinstance(node, ast.Call) and is_call_of(node, "type") and len(node.args) == 1:
        return Splices(
            Rewrite.CLASS_NAME, (replacing(start_of(node.func), end_of(node.func), f"{PORT}.class_of"),), node
        )
    return None
