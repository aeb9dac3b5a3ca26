"""Says in words what the results of one model mean, for the terminal and for the page."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from ..record.model_history import Change
from ..record.models import (
    BASIC_CHECKS,
    CHECKS,
    OTHER_RELEASES,
    PINNED_CHECKS,
    Cause,
    CheckResult,
    Row,
    is_allowed,
    is_uniform,
    is_wrong,
    split_check_name,
)
from ..releases import Release, compact
from ..states import State

# What a user does in order to meet a bug that the check finds.
USES = {
    "decode": "a hand-written decoding loop",
    "continuation": "several new tokens on a filled cache",
    "greedy": "greedy generation",
    "padding": "generation for a padded batch",
    "beam": "beam search",
    "second-generate": "a second generate on the same cache",
    "assisted": "assisted generation",
    "static": "a static cache",
    "quantized": "a quantized cache",
    "flash": "FlashAttention-2",
    "reorder": "reordering the cache",
    "reset": "resetting the cache",
    "copy": "copying the cache",
    "truncate": "cropping the cache",
    "eviction": "evicting tokens",
    "compress": "kvcompat.compress",
    "default-attention": "the default attention",
    "batch": "a batch of several rows",
    "padded-batch": "a padded batch",
    "padded-row": "a single padded row",
    "window": "the sliding window",
    "after-longer-call": "a call that follows a longer one",
    "long-context": "generation past the trained length",
    "after-generate-batch": "a call that follows generate_batch",
    OTHER_RELEASES: "a plain forward pass",
}
ORDINARY_USE = "Ordinary use is a forward pass, a decoding loop, greedy generation or beam search, with the defaults."
_LONGEST_REASON = 110
_MOST_USES = 3
_IS_A_NOUN = re.compile(r"wrong logits|\w+( or \w+)*|a failure")


class Status(str, Enum):
    """What one release is to one model."""

    PASS = "no bug found in the checks that apply"
    PARTIAL = "no bug found, but some checks gave no result"
    OTHER_BUG = "works in ordinary use, but has other bugs"
    BUG = "has a bug"
    UNKNOWN = "could not be checked"
    NO_MODEL = "does not have this model"
    NOT_RUN = "not measured"


class _ShimsPart(Enum):
    """What the shims have to do with a bug."""

    NONE = ""
    FIX = " The shims fix this."
    CAUSE = " This happens through the shims."


class Bug(NamedTuple):
    releases: list[Release]
    text: str


class Bugs(NamedTuple):
    pinned: list[Bug]
    others: list[Bug]
    of_variants: list[Bug]


def shortened(reason: str) -> str:
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[: _LONGEST_REASON - 3]}..."


def spans(chosen: Collection[Release], among: Sequence[Release]) -> str:
    return ", ".join(compact(chosen, among)).replace("..", " to ")


def statuses_of(rows: Mapping[Release, Row], releases: Sequence[Release]) -> dict[Release, Status]:
    """`releases` are in order. A check that failed and then no longer applies must not look as if it were fixed."""
    statuses: dict[Release, Status] = {}
    failing: set[str] = set()
    for release in releases:
        status = _status_of(row := rows.get(release))
        if row is not None and not is_uniform(row):
            failing = {check for check in failing if row[check].stock is State.ABSENT}
            failing |= {check for check in CHECKS if is_wrong(row[check].stock)}
        statuses[release] = Status.PARTIAL if status is Status.PASS and failing else status
    return statuses


def status_text(status: Status, row: Row | None) -> str:
    """Add why a release could not be checked."""
    reason = row["greedy"].stock_reason if row and status is Status.UNKNOWN else ""
    return f"{status.value}: {shortened(reason)}" if reason else status.value


def _status_of(row: Row | None) -> Status:
    if row is None:
        return Status.NOT_RUN
    if row["greedy"].stock_cause is Cause.NO_SUCH_MODEL:
        return Status.NO_MODEL
    if any(is_wrong(row[check].stock) for check in PINNED_CHECKS):
        return Status.BUG
    if not is_allowed(row, "stock"):
        return Status.UNKNOWN
    if any(is_wrong(result.stock) or is_wrong(result.shimmed) for result in row.values()):
        return Status.OTHER_BUG
    # A check of something that the model lacks, such as a window, leaves no gap.
    has_basics = all(row[check].stock is State.PASS for check in BASIC_CHECKS)
    is_whole = has_basics and all(row[check].stock.is_conclusive for check in CHECKS)
    return Status.PASS if is_whole else Status.PARTIAL


def bugs_of(rows: Mapping[Release, Row], side: str = "stock") -> Bugs:
    """Join the checks that fail in the same way on the same releases. A variant has only what its defaults lack."""
    found: dict[tuple[str, str, _ShimsPart], dict[Release, str]] = defaultdict(dict)
    for release, row in rows.items():
        for name, result in {"": row["greedy"]}.items() if is_uniform(row) else row.items():
            check, variant = split_check_name(name)
            if (bug := _bug_in(result, side)) and not (variant and _bug_in(row[check], side)):
                reason, part = bug
                found[name, "" if _exception_in(reason) else reason, part][release] = reason
    joined: dict[tuple[int, tuple[Release, ...], str, str, _ShimsPart], list[tuple[str, Collection[str]]]] = {}
    for (name, kind, part), reasons in found.items():
        check, variant = split_check_name(name)
        narrows_the_pin = check in ("", *PINNED_CHECKS) and part is not _ShimsPart.CAUSE
        group = 2 if variant else int(not narrows_the_pin)
        joined.setdefault((group, tuple(reasons), variant, kind, part), []).append((check, reasons.values()))
    bugs = Bugs([], [], [])
    for (group, releases, variant, _, part), members in joined.items():
        bugs[group].append(Bug(list(releases), _sentence(members, variant) + part.value))
    return bugs


def _bug_in(result: CheckResult, side: str) -> tuple[str, _ShimsPart] | None:
    if side == "stock" and is_wrong(result.stock):
        return result.stock_reason, _ShimsPart.FIX if result.shimmed is State.FIXED else _ShimsPart.NONE
    if is_wrong(result.shimmed):
        return result.shimmed_reason, _ShimsPart.CAUSE if side == "stock" else _ShimsPart.NONE
    return None


def _exception_in(reason: str) -> str:
    found = re.match(r"(\w+(?:Error|Exception)): ", reason)
    return found[1] if found else ""


def _sentence(members: Sequence[tuple[str, Collection[str]]], variant: str) -> str:
    """`members` are checks with their reasons. Of an exception only the class is given, since messages vary."""
    *uses, last = [USES[check] for check, _ in members if check] or ["every use"]
    if len(uses) > _MOST_USES:
        uses, last = uses[:_MOST_USES], f"{len(uses) + 1 - _MOST_USES} other uses"
    problems = (_exception_in(reason) or shortened(reason) for _, reasons in members for reason in reasons)
    problem = " or ".join(dict.fromkeys(problems)) or "a failure"
    where = f"{', '.join(uses)} and {last}" if uses else last
    text = f"{problem} in {where}" if _IS_A_NOUN.fullmatch(problem) else f"in {where}, {problem}"
    return f"{text}{variant and f', with {variant}'}."


def by_step(changes: Iterable[Change]) -> dict[Change, list[Change]]:
    """Group the changes of a model between the same releases. That of the defaults, if any, stands for the others."""
    groups: dict[tuple[str, Release, Release], list[Change]] = defaultdict(list)
    for change in changes:
        groups[change.model, change.before, change.after].append(change)
    return {min(members, key=lambda change: change.variant): members for members in groups.values()}


def change_text(first: Change, members: Sequence[Change]) -> str:
    only = f", with {' or '.join(change.variant for change in members)}" if first.variant else ""
    what = f"{first.detail}, first in {first.module}" if first.module else shortened(first.detail)
    return f"{first.before} to {first.after}{only}: {what}"
