"""Splits `kvcompat models` between machines, records what they measured, and says what that changes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..environments.context import run_context
from ..errors import InputError, PinError
from ..record.config import Matrix
from ..record.model_history import changes_of, judge
from ..record.models import ModelTable
from ..record.models_file import from_json, known_table, load_table, path_beside, read_json, save_table
from ..record.source_bundle import models_code
from ..releases import Release, exact_release, in_order
from ..states import State
from ..system.files import digest
from ..system.settings import Settings
from ..system.store import Store
from .model_comparisons import Comparer
from .model_fetching import Fetcher
from .model_runs import ModelRun, matrix_for_models
from .model_sources import ModelSource
from .shards import Shard

PATTERN = "models-*-of-*.json"


@dataclass(frozen=True)
class NewFailure:
    model: str
    release: Release
    check: str
    side: str  # stock or shimmed
    state: State
    reason: str
    compared_with: Release  # The release itself, or for a new one the newest before it.


def save_shard(run: ModelRun, shard: Shard, releases: Sequence[Release], device: str, folder: Path) -> None:
    whole = digest(releases, device, shard.count, [source.name for source in run.sources])
    errors = {str(release): error for release, error in run.errors.items()}
    path = folder / f"models-{shard.index}-of-{shard.count}-{whole[:8]}.json"
    save_table(run.table, path, shard=str(shard), run=whole, errors=errors)


def load_shards(folders: Sequence[Path]) -> ModelRun:
    """Every run in these folders must be whole, and of this code."""
    joined, shards = ModelRun(), defaultdict(set)
    for path in sorted(path for folder in folders for path in folder.rglob(PATTERN)):
        table = from_json(stored := read_json(path), path)
        if any(origin.code != models_code() or origin.platform.is_emulated for origin in table.origins):
            raise InputError(f"{path} was measured with other code, or on emulated CUDA; run that shard again")
        try:
            shards[str(stored["run"])].add(Shard.parse(stored["shard"]))
            joined.errors |= {exact_release(release): str(error) for release, error in stored["errors"].items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a whole file of `kvcompat models`") from error
        for model in table.configs:
            if joined.table.configs.get(model, table.configs[model]) != table.configs[model]:
                raise InputError(f"{path} has another configuration of {model} than the other shards; run them again")
        joined.table.update(table)
    for found in shards.values():
        count = next(iter(found)).count
        if missing := [f"{index}/{count}" for index in range(1, count + 1) if Shard(index, count) not in found]:
            raise PinError(f"these shards of `kvcompat models` are missing: {', '.join(missing)}")
    return joined


def compare_shards(matrix: Matrix, settings: Settings, run: ModelRun, notify: Callable[[str], None]) -> None:
    """Give the run the changes that were not known, each with its script. A model's own code is never run."""
    known = known_table(matrix)
    old = {change._replace(detail="") for model in known.models for change in changes_of(known, model)}
    with run_context(matrix_for_models(matrix), settings, notify, len(run.table.releases)) as context:
        names = [name for name, content in run.table.configs.items() if not content.startswith(ModelSource.WITH_CODE)]
        fetcher = Fetcher(context, run.table.releases[-1])
        comparer = Comparer(context, notify, [fetcher.source(name, with_code=False) for name in names])
        run.changes = [change for change in comparer.compare(run.table, known) if change._replace(detail="") not in old]
        run.scripts = comparer.scripts(run.changes)
    run.signal = context.signal


def record_models(matrix: Matrix, new: ModelTable, store: Store) -> list[NewFailure]:
    path = path_beside(matrix)
    with store.in_use(), store.editing(path):
        known, table = known_table(matrix), load_table(path)
        failures = new_failures(known, new)
        table.update(new)
        known.update(new)
        judge(table, known)  # A new release may show that earlier ones are a regression.
        save_table(table, path)
    return failures


def new_failures(known: ModelTable, new: ModelTable) -> list[NewFailure]:
    """Find the results that do not pass, and did when last seen: on the same release, or else on one before."""
    found = []
    for model in new.models:
        old = known.by_release(model) if known.configs.get(model) == new.configs.get(model) else {}
        for release, row in new.by_release(model).items():
            order = in_order([*old, release])
            known_before = [other for other in order[: order.index(release) + 1] if other in old]
            for check, result in row.items():
                earlier = [other for other in known_before if check in old[other]]
                for side in ("stock", "shimmed"):
                    state, before = (
                        getattr(result, side),
                        {other: getattr(old[other][check], side) for other in earlier},
                    )
                    seen = [other for other in earlier if before[other].is_conclusive]
                    # A result that has not run is news only the first time.
                    is_news = state.is_conclusive or seen[-1:] == earlier[-1:]
                    if seen and before[seen[-1]].is_accepted and not state.is_accepted and is_news:
                        reason = getattr(result, f"{side}_reason")
                        found.append(NewFailure(model, release, check, side, state, reason, seen[-1]))
                        break
    return found
