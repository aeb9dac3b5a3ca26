"""Describes what one module of transformers defines, from its source. history.py explains the forms."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from ..keywords import CACHE_KEYWORDS
from ..signatures import Call, Signature

Facts = dict[str, str]


def statements(body: Iterable[ast.stmt], *, for_type_checkers: bool = False) -> Iterator[ast.stmt]:
    """List the statements that may run, whatever the conditions around them."""
    for node in body:
        if isinstance(node, ast.If):
            is_typing = "TYPE_CHECKING" in ast.unparse(node.test) and not for_type_checkers
            inner = node.orelse if is_typing else [*node.body, *node.orelse]
        elif isinstance(node, ast.Try):
            inner = [*node.body, *node.orelse]
        else:
            yield node
            continue
        yield from statements(inner, for_type_checkers=for_type_checkers)


def absolute_module(node: ast.ImportFrom, package: str) -> str | None:
    """Name the module within transformers, or return None for another library's."""
    if not node.level:
        top, _, rest = (node.module or "").partition(".")
        return rest if top == "transformers" else None
    parts = package.split(".") if package else []
    return ".".join([*parts[: len(parts) - node.level + 1], *filter(None, [node.module])])


def describe(tree: ast.Module, package: str, is_detailed: Callable[[str], bool]) -> Facts:
    facts = {"": "module"}
    for node in statements(tree.body):
        if isinstance(node, ast.Import):
            facts |= {(alias.asname or alias.name).partition(".")[0]: "value" for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = absolute_module(node, package)
            for alias in node.names:
                facts[alias.asname or alias.name] = "value" if home is None else f"import {home}:{alias.name}"
        elif isinstance(node, ast.FunctionDef) and node.name == "__getattr__":
            facts |= dict.fromkeys(re.findall(r"name == '(\w+)'", ast.unparse(node)), "value")
            made = [inner for inner in statements(node.body) if isinstance(inner, ast.ClassDef)]
            facts |= describe(ast.Module(list(made), []), package, is_detailed)
        elif isinstance(node, ast.FunctionDef):
            facts[node.name] = _function(node, is_method=False)
        elif isinstance(node, ast.ClassDef) and is_detailed(node.name):
            facts[node.name] = f"class {', '.join(ast.unparse(base) for base in node.bases)}".strip()
            facts |= {f"{node.name}.{name}": form for name, form in _members(node, tree).items()}
        elif isinstance(node, ast.ClassDef):
            facts[node.name] = "opaque"
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            form = f"alias {node.value.id}" if isinstance(node.value, ast.Name) else "value"
            facts |= {target.id: form for target in _targets(node) if isinstance(target, ast.Name)}
            if isinstance(node.value, ast.Call) and getattr(node.value.func, "id", "") == "deprecate_attr":
                facts |= dict.fromkeys(re.findall(r"'(\w+)': \(", ast.unparse(node.value)), "value")
    facts.pop("*", None)
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and is_detailed(node.name):
            facts |= _calls(node, facts)
    return facts


def _targets(node: ast.Assign | ast.AnnAssign) -> Iterator[ast.expr]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        yield from target.elts if isinstance(target, ast.Tuple) else [target]


def _function(node: ast.FunctionDef, *, is_method: bool) -> str:
    decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
    if any(re.search(r"(property|\.setter)$", decorator) for decorator in decorators):
        return "property"
    old = [found[1] for text in decorators if (found := re.match(r"deprecate_kwarg\((?:old_name=)?'(\w+)'", text))]
    signature = Signature.of(node, is_method=is_method and "staticmethod" not in decorators, old_keywords=tuple(old))
    return f"{'abstract' if 'abstractmethod' in decorators else 'def'} {signature}".strip()


def _on_self(node: ast.AST) -> str | None:
    return node.attr if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self" else None


def _members(owner: ast.ClassDef, tree: ast.Module) -> Facts:
    members: Facts = {}
    for node in ast.walk(owner):
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            for name in filter(None, map(_on_self, _targets(node))):
                if members.get(name, "attribute") == "attribute":
                    members[name] = f"attribute {_class_made(node.value, tree)}".strip()
        elif isinstance(node, ast.Call) and _on_self(node.func) == "register_buffer":
            members |= {str(name.value): "attribute" for name in node.args[:1] if isinstance(name, ast.Constant)}
    for node in owner.body:
        if isinstance(node, ast.FunctionDef):
            members[node.name] = _function(node, is_method=True)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            members |= {t.id: members.get(t.id, "attribute") for t in _targets(node) if isinstance(t, ast.Name)}
    return members


def _class_made(value: ast.expr, tree: ast.Module) -> str:
    """Name the module's own class that an attribute holds, in brackets for a list of them."""
    if not isinstance(value, ast.Call):
        return ""
    maker = value.func
    if ast.unparse(maker) == "nn.ModuleList":
        inner = (_class_made(node, tree) for node in ast.walk(value) if isinstance(node, ast.Call) and node != value)
        return next((f"[{name}]" for name in inner if name), "")
    if isinstance(maker, ast.Subscript):  # As in ATTENTION_CLASSES[implementation](...): the first is the base.
        for node in tree.body:
            is_table = isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(maker.value)
            if is_table and isinstance(node, ast.Assign) and isinstance(node.value, ast.Dict):
                maker = node.value.values[0]
                break
    name = ast.unparse(maker).removesuffix("._from_config")
    return name if any(isinstance(node, ast.ClassDef) and node.name == name for node in tree.body) else ""


def _calls(owner: ast.ClassDef, facts: Facts) -> Facts:
    """Record how a class calls its own methods, its submodules and the cache, since an override must suit that."""
    shapes: dict[str, set[str]] = defaultdict(set)
    for method in (node for node in owner.body if isinstance(node, ast.FunctionDef)):
        nodes = list(ast.walk(method))
        layers = {
            name.id: held[len("attribute [") : -1]
            for loop in nodes
            if isinstance(loop, ast.For)
            for attribute in filter(None, map(_on_self, ast.walk(loop.iter)))
            if (held := facts.get(f"{owner.name}.{attribute}", "")).startswith("attribute [")
            for name in ast.walk(loop.target)
            if isinstance(name, ast.Name)
        }
        assigned = {id(node.value): node.targets[0] for node in nodes if isinstance(node, ast.Assign)}
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            name, callee = _on_self(call.func), ast.unparse(call.func)
            held = layers.get(callee) or facts.get(f"{owner.name}.{name}", "").partition("attribute ")[2]
            if facts.get(held, "").startswith("class"):
                use = _use(assigned.get(id(call)), nodes) if re.search("Attention|Layer|Block", held) else ""
                shapes[f"{held}.forward()"].add(str(Call.of(call, use)))
            elif name and (owner.name == "GenerationMixin" or facts.get(f"{owner.name}.{name}", "").startswith("def")):
                shapes[f"{owner.name}.{name}()"].add(str(Call.of(call)))
            elif callee in [f"{cache}.update" for cache in CACHE_KEYWORDS] and owner.name.endswith("Attention"):
                shapes[f"{owner.name}.<cache>.update()"].add(str(Call.of(call)))
    return {key: "called " + " | ".join(sorted(found)) for key, found in shapes.items()}


def _use(target: ast.expr | None, nodes: list[ast.AST]) -> str:
    if isinstance(target, ast.Tuple):
        return "tuple" if any(isinstance(item, ast.Starred) for item in target.elts) else str(len(target.elts))
    if not isinstance(target, ast.Name):
        return ""
    indexed = (node for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant))
    return "tuple" if any(getattr(node.value, "id", "") == target.id for node in indexed) else "whole"
