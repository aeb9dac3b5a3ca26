"""The edits that `--fix` makes, as the rules attach them. Each names places in a file as it was scanned."""

import ast
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

PORT = "kvcompat.port"

Position = tuple[int, int]  # A line, and an offset in its UTF-8 bytes.


class Rewrite(Enum):
    """A kind of edit, with the advice for a finding that it fixes. Each holds on every release and for every model."""

    CACHE = (
        "Old members of a cache",
        f"Use it through `{PORT}.cache(cache)`, which keeps the old meaning. New code should use "
        "`kvcompat.view(cache)`, which keeps positions right after an eviction.",
    )
    CACHE_CLASS = "Bases of cache classes", f"Derive the class from `{PORT}.cache(DynamicCache)`."
    SETTING = "Settings of an attention module", "Read it from the configuration, as in `self.config.hidden_size`."
    ATTRIBUTE = "Other members of an attention module", f"Read it from `{PORT}.attributes(attention)`."
    ROTARY = "Rotary modules", f"Use `{PORT}.rotary(attention)` in place of `attention.rotary_emb`."
    APPLY_ROTARY = "Calls of `apply_rotary_pos_emb`", f"Call `{PORT}.apply_rotary(apply_rotary_pos_emb)` in its place."
    ATTENTION = "Attention forwards", f"Decorate the forward with `@{PORT}.attention(written_for=RELEASE)`."
    LAYER = "Decoder layer forwards", f"Decorate the forward with `@{PORT}.decoder_layer(written_for=RELEASE)`."
    PREPARE = (
        "Copies of `prepare_inputs_for_generation`",
        f"Decorate it with `@{PORT}.prepare_inputs(written_for=RELEASE)`.",
    )
    HOOK = "Hooks", f"Register `{PORT}.hook(function, RELEASE)` in place of the function."
    CALL = "Calls of a model or of its parts", f"Call `{PORT}.called_as(module, RELEASE)` in place of the module."
    BACKEND = "Attention classes of one backend", f'Use `{PORT}.attention_class(LlamaAttention, "sdpa")` and its kin.'
    CLASS_NAME = "Modules chosen by their class", f"Use `{PORT}.class_of(module)` in place of `type(module)`."
    IMPORT = "Imports", ""  # The advice says where the name is now.
    LOADING = "Keywords of `from_pretrained`", ""

    def __init__(self, title: str, advice: str) -> None:
        self.title, self.advice = title, advice


class Splice(NamedTuple):
    start: Position
    rank: tuple[int, ...]  # At one position: closing text from the inside out, opening text from the outside in.
    end: Position
    text: str


@dataclass(frozen=True)
class Splices:
    kind: Rewrite
    splices: tuple[Splice, ...]
    around: ast.expr = field(compare=False)  # It must be found at its position, which an f-string may give wrongly.
    imports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Decoration:
    kind: Rewrite
    start: Position  # Of the `def`.
    text: str


@dataclass(frozen=True)
class Reimport:
    """Takes a name out of an import statement, or none, and puts these statements after it."""

    kind: Rewrite
    start: Position
    name: str
    statements: tuple[str, ...]
    statement: ast.ImportFrom = field(compare=False)


Edit = Splices | Decoration | Reimport


def start_of(node: Any) -> Position:
    return node.lineno, node.col_offset


def end_of(node: Any) -> Position:
    return node.end_lineno, node.end_col_offset


def opening(node: ast.expr, text: str) -> Splice:
    return Splice(start_of(node), (1, *(-part for part in end_of(node))), start_of(node), text)


def closing(node: ast.AST, text: str) -> Splice:
    return Splice(end_of(node), (0, *(-part for part in start_of(node))), end_of(node), text)


def replacing(start: Position, end: Position, text: str) -> Splice:
    return Splice(start, (2,), end, text)


def renaming(node: ast.Attribute, name: str) -> Splice:
    line, end = end_of(node)
    return replacing((line, end - len(node.attr)), (line, end), name)


def wrapped(kind: Rewrite, node: ast.expr, adapter: str, *arguments: str, also: tuple[Splice, ...] = ()) -> Splices:
    """Pass an expression, and some strings, to a function of `kvcompat.port`."""
    rest = "".join(f', "{argument}"' for argument in arguments)
    return Splices(kind, (opening(node, f"{PORT}.{adapter}("), closing(node, f"{rest})"), *also), node)


def asked_for(kind: Rewrite, node: ast.Attribute, adapter: str) -> Splices:
    """Turn `holder.name` into `adapter(holder)`."""
    splices = opening(node, f"{PORT}.{adapter}("), replacing(end_of(node.value), end_of(node), ")")
    return Splices(kind, splices, node)
