"""Finds the uv workspace that a project belongs to."""

from pathlib import Path

from packaging.utils import canonicalize_name

from .declarations import read_pyproject, table_at


def workspace_root(folder: Path) -> Path:
    """A project that is in no workspace is its own."""
    for place in (folder, *folder.parents):
        if folder in _member_folders(place):
            return place
        if (place / ".git").exists():
            break
    return folder


def members(root: Path) -> dict[str, Path]:
    names = {folder: table_at(read_pyproject(folder), "project").get("name") for folder in _member_folders(root)}
    return {canonicalize_name(name): folder for folder, name in names.items() if name}


def _member_folders(root: Path) -> set[Path]:
    workspace = table_at(read_pyproject(root), "tool", "uv").get("workspace")
    if workspace is None:
        return set()

    def matching(key: str) -> set[Path]:
        return {
            path.resolve() for pattern in workspace.get(key, []) if Path(pattern).parts for path in root.glob(pattern)
        }

    return {root, *(matching("members") - matching("exclude"))}
