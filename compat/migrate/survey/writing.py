"""Joins the surveys of many releases into the text of history.json."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from packaging.version import Version

from ...matrix.releases import compact
from ..history import FORMAT
from .release import MODELS, survey

_Forms = dict[str, set[Version]]


def history_text(installed: Iterable[tuple[Version, Path]]) -> str:
    """`installed` gives each release, oldest first, with the folder of its package."""
    releases: list[Version] = []
    modules: dict[str, dict[str, _Forms]] = defaultdict(lambda: defaultdict(lambda: defaultdict(set)))
    for release, root in installed:
        releases.append(release)
        for module, facts in survey(root).items():
            for name, form in facts.items():
                modules[module][name][form].add(release)
    modules[""] = {name: forms for name, forms in modules[""].items() if not name or _is_surveyed(forms, modules)}
    blocks = []
    for module, names in sorted(modules.items()):
        lines = [
            f"{json.dumps(name)}: {json.dumps({form: _spans(found, releases) for form, found in forms.items()})}"
            for name, forms in sorted(names.items())
        ]
        blocks.append(f"{json.dumps(module)}: {{\n" + ",\n".join(lines) + "\n}")
    head = f'{{"format": {FORMAT},\n"releases": {json.dumps(list(map(str, releases)))},\n"modules": {{\n'
    return head + ",\n".join(blocks) + "\n}}\n"


def _is_surveyed(forms: _Forms, modules: dict[str, dict[str, _Forms]]) -> bool:
    homes = {form.removeprefix("import ").partition(":")[0] for form in forms}
    of_models = [home.split(".")[1] for home in homes if home.startswith("models.")]
    return any(home in modules for home in homes) or any(model in MODELS for model in of_models)


def _spans(chosen: set[Version], releases: list[Version]) -> str:
    """An open end keeps the lines of unchanged names as they are when a release is added."""
    spans = [span if ".." in span else f"{span}..{span}" for span in compact(chosen, releases)]
    return " ".join(span.removeprefix(f"{releases[0]}").removesuffix(f"{releases[-1]}") for span in spans)
