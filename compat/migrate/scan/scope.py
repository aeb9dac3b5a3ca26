"""The state of the walk through one function: its names, the releases that reach it, and what it has found."""

import ast
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast, overload

from ..changes.entries import Change
from ..history.timeline import after_last
from .edits import Edit, Rewrite
from .facts import Fact, FactValue
from .project import ScannedProject
from .queries import Code
from .sources import SourceFile
from .stock import ALL, HISTORY, canonical, family_in
from .values import (
    Class,
    Foreign,
    Function,
    Instance,
    OwnModule,
    OwnName,
    Place,
    Split,
    Stock,
    StockModule,
    Sure,
    Value,
    cases,
    split,
)

Node = ast.stmt | ast.expr | ast.alias


@dataclass(frozen=True)
class Breakage:
    line: int
    column: int
    span: range  # An ignore comment on any of these lines counts.
    symbol: str
    crashes: int
    silent: int
    judged: int  # The releases that have the class or the module at all.
    change: Change | None
    assumption: str
    unless: Fact[bool] | None  # A fact about the project that would excuse it.
    places: tuple[Place, ...]  # The classes and functions around it.
    in_class: int = 0  # The line of the class whose method it is in, or 0.
    function: str = ""
    edit: Edit | Rewrite | None = None  # Only its kind, where it is attached elsewhere, such as to the function.


class ClassDefinition(NamedTuple):
    node: ast.ClassDef
    value: Class
    reach: int


