"""Builds kvcompat-runtime out of the repository's own files, so that nothing is kept twice."""

import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent
INCLUDED = (
    "__init__.py",
    "_require.py",
    "fa2.py",
    "legacy.py",
    "port.py",
    "py.typed",
    "shims",
    "supported.json",
    "testing",
)


class Metadata(MetadataHookInterface):
    """An unpacked source distribution has these fields in PKG-INFO, so hatchling does not ask there."""

    def update(self, metadata: dict[str, Any]) -> None:
        project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        metadata.update({name: project[name] for name in metadata["dynamic"]})


class Files(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not (HERE / "PKG-INFO").exists():  # A source distribution has the files already.
            files = {REPOSITORY / "compat" / name: f"kvcompat/{name}" for name in INCLUDED}
            files[REPOSITORY / "LICENSE"] = "kvcompat/LICENSE"
            build_data["force_include"].update({str(path): target for path, target in files.items()})
