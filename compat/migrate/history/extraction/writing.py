"""Joins the extracted APIs of many releases into history.json, and into the archive of everything else."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from packaging.version import Version

from ....matrix.releases import compact
from ..api import DEPRECATED, FORMAT, History, Names, entry_of
from ..timeline import Timeline
from .definitions import Facts
from .deprecated import deprecations
from .release import MODELS, extract_api
from .rest import extract_rest


def history_text(installed: Iterable[tuple[Version, Path]]) -> str:
    """`installed` gives each release, oldest first, with the folder of its package."""
    packages = list(installed)
    modules = _joined(packages, extract_api)
    root = modules.get("", {})
    modules[""] = {name: forms for name, forms in root.items() if not name or _is_extracted(forms, modules)}
    blocks = []
    for module, names in sorted(modules.items()):
        lines = [f"{json.dumps(name)}: {json.dumps(forms)}" for name, forms in sorted(names.items())]
        blocks.append(f"{json.dumps(module)}: {{\n" + ",\n".join(lines) + "\n}")
    releases = json.dumps([str(release) for release, _ in packages])
    return f'{{"format": {FORMAT},\n"releases": {releases},\n"modules": {{\n' + ",\n".join(blocks) + "\n}}\n"


def archive_bytes(packages: Sequence[tuple[Version, Path]], history: History) -> bytes:
    """Each model has an entry of its own, so that a command reads only those that it meets."""
    entries: dict[str, dict[str, object]] = defaultdict(dict)
    for module, names in _joined(packages, extract_rest).items():
        if not module or module not in history.modules:
            entries[entry_of(module)][module] = names
    entries[DEPRECATED] |= deprecations(packages[-1][1])
    with zipfile.ZipFile(written := io.BytesIO(), "w") as archive:
        for name, entry in sorted(entries.items()):
            # With no date, the same input gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), json.dumps(entry, sort_keys=True), zipfile.ZIP_DEFLATED, 9)
    return written.getvalue()


def _joined(packages: Sequence[tuple[Version, Path]], describe: Callable[[Path], dict[str, Facts]]) -> dict[str, Names]:
    masks: dict[str, dict[tuple[str, str], int]] = defaultdict(lambda: defaultdict(int))
    for index, (_, root) in enumerate(packages):
        for module, facts in describe(root).items():
            for fact in facts.items():
                masks[module][fact] |= 1 << index
    timeline = Timeline([release for release, _ in packages])
    spans = cache(lambda mask: _spans(set(timeline.members(mask)), list(timeline.releases)))
    modules: dict[str, Names] = {module: defaultdict(dict) for module in masks}
    for module, found in masks.items():
        for (name, form), mask in found.items():
            modules[module][name][form] = spans(mask)
    return modules


def _is_extracted(forms: dict[str, str], modules: dict[str, Names]) -> bool:
    homes = {form.removeprefix("import ").partition(":")[0] for form in forms}
    of_models = [home.split(".")[1] for home in homes if home.startswith("models.")]
    return any(home in modules for home in homes) or any(model in MODELS for model in of_models)


def _spans(chosen: set[Version], releases: list[Version]) -> str:
    """An open end keeps the lines of unchanged names as they are when a release is added."""
    spans = [span if ".." in span else f"{span}..{span}" for span in compact(chosen, releases)]
    return " ".join(span.removeprefix(f"{releases[0]}").removesuffix(f"{releases[-1]}") for span in spans)
