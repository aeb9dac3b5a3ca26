"""Chooses what a project's tests need beside the project."""

import configparser
from pathlib import Path

from packaging.utils import canonicalize_name

from ...matrix.downstream.declarations import read_pyproject, table_at
from ...matrix.downstream.groups import group_names, group_requirements
from ...matrix.downstream.setup_script import extra_names
from ...matrix.errors import InputError
from ...matrix.logins import has_login
from ...matrix.system.files import read_text_file

_NAMES = ("test", "tests", "testing", "dev")
_FILES = (
    "requirements-{}.txt",
    "requirements_{}.txt",
    "{}-requirements.txt",
    "requirements/{}.txt",
    "{}/requirements.txt",
)


def choose_test_needs(root: Path) -> tuple[list[str], str]:
    """Return entries for `install`, and where they come from."""
    try:
        extras, groups = set(map(canonicalize_name, _extras(root))), group_names(root)
        for name in _NAMES:
            if name in extras:
                return [f".[{name}]"], f"the extra `{name}`"
            if name in groups:
                needs = group_requirements(root, name)
                return [f"--group {name}"] if any(map(has_login, needs)) else needs, f"the group `{name}`"
            for file in (pattern.format(name) for pattern in _FILES):
                if (root / file).is_file():
                    return [file], "that file"
    except (AttributeError, TypeError, ValueError, configparser.Error) as error:
        raise InputError(f"{root}: cannot read the project's dependencies: {error}") from error
    return [], ""


def _extras(root: Path) -> list[str]:
    values = read_pyproject(root)
    names = [*table_at(values, "project", "optional-dependencies"), *table_at(values, "tool", "poetry", "extras")]
    if (root / "setup.cfg").is_file():
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_string(read_text_file(root / "setup.cfg").text)
        if parser.has_section("options.extras_require"):
            names += parser.options("options.extras_require")
    if (root / "setup.py").is_file():
        names += extra_names(read_text_file(root / "setup.py").text)
    return names
