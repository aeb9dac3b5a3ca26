"""What `kvcompat models` measured: for each model and release, a row with a result for each check."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from ...differential.trace import TOLERANCE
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
    "default-attention": "The default attention gives the logits of eager attention.",
    "batch": "A row gives the same logits alone and in a batch.",
    "padded-batch": "Padding changes no logits in a batch of two rows.",
    "padded-row": "Padding changes no logits in a batch of one row.",
    "window": "A token beyond a layer's sliding window has no effect, and a window that is switched off has none.",
    "after-longer-call": "A call gives the same logits after a longer call as before it.",
    "long-context": "`generate` past the length for which the model was trained.",
    "after-generate-batch": "A call gives the same logits after `generate_batch` as before it.",
    "other-releases": "The logits do not differ from those of agreeing releases before and after.",
}
OTHER_RELEASES = "other-releases"
# The extra `transformers` needs these of stock transformers.
BASIC_CHECKS = ("decode", "continuation", "greedy", "padding", "beam")
# A model's pin needs those, and every check from `default-attention` on.
PINNED_CHECKS = (*BASIC_CHECKS, *list(CHECKS)[list(CHECKS).index("default-attention") :])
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

    @property
    def is_cpu(self) -> bool:
        return self.platform.device == "cpu"


class Pair(NamedTuple):
    variant: str  # Such as rope_type=yarn, or empty for the model as it is.
    is_cpu: bool
    before: Release
    after: Release


class Agreement(str, Enum):
    SAME = "same"
    DIFFERENT = "different"
    UNKNOWN = "unknown"


class Comparison(NamedTuple):
    """What the later of two releases made of a checkpoint that the earlier one saved."""

    agreement: Agreement
    module: str
    detail: str
    code: str
    agreeing: tuple[str, ...] = ()  # The inputs on which they agree, though they may differ on others.


Row = Mapping[str, CheckResult]  # It has every check, and those of the model's variants.
Fingerprint = tuple[float, ...]


def check_name(check: str, variant: str) -> str:
    return f"{check}[{variant}]" if variant else check


def split_check_name(name: str) -> tuple[str, str]:
    check, _, variant = name.removesuffix("]").partition("[")
    return check, variant


def are_alike(one: Fingerprint, other: Fingerprint, tolerance: float = TOLERANCE / 5) -> bool:
    """The tolerance is below that of a comparison, since a fingerprint dilutes an error in a single token."""
    return one == other or (len(one) == len(other) and math.dist(one, other) <= tolerance * math.hypot(*one))


def uniform_row(state: State, reason: str, cause: Cause = Cause.OTHER) -> Row:
    return dict.fromkeys(CHECKS, CheckResult(state, state, reason, reason, cause, cause))


NO_SUCH_MODEL = uniform_row(State.ABSENT, "this release has no such model", Cause.NO_SUCH_MODEL)


def is_uniform(row: Row) -> bool:
    """Such a row has one reason for all its results, as when the model cannot be built."""
    return (
        row["greedy"].stock is not State.PASS and len({row[check] for check in CHECKS if check != OTHER_RELEASES}) == 1
    )


@cache  # A report asks a million times.
def is_wrong(state: State) -> bool:
    return state.is_conclusive and not state.is_accepted and state is not State.ABSENT


@dataclass
class ModelTable:
    rows: dict[str, dict[Origin, Row]] = field(default_factory=dict)
    named: set[str] = field(default_factory=set)  # Measured only by name, so that ANY_OTHER does not speak for them.
    configs: dict[str, str] = field(default_factory=dict)  # For a folder or a Hub name, what it held when it ran.
    fingerprints: dict[str, dict[Origin, dict[str, Fingerprint]]] = field(default_factory=dict)  # Of each variant.
    comparisons: dict[str, dict[Pair, Comparison]] = field(default_factory=dict)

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

    def add(self, model: str, origin: Origin, row: Row, fingerprints: dict[str, Fingerprint] | None = None) -> None:
        """A row replaces that of the same release on the same kind of device."""
        self._remove(model, {_place(origin)})
        self.rows[model][origin] = row
        if fingerprints:
            self.fingerprints.setdefault(model, {})[origin] = fingerprints

    def _remove(self, model: str, places: set[tuple[Release, bool]]) -> None:
        for old in [old for old in self.rows.setdefault(model, {}) if _place(old) in places]:
            del self.rows[model][old]
            self.fingerprints.get(model, {}).pop(old, None)
        if not self.fingerprints.get(model, True):
            del self.fingerprints[model]

    def forget(self, model: str) -> None:
        for by_model in (self.rows, self.configs, self.fingerprints, self.comparisons):
            by_model.pop(model, None)
        self.named.discard(model)

    def update(self, other: "ModelTable") -> None:
        for model in other.rows:
            if self.configs.get(model) != other.configs.get(model):
                self.forget(model)
        self.configs |= other.configs
        swept = (self.rows.keys() - self.named) | (other.rows.keys() - other.named)
        self.named = (self.named | other.named) - swept
        for model in [*self.rows, *(model for model in other.rows if model not in self.rows)]:
            # A model that the release lacks has no row of its own.
            lacking = () if model in self.named else other.rows.get(ANY_OTHER, ())
            if places := set(map(_place, (*other.rows.get(model, ()), *lacking))):
                self._drop_outdated_comparisons(model, other, places)
                self._remove(model, places)
                self.rows[model] |= other.rows.get(model, {})
        for model, by_origin in other.fingerprints.items():
            self.fingerprints.setdefault(model, {}).update(by_origin)
        for model, comparisons in other.comparisons.items():
            self.comparisons.setdefault(model, {}).update(comparisons)

    def _drop_outdated_comparisons(self, model: str, other: "ModelTable", places: set[tuple[Release, bool]]) -> None:
        """A comparison holds while both releases, measured again with the same code, give the same fingerprints."""
        old, new = (
            {_place(origin): (origin.code, found) for origin, found in table.fingerprints.get(model, {}).items()}
            for table in (self, other)
        )

        def holds(variant: str, place: tuple[Release, bool]) -> bool:
            (code, ours), (other_code, theirs) = old.get(place, ("", {})), new.get(place, ("", {}))
            is_same = code == other_code and are_alike(ours.get(variant, ()), theirs.get(variant, ()))
            return is_same or place not in places

        for pair in list(self.comparisons.get(model, ())):
            if not all(holds(pair.variant, (release, pair.is_cpu)) for release in (pair.before, pair.after)):
                del self.comparisons[model][pair]

    def of_model(self, model: str) -> dict[Origin, Row]:
        own = self.rows.get(model, {})
        taken = set(map(_place, own))
        others = self.rows.get(ANY_OTHER, {}) if own and model not in self.named else {}
        return {**{origin: row for origin, row in others.items() if _place(origin) not in taken}, **own}

    def by_release(self, model: str) -> dict[Release, Row]:
        """Where a release ran on a CPU and on a GPU, each result is the worse."""
        found: dict[Release, list[Row]] = {}
        for origin, row in self.of_model(model).items():
            found.setdefault(origin.release, []).append(row)
        return {release: _worst(found[release]) for release in in_order(found)}


def _place(origin: Origin) -> tuple[Release, bool]:
    return origin.release, origin.is_cpu


def _worst(rows: Sequence[Row]) -> Row:
    def worst(results: list[CheckResult], side: int) -> CheckResult:
        results = [result for result in results if State(result[side]).is_conclusive] or results
        state = worst_state(State(result[side]) for result in results)
        return next(result for result in results if result[side] is state)

    if len(rows) == 1:
        return rows[0]
    joined = {}
    for check in dict.fromkeys(check for row in rows for check in row):
        stock, shimmed = (worst([row[check] for row in rows if check in row], side) for side in (0, 1))
        joined[check] = stock._replace(
            shimmed=shimmed.shimmed, shimmed_reason=shimmed.shimmed_reason, shimmed_cause=shimmed.shimmed_cause
        )
    return joined


def model_pin(rows: Mapping[Release, Row], catalog: Catalog, side: str = "stock") -> str | None:
    """Allow a release where, on that side, `generate` passes and no pinned check is wrong."""
    versions = {release: row for release, row in rows.items() if isinstance(release, Version)}
    allowed = {version for version, row in versions.items() if is_allowed(row, side)}
    return specifier_for(allowed, catalog.joined(versions)) if allowed else None


def is_allowed(row: Row, side: str) -> bool:
    states = {check: getattr(row[check], side) for check in PINNED_CHECKS}
    is_refused = any(getattr(row[check], f"{side}_cause") is Cause.REFUSED for check in BASIC_CHECKS)
    return states["greedy"] in (State.PASS, State.FIXED) and not is_refused and not any(map(is_wrong, states.values()))
