"""Writes supported.json: the answers of `require`, so that it needs neither the tool nor the suite."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from ..._require import FAIL, NOT_RUN, PASS, PATH, STALE, Support
from ..releases import covers
from ..states import State, worst_state
from .config import Matrix
from .models import CHECKS, CheckResult, ModelTable
from .models_file import index_spans, json_lines
from .source_bundle import models_code
from .staleness import Suite
from .support import Measurement

# A shim is the portable way to do these, so it is enough that the shim passes. The rest is the model's own doing.
_DONE_BY_SHIMS = ("static", "quantized", "reorder", "reset", "copy", "truncate", "eviction", "compress")


def supported_path(matrix: Matrix) -> Path | None:
    """Only a checkout of kvcompat has the file."""
    path = matrix.path.parent / "compat" / PATH.name
    return path if path.exists() and not matrix.project else None


def supported_text(matrix: Matrix, suite: Suite, table: ModelTable) -> str:
    """Most answers and rows repeat, so each is written once, and named by its number."""
    answers: dict[Support, int] = {}
    rows: dict[tuple[int, ...], int] = {}
    releases, blocks = matrix.catalog.versions, suite.split_by_age(matrix.measured)
    model_releases = [release for release in table.releases if isinstance(release, Version)]

    def number(support: Support) -> int:
        return answers.setdefault(support, len(answers))

    def of_feature(name: str) -> dict[int, int]:
        found = (_feature_support(name, release, blocks, suite) for release in releases)
        return {index: number(support) for index, support in enumerate(found) if support}

    def of_model(name: str) -> dict[int, int]:
        return {
            model_releases.index(release): rows.setdefault(tuple(map(number, row)), len(rows))
            for release, row in _model_rows(name, table)
        }

    features = {name: index_spans(of_feature(name)) for name in suite.expectations.features}
    models = {name: index_spans(of_model(name)) for name in table.models}
    values = {
        "releases": list(map(str, releases)),
        "features": features,
        "checks": list(CHECKS),
        "model_releases": list(map(str, model_releases)),
        "models": models,
        "rows": list(rows),
        "answers": list(answers),
    }
    return json_lines(values, long=("features", "models", "rows", "answers"))


def _feature_support(feature: str, release: Version, blocks: Sequence[Measurement], suite: Suite) -> Support | None:
    """A stale pass proves nothing. What was seen to fail is refused until it is seen to work."""
    state = _state(blocks, release, feature)
    current = _state((block for block in blocks if block.code == suite.code), release, feature)
    if state is None:
        return None
    if state.is_accepted:
        return Support(PASS if current else STALE)
    bugs = [
        f"upstream bug {bug.name}: {bug.reason.rstrip('.')}"
        for bug in suite.expectations.bugs
        if bug.feature == feature
        and covers(bug.releases, release)
        and any(block.bug_state(release, bug.name, feature) is State.UPSTREAM_BUG for block in blocks)
    ]
    reasons = {State.ABSENT: "that release does not have it", State.UPSTREAM_BUG: "; ".join(bugs)}
    reason = reasons.get(state) or f"its tests ended in: {state}"
    return Support(FAIL, reason if current is state else f"{reason} (measured before kvcompat's code last changed)")


def _state(blocks: Iterable[Measurement], release: Version, feature: str) -> State | None:
    found = [state for block in blocks if (state := block.state(release, feature)).is_conclusive]
    return worst_state(found) if found else None


def _model_rows(model: str, table: ModelTable) -> Iterator[tuple[Version, list[Support]]]:
    stale = {origin.release for origin in table.of_model(model) if origin.code != models_code()}
    for release, row in table.by_release(model).items():
        if isinstance(release, Version):
            yield release, [_check_support(check, row[check], is_stale=release in stale) for check in CHECKS]


def _check_support(check: str, result: CheckResult, *, is_stale: bool) -> Support:
    state, reason = _deciding_side(check, result)
    if state.is_accepted:
        return Support(STALE if is_stale else PASS)
    return Support(FAIL if state.is_conclusive else NOT_RUN, reason)


def _deciding_side(check: str, result: CheckResult) -> tuple[State, str]:
    if result.shimmed is State.FAIL:
        return result.shimmed, f"{result.shimmed_reason} through the shims"
    if check in _DONE_BY_SHIMS and not (result.shimmed is State.ABSENT and result.stock.is_accepted):
        return result.shimmed, result.shimmed_reason
    if check not in _DONE_BY_SHIMS and result.shimmed.is_accepted:
        return result.stock, f"{result.stock_reason} in stock transformers; it passes with cache_for and forward"
    return result.stock, result.stock_reason
