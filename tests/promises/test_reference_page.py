"""docs/commands.md lists exactly what is public."""

import ast
import re
from collections import defaultdict

from kvcompat.cli.commands.root import COMMANDS
from kvcompat.matrix.record.config import PACKAGE_FOLDER

PAGE = (PACKAGE_FOLDER.parent / "docs" / "commands.md").read_text()
FILES = {
    "kvcompat": "__init__.py",
    "kvcompat.fa2": "fa2.py",
    "kvcompat.legacy": "legacy.py",
    "kvcompat.port": "port.py",
    "kvcompat.testing": "testing/__init__.py",
    "kvcompat.sessions": "sessions.py",
    "kvcompat.cli": "cli/__init__.py",
}


def exported(name):
    """Read `__all__` without importing, which would need torch."""
    nodes = ast.parse((PACKAGE_FOLDER / name).read_text()).body
    (value,) = (node.value for node in nodes if isinstance(node, ast.Assign) and ast.unparse(node.targets) == "__all__")
    return set(ast.literal_eval(value))


def test_the_names():
    listed = defaultdict(set)
    for module, names in re.findall(
        r"(?m)^\| `([\w.]+)` \| (.*?) \|", PAGE.partition("## Public names")[2].partition("\n## ")[0]
    ):
        listed[module].update(re.findall(r"`(\w+)`", names))
    assert listed == {module: exported(name) for module, name in FILES.items()}


def test_the_commands():
    assert set(re.findall(r"(?m)^\| `kvcompat (\w+)", PAGE)) == set(COMMANDS)


def test_every_folder_is_in_the_wheel():
    listed = set(re.findall(r'"(kvcompat[\w.]*)"', (PACKAGE_FOLDER.parent / "pyproject.toml").read_text()))
    folders = [path.parent.relative_to(PACKAGE_FOLDER).parts for path in PACKAGE_FOLDER.rglob("__init__.py")]
    assert listed == {".".join(["kvcompat", *parts]) for parts in folders}
