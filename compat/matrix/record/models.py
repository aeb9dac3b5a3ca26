"""What `kvcompat models` measured: for each model and release, a row with a result for each check."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from packaging.version import Version

from ..releases import Catalog, Release, in_order
from ..states import State, worst_state
from .pins import specifier_for
from .support import Platform

CHECKS = {
    "decode": "One token at a time in a hand-written loop, across the edge of any window.",
    "continuation": "Several tokens at once on a filled cache.",
    "greedy": "Greedy `generate`.",
    "padding": "A padded row generates as it would alone.",
    "beam": "Beam search.",
    "second-generate": "A second `generate` goes on from the cache of the first, as in a chat.",
    "assisted": "`generate` with a draft model that is often wrong.",
    "static": "`generate` on a static cache.",
    "quantized": "`generate` on an 8-bit hqq cache.",
    "flash": "`generate` under FlashAttention-2, with and without padding.",
    "reorder": "Decoding after the rows have changed places.",
    "reset": "A new sequence on an emptied cache.",
    "copy": "Decoding on a copy, and on its original.",
    "truncate": "Decoding after a rollback.",
    "eviction": "Decoding after tokens were dropped from the middle.",
    "compress": "Decoding and `generate` under `compress`, with other tokens kept in each head.",
}
# A model's pin needs these of stock transformers, as the extra `transformers` does.
BASIC_CHECKS = ("decode", "continuation", "greedy", "padding", "beam")
# In a run of every architecture this stands for the models that the release lacks.
ANY_OTHER = "*"


class Cause(str, Enum):
    """The reasons that the tool acts on. A reason's text is only for people."""

    OTHER = ""
    REFUSED = "refused"
    NO_SUCH_MODEL = "no such model"
    UNREADABLE_CONFIG = "unreadable config"


class CheckResult(NamedTuple):
    stock: State
    shimmed: State
    stock_reason: str = ""
    shimmed_reason: str = ""
    stock_cause: Cause = Cause.OTHER
    shimmed_cause: Cause = Cause.OTHER

    @classmethod
    def parse(cls, stored: Sequence[str]) -> "CheckResult":
        stock, shimmed, stock_reason, shimmed_reason, *causes = stored
        return cls(State(stock), State(shimmed), str(stock_reason), str(shimmed_reason), *map(Cause, causes))


class Origin(NamedTuple):
    release: Release
    platform: Platform
    code: str


Row = Mapping[str, CheckResult]


def uniform_row(state: State, reason: str, cause: Cause = Cause.OTHER) -> Row:
    return dict.fromkeys(CHECKS, CheckResult(state, state, reason, reason, cause, cause))


NO_SUCH_MODEL = uniform_row(State.ABSENT, "this release has no such model", Cause.NO_SUCH_MODEL)


def is_wrong(state: State) -> bool:
    return state.is_conclusive and not state.is_accepted and state is not State.ABSENT


@dataclass
class ModelTable:
    rows: dict[str, dict[Origin, Row]] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)  # Measured only by name, so that ANY_OTHER does not speak for them.
    configs: dict[str, str] = field(default_factory=dict)  # For a folder or a Hub name, what it held when it ran.

    @property
    def models(self) -> list[str]:
        return sorted(self.rows.keys() - {ANY_OTHER})

    @property
    def origins(self) -> list[Origin]:
        found = {origin for rows in self.rows.values() for origin in rows}
        order = in_order(origin.release for origin in found)
        return sorted(found, key=lambda origin: (str(origin.platform), origin.code, order.index(origin.release)))

    @property
    def releases(self) -> list[Release]:
        return in_order(origin.release for origin in self.origins)

    def add(self, model: str, origin: Origin, row: Row) -> None:
        """A row replaces that of the same release on the same kind of device."""
        rows = self.rows.setdefault(model, {})
        for old in [old for old in rows if _place(old) == _place(origin)]:
            del rows[old]
        rows[origin] = row

    def forget(self, model: str) -> None:
        self.rows.pop(model, None)
        self.configs.pop(model, None)
        self.named.discard(model)

    def update(self, other: "ModelTable") -> None:
        for model in other.rows:
            if self.configs.get(model) != other.configs.get(model):
                self.forget(model)
        self.configs |= other.configs
        swept = (self.rows.keys() - self.named) | (other.rows.keys() - other.named)
        self.named = (self.named | other.named) - swept
        for origin in other.rows.get(ANY_OTHER, ()):  # A model that the release lacks has no row of its own.
            for model in self.rows.keys() - self.named:
                self.rows[model] = {old: row for old, row in self.rows[model].items() if _place(old) != _place(origin)}
        for model, rows in other.rows.items():
            for origin, row in rows.items():
                self.add(model, origin, row)

    def of_model(self, model: str) -> dict[Origin, Row]:
        own = self.rows.get(model, {})
        taken = set(map(_place, own))
        others = self.rows.get(ANY_OTHER, {}) if own and model not in self.named else {}
        return {**{origin: row for origin, row in others.items() if _place(origin) not in taken}, **own}

    def by_release(self, model: str) -> dict[Release, Row]:
        """Where a release ran on a CPU and on a GPU, each result is the worse."""
        found = self.of_model(model)
        return {
            release: _worst([row for origin, row in found.items() if origin.release == release])
            for release in in_order(origin.release for origin in found)
        }


def _place(origin: Origin) -> tuple[Release, bool]:
    return origin.release, origin.platform.device == "cpu"


def _worst(rows: Sequence[Row]) -> Row:
    def worst(results: list[CheckResult], side: int) -> CheckResult:
        results = [result for result in results if State(result[side]).is_conclusive] or results
        state = worst_state(State(result[side]) for result in results)
        return next(result for result in results if result[side] is state)

    if len(rows) == 1:
        return rows[0]
    joined = {}
    for check in rows[0]:
        stock, shimmed = (worst([row[check] for row in rows], side) for side in (0, 1))
        joined[check] = stock._replace(
            shimmed=shimmed.shimmed, shimmed_reason=shimmed.shimmed_reason, shimmed_cause=shimmed.shimmed_cause
        )
    return joined


def model_pin(rows: Mapping[Release, Row], catalog: Catalog, side: str = "stock") -> str | None:
    """Allow a release where, on that side, `generate` passes and no basic check is wrong."""
    versions = {release: row for release, row in rows.items() if isinstance(release, Version)}
    allowed = {version for version, row in versions.items() if _is_allowed(row, side)}
    if not allowed:
        return None
    catalog = catalog.joined(versions)
    return specifier_for(allowed | _assumed(allowed, versions, catalog.minors.values()), catalog)


def _is_allowed(row: Row, side: str) -> bool:
    states = {check: getattr(row[check], side) for check in BASIC_CHECKS}
    is_refused = any(getattr(row[check], f"{side}_cause") is Cause.REFUSED for check in BASIC_CHECKS)
    return states["greedy"] in (State.PASS, State.FIXED) and not is_refused and not any(map(is_wrong, states.values()))


def _assumed(allowed: set[Version], tried: Collection[Version], minors: Iterable[list[Version]]) -> set[Version]:
    """A minor's last patch speaks for the earlier ones that have not run. The lowest stays exact."""
    earlier = {patch for patches in minors if patches[-1] in allowed for patch in patches}
    return {patch for patch in earlier if patch not in tried and patch > min(allowed)}


def similar_model(name: str, table: ModelTable) -> str:
    close = difflib.get_close_matches(name, table.models, n=1)
    return f"did you mean `{close[0]}`?" if close else "a type is the `model_type` of a config.json"