@dataclass
class File:
    source: SourceFile
    project: ScannedProject
    names: dict[str, Value] = field(default_factory=dict)
    stars: list[StockModule | OwnModule] = field(default_factory=list)
    families: list[str] = field(default_factory=list)  # The models that it imports from.
    reach: int = ALL  # What is left after the module's own checks of the version.
    deferred: deque[tuple["Scope", ast.FunctionDef | ast.AsyncFunctionDef, Function]] = field(default_factory=deque)
    breaks: list[Breakage] = field(default_factory=list)
    fixable: list[Breakage] = field(default_factory=list)  # Each works on the release to keep, and has its edit.
    unresolved: dict[tuple[int, str], str] = field(default_factory=dict)  # The function of each line and reason.
    classes: list[ClassDefinition] = field(default_factory=list)
    deprecated: dict[str, set[int]] = field(default_factory=dict)  # The lines of each symbol.

    @cached_property
    def code(self) -> Code:
        return Code(*self.source.body)

    def forget_code(self) -> None:
        """Only the names are needed from here on, so memory grows with them and not with the code."""
        self.deferred.clear()
        self.classes.clear()
        self.source.body = []
        vars(self).pop("code", None)

    def export(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        for star in reversed(self.stars):
            if isinstance(star, OwnModule) and (found := self.project.exports(star.path, name)):
                return found
            if isinstance(star, StockModule) and HISTORY.exists(star.name, name):
                return canonical(star.name, name)
        return None


@dataclass
class Handler:
    """The `except` clauses around the code that is being walked."""

    catches: set[str]
    is_idle: bool  # It does nothing in place of what failed.
    failed: int = 0


@dataclass
class Scope:
    file: File
    reach: int
    names: dict[str, Value]  # Also holds paths such as `self.cache`.
    parent: "Scope | None" = None
    node: ast.stmt | None = None  # The function.
    owner: Class | None = None
    places: tuple[Place, ...] = ()  # Of the classes and functions that this is in, itself last.
    family: str = ""
    role: str = ""  # The stock method that the function stands for.
    handlers: list[Handler] = field(default_factory=list)
    returns: list[tuple[ast.Return, int, Value]] = field(default_factory=list)
    statement: ast.stmt | None = None
    is_class: bool = False
    stored_keys: set[str] = field(default_factory=set)  # Keywords that the function has put in itself.
    paths: set[str] = field(default_factory=set)  # Those among `names`.
    attends_for: Stock | None = None  # The attention class whose forward it replaces, if transformers calls it.
    tests_a_signature: bool = False  # Of a function that the scan does not know.
    unknown_guard: str = ""  # A flag around this code that is about the release, and could not be worked out.
    is_repeating: bool = False  # In a loop's second turn.
    adapter: Rewrite | None = None  # The one that suits the function.
    ported: int = 0  # The releases for which it has that adapter, or gets it.

    @cached_property
    def code(self) -> Code:
        return Code(self.node) if self.node else self.file.code

    @property
    def keep(self) -> int:
        """The release whose behaviour `--fix` keeps, or 0 in a plain scan."""
        return self.file.project.keep

    @property
    def function(self) -> str:
        name = getattr(self.node, "name", "")
        return f"{self.owner.name}.{name}" if name and self.owner else name

    @property
    def model(self) -> str:
        """The family that a model of unknown class is taken to belong to."""
        families = self.file.families
        named = self.family or family_in(self.file.source.path.stem)
        return named or ("llama" if not families or "llama" in families else families[0])

    def lookup(self, name: str) -> Value:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        if scope is None:
            return (self.file.export(name) if self.file.stars else None) or Foreign(name)
        return self.resolved(scope.names[name])

    def resolved(self, value: Value) -> Value:
        if isinstance(value, OwnName):
            return self.resolved(self.file.project.exports(value.module, value.name))
        if isinstance(value, Split):
            return split(*((mask, self.resolved(case)) for mask, case in cases(value, self.reach)))
        return value

    def note_use(self, value: Value) -> Value:
        if isinstance(value, (Function, Class)):
            self.file.project.note_use(value.place, self.places, self.reach)
        elif isinstance(value, Split):
            for mask, case in value.cases:
                if isinstance(case, (Function, Class)):
                    self.file.project.note_use(case.place, self.places, self.reach & mask)
        return value

    @overload
    def learn(self, key: Fact[bool]) -> None: ...

    @overload
    def learn(self, key: Fact[FactValue], fact: FactValue) -> None: ...

    def learn(self, key: Fact[Any], fact: object = True) -> None:
        self.file.project.learn(key, fact)

    def recall(self, key: Fact[FactValue]) -> FactValue | None:
        return cast("FactValue | None", self.file.project.recall(key, self.file.source.path))

    def knows(self, key: Fact[bool]) -> bool:
        return self.recall(key) is not None

    def unresolved_use(self, node: Node, reason: str) -> None:
        self.file.unresolved[node.lineno, reason] = self.function

    def report(
        self,
        node: Node,
        symbol: str,
        *,
        crashes: int = 0,
        silent: int = 0,
        error: str = "",
        judged: int = ALL,
        change: Change | None = None,
        about: Value = None,
        unless: Fact[bool] | None = None,
        condition: str = "",
        edit: Edit | Rewrite | None = None,
    ) -> None:
        """`error` is the exception of a crash, which a `try` around it may be there to catch."""
        crashes, silent = crashes & self.reach & judged, silent & self.reach & judged
        # With its edit the code no longer fails, so it never reaches a handler.
        is_fixable = isinstance(edit, Edit) and bool(self.keep & self.reach & judged & ~(crashes | silent))
        is_fixable = is_fixable and bool((crashes | silent) & after_last(self.keep))
        for handler in reversed(self.handlers) if crashes and not is_fixable else ():
            if error in handler.catches:
                handler.failed |= crashes
                self.reach &= ~crashes
                silent, crashes = silent | crashes * (handler.is_idle and error != "ImportError"), 0
                break
        if (crashes or silent) and self.unknown_guard and not is_fixable:
            self.unresolved_use(
                node, f"`{symbol}` fails on some releases, and `{self.unknown_guard}` may keep it from them"
            )
        elif crashes or silent:
            line = (node.end_lineno if isinstance(node, ast.Attribute) else None) or node.lineno
            found = Breakage(
                line,
                node.col_offset + 1,
                self._span(node),
                symbol,
                crashes,
                silent & ~crashes,
                judged,
                change,
                condition or _assumption(about),
                unless,
                self.places,
                self.owner.place[1] if self.owner else 0,
                self.function,
                edit,
            )
            (self.file.fixable if is_fixable else self.file.breaks).append(found)

    def report_change(
        self,
        node: Node,
        symbol: str,
        change: Change,
        error: str = "",
        about: Value = None,
        *,
        unless: Fact[bool] | None = None,
        condition: str = "",
        edit: Edit | Rewrite | None = None,
    ) -> None:
        crashes = ALL & ~change.works & ~change.silent
        self.report(
            node,
            symbol,
            crashes=crashes,
            silent=change.silent,
            error=error,
            change=change,
            about=about,
            unless=unless,
            condition=condition,
            edit=edit,
        )

    def _span(self, node: Node) -> range:
        whole = node if isinstance(node, ast.stmt) else self.statement or node
        body = getattr(whole, "body", None)
        last = max(body[0].lineno - 1, whole.lineno) if isinstance(body, list) else whole.end_lineno or whole.lineno
        if isinstance(node, ast.alias):
            return range(whole.lineno, node.lineno + 1, max(node.lineno - whole.lineno, 1))
        return range(min(whole.lineno, node.lineno), max(last, node.lineno) + 1)


def _assumption(value: Value) -> str:
    return f"if this is a {value.of.name}" if isinstance(value, Instance) and value.sure < Sure.KNOWN else ""
