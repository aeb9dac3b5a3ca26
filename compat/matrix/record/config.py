"""Finds matrix.toml and reads it."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import InputError
from ..releases import Catalog, Release, Span, covers, exact_version, in_order
from ..system.files import read_text_file
from ..system.tables import Table, parse_toml
from .support import FEATURE_NAME, MEASUREMENT_KEYS, Measurement, read_measurement

FORMAT = 1
MODELS_FILE_NAME = "models.json"
MAX_MODELS_BYTES = 50_000_000
FILE_NAME = "matrix.toml"
UPSTREAM = "git+https://github.com/huggingface/transformers"
PACKAGE_FOLDER = Path(__file__).resolve().parents[2]
# These come from the platform, once for all releases.
SHARED_PACKAGES = ("torch", "flash-attn")
# Every environment uses the running copy of kvcompat in place of these.
OWN_NAMES = ("kvcompat", "kvcompat-runtime")
PROJECT_FEATURE = "tests"
# A project's pin has this name in place of an extra's, and goes wherever the project declares transformers.
DEPENDENCIES = "(dependencies)"

_FIXED_URL = re.compile(r"file:.*\.whl|git\+.*@[0-9a-f]{40}(#.*)?|.*#sha256=[0-9a-f]{64}")


@dataclass(frozen=True)
class Packages:
    releases: tuple[Span, ...]
    install: tuple[str, ...]


@dataclass(frozen=True)
class Project:
    """A downstream project's own tests, which run in place of the suite."""

    command: tuple[str, ...]
    install: tuple[str, ...]


@dataclass(frozen=True)
class Matrix:
    path: Path
    catalog: Catalog
    main: str
    boundary: tuple[Release, ...]
    packages: tuple[Packages, ...]
    extras: dict[str, list[str]]
    measured: tuple[Measurement, ...]
    is_bundled: bool = False
    project: Project | None = None
    listed_on: date | None = None  # When the list of releases was last brought up to date.

    def packages_for(self, release: Release) -> list[str]:
        return sorted({name for entry in self.packages if covers(entry.releases, release) for name in entry.install})

    def require_own_file(self, action: str) -> None:
        if self.is_bundled:
            raise InputError(f"{action} needs a {FILE_NAME} in this folder or above it, or one named with --matrix")


def load_matrix(path: Path | None = None) -> Matrix:
    """Read `path`, or else the project's matrix.toml, or else the one that kvcompat ships."""
    own = path or _find_in_project()
    return bundled_matrix() if own is None else parse_matrix(read_text_file(own).text, own)


def bundled_path() -> Path:
    # A wheel has the file inside the package, and a checkout beside it.
    packaged = PACKAGE_FOLDER / FILE_NAME
    return packaged if packaged.exists() else PACKAGE_FOLDER.parent / FILE_NAME


def bundled_matrix() -> Matrix:
    return parse_matrix(read_text_file(bundled_path()).text, bundled_path(), is_bundled=True)


def _find_in_project() -> Path | None:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / FILE_NAME).exists():
            return folder / FILE_NAME
        if (folder / ".git").exists():
            break
    return None


def parse_matrix(text: str, path: Path, *, is_bundled: bool = False) -> Matrix:
    values = parse_toml(text, path)
    if "format" in values:  # First, since a newer format may have keys that this one lacks.
        Table(values, path).check_format(FORMAT)
    root = Table(values, path, known=("format", "project", "releases", "packages", "extras", "measured"))
    root.check_format(FORMAT)
    releases = root.table("releases", ("versions", "yanked", "main", "boundary", "listed-on"))
    catalog = _read_catalog(releases)
    boundary = releases.each("boundary", catalog.expand, optional=True)
    project = _read_project(root.table("project", ("command", "install"))) if "project" in root.names() else None
    return Matrix(
        path=path,
        catalog=catalog,
        main=releases.text("main", UPSTREAM),
        boundary=tuple(in_order(release for group in boundary for release in group)),
        packages=tuple(
            Packages(tuple(entry.each("releases", Span.parse)), tuple(entry.each("install", _requirement)))
            for entry in root.tables("packages", ("releases", "install"))
        ),
        extras=_read_extras(root.table("extras", optional=True))
        or ({DEPENDENCIES: [PROJECT_FEATURE]} if project else {}),
        measured=tuple(map(read_measurement, root.tables("measured", MEASUREMENT_KEYS))),
        is_bundled=is_bundled,
        project=project,
        listed_on=next(iter(releases.each("listed-on", date.fromisoformat, optional=True)), None),
    )


def _read_project(table: Table) -> Project:
    command = table.each("command", str)
    if len(command) == 1:
        command = table.each("command", shlex.split)[0]
    if not command:
        raise table.error("command", 'is empty; write command = ["pytest"]')
    return Project(tuple(command), tuple(table.each("install", str, optional=True)))


def _read_catalog(table: Table) -> Catalog:
    versions = table.each("versions", _final_version)
    yanked = frozenset(table.each("yanked", _final_version, optional=True))
    if repeated := [version for version, count in Counter(versions).items() if count > 1]:
        raise table.error("versions", f"lists {repeated[0]} twice")
    usable = sorted(set(versions) - yanked)
    if not usable:
        raise table.error("versions", "lists no release to test")
    return Catalog(tuple(usable), yanked)


def _final_version(text: str) -> Version:
    version = exact_version(text)
    if version.is_prerelease:
        raise ValueError(f"{version} is a prerelease, which can be run by name but never moves a pin")
    return version


def requirement_name(text: str) -> str:
    return canonicalize_name(Requirement(text).name)


def _requirement(text: str) -> str:
    try:
        name = requirement_name(text)
    except InvalidRequirement:
        name = None
    if name is None or not text.isprintable():
        raise ValueError(f"{text!r} is not a requirement such as 'accelerate<1'")
    url = Requirement(text).url
    if url and not _FIXED_URL.fullmatch(url):
        raise ValueError(f"{name} could change unnoticed; give a wheel file, a full git commit or a URL with #sha256=")
    if name == "transformers":
        raise ValueError("transformers is the package under test")
    if name in SHARED_PACKAGES:
        raise ValueError(f"{name} is shared by all releases; choose it with --torch-from")
    return text


def _read_extras(table: Table) -> dict[str, list[str]]:
    extras = {}
    for name in table.names():
        if not re.fullmatch(r"[a-z0-9]([a-z0-9._-]*[a-z0-9])?", name):
            raise table.error(name, "is not a name that an extra can have")
        extras[name] = table.each(name, _feature_name)
        if not extras[name]:
            raise table.error(name, "needs at least one feature")
    return extras


def _feature_name(text: str) -> str:
    if not FEATURE_NAME.fullmatch(text.lower()):
        raise ValueError(f"{text!r} is not a feature name")
    return text.lower()
