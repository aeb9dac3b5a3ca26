"""Compares the releases whose fingerprints differ, and writes the scripts that show what was found."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..environments.context import RunContext
from ..record.model_history import Change, changes_of, histories, judge
from ..record.models import Agreement, Comparison, ModelTable, Pair, is_uniform, split_check_name
from ..record.source_bundle import comparing_code, models_code
from ..releases import Release, in_order
from ..states import State
from .model_sources import ModelSource
from .model_tasks import Task, portable, run_tasks


class Fault(NamedTuple):
    model: str
    release: Release
    check: str  # With its variant.
    reason: str


@dataclass(frozen=True)
class Comparer:
    context: RunContext
    notify: Callable[[str], None]
    sources: Sequence[ModelSource] = ()
    trust: bool = False

    def compare(self, new: ModelTable, known: ModelTable) -> list[Change]:
        """Judge the new results among the known ones, to which they are added, and give their changes."""
        known.update(new)
        models, releases = [name for name in new.fingerprints if self._can_build(name, new)], new.releases
        tried: set[tuple[str, Pair]] = set()
        while wanted := [found for found in self._pending(known, models, releases) if found not in tried]:
            tried.update(wanted)
            self.notify(
                f"Comparing {len(wanted)} pair{'' if len(wanted) == 1 else 's'} of releases whose logits differ"
            )
            for (model, pair), comparison in self._compared(wanted):
                for table in (new, known):
                    table.comparisons.setdefault(model, {})[pair] = comparison
        judge(new, known)
        return [change for model in new.models for change in changes_of(known, model, releases)]

    def _can_build(self, model: str, table: ModelTable) -> bool:
        return model not in table.configs or any(source.name == model for source in self.sources)

    def _pending(
        self, table: ModelTable, models: Sequence[str], releases: Collection[Release]
    ) -> Iterator[tuple[str, Pair]]:
        order = in_order([*table.releases, *releases])
        is_new = [release in releases for release in order]
        for history in (history for model in models for history in histories(table, model)):
            if (history.code, history.is_cpu) == (models_code(), self.context.settings.device == "cpu"):
                for pair in history.pairs:
                    made = history.comparisons.get(pair)
                    is_due = made is None or made.code != comparing_code()
                    if is_due and any(is_new[order.index(pair.before) : order.index(pair.after) + 1]):
                        yield history.model, pair

    def _task(self, model: str, variant: str, **more: str) -> Task:
        folder = next((source.folder for source in self.sources if source.name == model), None)
        return {"model": model, "folder": folder and str(folder), "variant": variant, "trust": self.trust, **more}

    def _compared(self, wanted: Sequence[tuple[str, Pair]]) -> Iterator[tuple[tuple[str, Pair], Comparison]]:
        """Each earlier release saves its checkpoints, and then each later one loads them."""
        folder = self.context.store.new_folder("runs", prefix="checkpoints-")
        named = {str(number): found for number, found in enumerate(wanted)}

        def run_step(step: str, names: Iterable[str]) -> dict[str, dict[str, Any]]:
            tasks: dict[Release, dict[str, Task]] = defaultdict(dict)
            for name in names:
                model, pair = named[name]
                release = pair.before if step == "save" else pair.after
                tasks[release][name] = self._task(model, pair.variant, step=step, kept=str(folder / name))
            return run_tasks(self.context, "against.between", tasks, self.notify)

        try:
            saves = run_step("save", named)
            loads = run_step("load", (name for name in named if saves.get(name, {}).get("outcome") == "passed"))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        for name, found in named.items():
            saved, loaded = saves.get(name), loads.get(name)
            if loaded and loaded["outcome"] == "passed":
                agreement = Agreement.DIFFERENT if loaded["detail"] else Agreement.SAME
                detail, agreeing = portable(loaded["detail"]), tuple(loaded["agreeing"])
                yield found, Comparison(agreement, loaded["module"], detail, comparing_code(), agreeing)
            # A crash or a timeout may come from the machine, so it is tried again in the next run.
            elif (last := loaded or saved) and last["outcome"] not in ("passed", "crash", "timeout"):
                yield found, Comparison(Agreement.UNKNOWN, "", portable(last["detail"]), comparing_code())

    def scripts(self, findings: Sequence[Change | Fault]) -> dict[Change | Fault, str]:
        """Give a program for each, where there is one, that shows it with torch and transformers alone."""
        tasks: dict[Release, dict[str, Task]] = defaultdict(dict)
        for number, found in enumerate(findings):
            if isinstance(found, Change):
                task = self._task(found.model, found.variant, check="change", after=str(found.after))
            else:
                check, variant = split_check_name(found.check)
                task = self._task(found.model, variant, check=check, reason=found.reason)
            tasks[found.before if isinstance(found, Change) else found.release][str(number)] = task
        outcomes = run_tasks(self.context, "reproducing", tasks, self.notify)
        texts = (outcomes.get(str(number), {}).get("script") for number in range(len(findings)))
        return {found: text for found, text in zip(findings, texts, strict=True) if text}


def faults_of(table: ModelTable) -> list[Fault]:
    """List a bug that every check reports only once."""
    return [
        Fault(model, origin.release, check, result.stock_reason)
        for model in table.models
        for origin, row in table.rows[model].items()
        for check, result in row.items()
        if result.stock is State.UPSTREAM_BUG and (check == "greedy" or not is_uniform(row))
    ]


def script_name(found: Change | Fault) -> str:
    if isinstance(found, Change):
        words = f"{found.model} {found.before} to {found.after} {found.variant}"
    else:
        words = f"{found.model} {found.release} {found.check}"
    return "-".join(re.findall(r"\w[\w.]*", words, re.ASCII)) + ".py"
