"""Answers from history.json on which releases a name of transformers exists, and as what.

For each name of each module the file maps its forms to their releases. A form is `module`, `value`, `property`,
`import MODULE:NAME`, `alias NAME`, `def SIGNATURE`, `abstract SIGNATURE`, `class BASES`, `opaque` (a class whose
members are not recorded), `attribute CLASS`, or, under `name()`, `called CALL | CALL`.

history.json has what every command needs. history.zip has the other models and modules in the same form, and is read
entry by entry as they are asked for.
"""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from .timeline import Timeline, any_of

FORMAT = 1
PATH = Path(__file__).with_name("history.json")
ARCHIVE = PATH.with_suffix(".zip")
DEPRECATED = "deprecated.json"
ROOT = "transformers"

Names = dict[str, dict[str, str]]

_LONGEST_CHAIN = 12


class Form(NamedTuple):
    """What a name is on some releases, and where it is defined."""

    mask: int
    module: str
    name: str
    kind: str
    detail: str


class History:
    def __init__(self, text: str, archive: Path | None = None) -> None:
        stored = json.loads(text)
        self.timeline = Timeline([Version(release) for release in stored["releases"]])
        self.modules: dict[str, Names] = stored["modules"]
        self._archive, self._entry = archive, cache(self._read_entry)
        self._index = {release: index for index, release in enumerate(stored["releases"])}
        self._mask = cache(self._read_spans)
        self.definitions = cache(self._definitions)
        self.lineage = cache(self._lineage)
        self.member = cache(self._member)

    def _read_spans(self, text: str) -> int:
        ends = (span.split("..") for span in text.split())
        newest = len(self._index) - 1
        return sum((2 << self._index.get(last, newest)) - (1 << self._index.get(first, 0)) for first, last in ends)

    @cached_property
    def _opened(self) -> zipfile.ZipFile | None:
        return zipfile.ZipFile(io.BytesIO(self._archive.read_bytes())) if self._archive else None

    def _read_entry(self, name: str) -> dict[str, Any]:
        return json.loads(self._opened.read(name)) if self._opened and name in self._opened.NameToInfo else {}

    def names(self, module: str) -> Names:
        """The root package has more names than these, which only `forms` gives."""
        return self.modules.get(module) or self._entry(entry_of(module)).get(module, {})

    def model_files(self) -> list[str]:
        entries = [name for name in self._opened.namelist() if name.startswith("models/")] if self._opened else []
        modules = {*self.modules, *(module for name in entries for module in self._entry(name))}
        return sorted(module for module in modules if ".modeling_" in module)

    def deprecation(self, symbol: str) -> tuple[str, str] | None:
        """Return the release that is to remove a symbol of the newest one, and its successor, which may be empty."""
        found = self._entry(DEPRECATED).get(symbol)
        return found and (found[0], found[1])

    def forms(self, module: str, name: str) -> list[Form]:
        found = self.names(module).get(name, {})
        if not found and not module:
            found = self._entry(entry_of(module)).get(module, {}).get(name, {})
        return [Form(self._mask(spans), module, name, *form.partition(" ")[::2]) for form, spans in found.items()]

    def exists(self, module: str, name: str = "") -> int:
        return union(self.forms(module, name))

    def _definitions(self, module: str, name: str, depth: int = 0) -> tuple[Form, ...]:
        """Follow imports and aliases. What leads out of the extracted modules is a `value`."""
        found: list[Form] = []
        for form in self.forms(module, name):
            if form.kind not in ("import", "alias") or depth > _LONGEST_CHAIN:
                found.append(form)
                continue
            home, target = form.detail.split(":") if form.kind == "import" else (module, form.detail)
            inner = list(_within(self.definitions(home, target, depth + 1), form.mask))
            if rest := form.mask & ~union(inner):
                inner.append(form._replace(mask=rest, kind="value", detail=""))
            found += inner
        return _joined(found)

    def _lineage(self, module: str, name: str) -> tuple[Form, ...]:
        """List a class and then its bases, each with the releases on which it is one."""
        lineage: list[Form] = []
        classes = [form for form in self.definitions(module, name) if form.kind == "class"]
        for form in classes:
            lineage.append(form)
            for base in filter(None, form.detail.split(", ")):
                lineage += _within(self.lineage(form.module, base), form.mask)
        return tuple(lineage)

    def _member(self, module: str, name: str, member: str) -> tuple[Form, ...]:
        found: list[Form] = []
        for owner in self.lineage(module, name):
            found += _within(self.forms(owner.module, f"{owner.name}.{member}"), owner.mask & ~union(found))
        return _joined(found)

    def homes(self, name: str) -> Iterator[Form]:
        """Find the modules outside the models that define a name."""
        for module in (*self.modules, *self._entry(entry_of("utils"))):
            if not module.startswith("models"):
                yield from (form for form in self.forms(module, name) if form.kind in ("class", "def", "opaque"))


def entry_of(module: str) -> str:
    """Name the entry of history.zip that has a module."""
    top, _, inner = module.partition(".")
    return f"models/{inner.partition('.')[0]}.json" if top == "models" else "library.json" if top else "root.json"


def union(forms: Iterable[Form]) -> int:
    return any_of(form.mask for form in forms)


def _within(forms: Iterable[Form], mask: int) -> list[Form]:
    return [form._replace(mask=form.mask & mask) for form in forms if form.mask & mask]


def _joined(forms: list[Form]) -> tuple[Form, ...]:
    masks: dict[Form, int] = defaultdict(int)
    for form in forms:
        masks[form._replace(mask=0)] |= form.mask
    return tuple(form._replace(mask=mask) for form, mask in masks.items())


@cache
def load_history() -> History:
    return History(PATH.read_text(encoding="utf-8"), ARCHIVE)
