"""Describes the modules that history.json leaves out: every other model, and the rest of the library."""

import re
from collections.abc import Iterator
from pathlib import Path

from .definitions import Facts
from .release import MADE_ON_DEMAND, MODEL_CLASSES, can_load, described, exports

_TRAINING = r"(Seq2Seq)?(Trainer|TrainingArguments)"
_OF_A_MODEL = re.compile(r"__init__|configuration_\w+|modeling_(?!tf_|flax_)\w+|_archive_maps")
_NOT_FOR_USERS = re.compile(r"(commands|cli|kernels)\b|utils\.dummy|models\.deprecated\.[a-z]")


def extract_rest(root: Path) -> dict[str, Facts]:
    """`root` is the folder of the package `transformers`."""
    modules: dict[str, Facts] = {}
    packages = []
    for name, path in _sources(root):
        source = path.read_text(encoding="utf-8")
        if path.stem == "__init__" and "_LazyModule(" in source:
            packages.append(name)
        elif not re.search(r"(?m)^from \S+ import \*", source):
            package = ".".join(path.parent.relative_to(root).parts)
            modules[name] = described(source, package, MODEL_CLASSES if ".modeling_" in name else _TRAINING)
    for package in packages:
        listed = exports(root, package).items()
        modules[package] = {"": "module", **{name: form for name, form in listed if can_load(form, root, modules)}}
    return modules


def _sources(root: Path) -> Iterator[tuple[str, Path]]:
    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root).with_suffix("").parts
        name = ".".join(parts[:-1] if path.stem == "__init__" else parts)
        is_wanted = parts[0] != "models" or _OF_A_MODEL.fullmatch(path.stem) or parts[1] == "auto"
        if is_wanted and name != "models" and not _NOT_FOR_USERS.match(name) and not MADE_ON_DEMAND.fullmatch(name):
            yield name, path
