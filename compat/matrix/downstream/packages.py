"""What a project needs in a release's environment: its own code, built once, and its requirements."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ..environments.installer import Installer
from ..environments.resolving import NO_LIMITS, Limits
from ..environments.shared_torch import SharedTorch
from ..errors import InputError
from ..record.config import OWN_NAMES, SHARED_PACKAGES, requirement_name
from ..system.files import digest, file_hash, user_path
from ..system.store import Store
from . import poetry
from .building import Builder
from .declarations import dynamic_requirement_files, read_pyproject, table_at
from .groups import as_path, group_requirements
from .locks import Lock, find_lock, read_lock
from .origins import PackageOrigin, find_origins
from .project import BUILD_FILES, code_digest
from .requirement_files import REQUIREMENT_FILES, is_compiled, read_lines, source_of
from .workspaces import members, workspace_root

_LOCAL = re.compile(r"(?:-e\s+)?(?P<path>[.~/][^\[]*|[^\[@:<>=]*(?:/[^\[@]*|\.whl))(?:\[(?P<extras>[\w\s,.-]*)\])?")
_GROUP = re.compile(r"--group[=\s]+(\S+)")


@dataclass
class ProjectPackages:
    needs: list[str] = field(default_factory=list)
    folders: dict[Path, Path] = field(default_factory=dict)  # For sys.path, each with the folder that it was made of.
    content: list[str] = field(default_factory=list)
    lock: Lock | None = None
    caps: list[tuple[str, str]] = field(default_factory=list)  # Other local projects' ranges of transformers.
    limits: Limits = NO_LIMITS
    asks_for_kvcompat: bool = False


@dataclass(frozen=True)
class Gatherer:
    store: Store
    installer: Installer
    torch: SharedTorch
    notify: Callable[[str], None]

    def gather(
        self, root: Path | None, others: Sequence[tuple[str, Path]], *, uses_lock: bool = True
    ) -> ProjectPackages:
        """`others` are requirements, wheels, folders such as `.[test]`, requirements files and `--group NAME`."""
        builder = Builder(self.store, self.installer, self.torch, self.notify)
        return _Gathering(builder, root.resolve() if root else None).run(others, uses_lock=uses_lock)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{folder / 'pyproject.toml'}: cannot read its dependencies: {error}") from error


class _Gathering:
    def __init__(self, builder: Builder, root: Path | None) -> None:
        self._builder, self._root, self._torch, self._notify = builder, root, builder.torch, builder.notify
        self._packages = ProjectPackages()
        self._local: dict[Path, set[str]] = {root: set()} if root else {}  # Projects in folders, with their extras.
        self._origins: dict[str, PackageOrigin] = {}
        self._compiled: Lock | None = None  # The pins of compiled requirements files.

    def run(self, others: Sequence[tuple[str, Path]], *, uses_lock: bool) -> ProjectPackages:
        if self._root:
            with _reading(self._root):
                self._origins = find_origins(self._root, self._holds)
                self._packages.limits = _limits(self._root)
                if "project" not in read_pyproject(self._root):  # The root of a workspace stands for its members.
                    self._local |= {folder: set() for folder in members(self._root).values()}
                if uses_lock and (path := find_lock(self._root)):
                    self._packages.lock = lock = read_lock(path, self._holds)
                    self._origins |= {name: PackageOrigin(url) for name, url in lock.commits.items()}
        for text, relative_to in others:
            self._add(text.strip(), relative_to)
        done: dict[Path, set[str]] = {}
        while folder := next((folder for folder, extras in self._local.items() if done.get(folder) != extras), None):
            done[folder] = set(self._local[folder])
            with _reading(folder):
                self._origins = find_origins(folder, self._holds) | self._origins
                needs = self._add_folder(folder, done[folder])
            for text in needs:
                self._add(as_path(text), folder, is_dependency=folder != self._root)
        self._packages.needs = sorted(set(self._packages.needs))
        if uses_lock:
            self._packages.lock = self._packages.lock or self._compiled
        return self._packages

    def _holds(self, marker: str) -> bool:
        try:
            return self._torch.interpreter.needs(Requirement(f"any ; {marker}"))
        except InvalidRequirement:
            raise InputError(f"{marker!r} is not an environment marker") from None

    def _add(self, text: str, relative_to: Path, *, is_dependency: bool = False) -> None:
        place, _, marker = text.partition(";")
        if group := _GROUP.fullmatch(text):
            folder = self._root or relative_to
            with _reading(folder):
                entries = group_requirements(folder, group[1])
            for entry in entries:
                self._add(entry, folder)
        elif text.endswith((".txt", ".in")) and "://" not in text:
            for entry in self._listed(relative_to / user_path(re.sub(r"^-r\s*", "", text))):
                self._add(entry, relative_to)
        elif found := _LOCAL.fullmatch(place.strip()):
            if not marker.strip() or self._holds(marker):
                extras = {extra.strip() for extra in (found["extras"] or "").split(",")} - {""}
                self._add_path(relative_to / user_path(found["path"].strip()), extras, text)
        else:
            self._add_requirement(text, str(relative_to) if is_dependency else "")

    def _add_path(self, path: Path, extras: set[str], text: str, name: str = "") -> None:
        path = path.resolve()
        if path.is_dir():
            self._local.setdefault(path, set()).update(extras)
        elif path.is_file() and (name or path.name.endswith((".whl", ".tar.gz"))):
            name = name or re.split(r"-(?=\d)", path.name)[0]
            self._add_from_outside(Requirement(f"{name}[{','.join(sorted(extras))}] @ {path.as_uri()}"))
        else:
            raise InputError(f"{text}: there is no such folder or wheel" + (f" as {path}" if name else ""))

    def _add_requirement(self, text: str, asked_by: str) -> None:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise InputError(f"{text!r} is not a requirement, a folder, a wheel or a requirements file") from None
        name = canonicalize_name(requirement.name)
        if not self._torch.interpreter.needs(requirement):
            return
        if name == "transformers" and asked_by and requirement.specifier:
            self._packages.caps.append((asked_by, str(requirement.specifier)))
        origin = PackageOrigin() if name in (*SHARED_PACKAGES, "transformers", *OWN_NAMES) else self._origins.get(name)
        if origin is None and (url := urlparse(requirement.url or "")).scheme == "file":
            origin = PackageOrigin(Path(url2pathname(url.path)))
        origin = origin or PackageOrigin()
        if isinstance(origin.place, Path):
            self._add_path(origin.place, requirement.extras, text, name)
            return
        if origin.place:
            requirement = Requirement(f"{name}[{','.join(sorted(requirement.extras))}] @ {origin.place}")
        if origin.index:
            self._notify(f"{name} comes from your usual indexes, not from `{origin.index}`; UV_INDEX adds one")
        self._add_from_outside(requirement)

    def _add_from_outside(self, requirement: Requirement) -> None:
        name = canonicalize_name(requirement.name)
        if name in SHARED_PACKAGES:
            found = self._torch.versions.get(name)
            if not (found and requirement.specifier.contains(found, prereleases=True)):
                has = f"{name} {found}" if found else f"no {name}"
                self._notify(f"The project asks for {requirement}, and runs with {has}; --torch-from names another")
        elif name == "transformers":
            self._packages.needs += [f"transformers[{extra}]" for extra in requirement.extras]
        elif name in OWN_NAMES:
            self._packages.asks_for_kvcompat = True
        else:
            requirement.marker = None
            self._packages.needs.append(str(requirement))

    def _listed(self, path: Path, *, is_published: bool = False) -> Iterator[str]:
        """List a file's requirements. The pins of a compiled or frozen one only lock, so that they exclude nothing."""
        source = None if is_published else source_of(path)
        is_lock = functools.cache(lambda file: not is_published and is_compiled(file))
        if source:
            yield from self._listed(source)
        lines = list(read_lines(path))
        pinned = {canonicalize_name(found.name) for line in lines if (found := line.requirement) and _pin(found)}
        is_frozen = not is_published and "transformers" in pinned
        for line in lines:
            requirement = line.requirement
            if requirement and (pin := _pin(requirement)) and (is_frozen or is_lock(line.file)):
                self._compiled = self._compiled or Lock(line.file.path, {}, {})
                if self._torch.interpreter.needs(requirement):
                    self._compiled.versions.setdefault(canonicalize_name(requirement.name), [pin])
                requirement.specifier = SpecifierSet()
            if source:
                continue
            if requirement:
                yield str(requirement)
            elif _LOCAL.fullmatch(line.text) and (line.text.startswith("-e") or not line.text.startswith("-")):
                yield line.text
            else:
                self._notify(f"Not used: `{line.text}` in {line.file.path}")

    def _add_folder(self, folder: Path, extras: set[str]) -> list[str]:
        """Put a project on the path, and return what it requires."""
        values = read_pyproject(folder)
        is_package = "build-system" in values or (folder / "setup.py").is_file()
        may_be_built = table_at(values, "tool", "poetry").get("package-mode", True)
        if is_package and may_be_built and table_at(values, "tool", "uv").get("package", True):
            return self._add_built(folder, extras)
        if not any((folder / name).is_file() for name in (*BUILD_FILES, *REQUIREMENT_FILES)):
            raise InputError(f"{folder} has no pyproject.toml, setup.py or requirements.txt")
        self._packages.folders |= {place: place for place in (folder, folder / "src") if place.is_dir()}
        self._packages.content.append(code_digest(folder))
        return self._declared(folder, values, extras)

    def _declared(self, folder: Path, values: Any, extras: set[str]) -> list[str]:
        optional = table_at(values, "project", "optional-dependencies")
        _check_extras(folder, extras, list(optional))
        needs = [*table_at(values, "project").get("dependencies", [])]
        needs += poetry.requirements(table_at(values, "tool", "poetry", "dependencies"))
        files = dynamic_requirement_files(values, folder)
        needs += [text for file in files for text in self._listed(file, is_published=True)]
        usual = [folder / name for name in REQUIREMENT_FILES if (folder / name).is_file()]
        if not needs and not files and usual:
            needs += self._listed(usual[-1])
        wanted = set(map(canonicalize_name, extras))
        return [*needs, *(text for name in optional if canonicalize_name(name) in wanted for text in optional[name])]

    def _add_built(self, source: Path, extras: set[str]) -> list[str]:
        site, package = self._builder.built(source)
        own = [file for file in package.files or () if not re.match(r"bin/|\.\./|[^/]*\.dist-info/", file.as_posix())]
        self._packages.folders[site] = source
        self._packages.content.append(digest([(file, file_hash(site / file)) for file in own]))
        _check_extras(source, extras, package.metadata.get_all("Provides-Extra") or [])
        while True:
            needs = list(self._torch.interpreter.requirements(package, extras))
            itself = [need for need in needs if canonicalize_name(need.name) == canonicalize_name(package.name)]
            if all(need.extras <= extras for need in itself):
                return [re.sub(r"\s*;\s.*", "", str(need)) for need in needs if need not in itself]
            extras = extras.union(*(need.extras for need in itself))


def _pin(requirement: Requirement) -> str | None:
    """Return the one version that it allows, without a build such as +cu124."""
    found = re.fullmatch(r"==([^*,+]+)(\+.*)?", str(requirement.specifier))
    return found[1] if found else None


def _limits(root: Path) -> Limits:
    settings = table_at(read_pyproject(workspace_root(root)), "tool", "uv")
    ours = (*SHARED_PACKAGES, "transformers")
    overrides, constraints = (
        tuple(text for text in settings.get(key, []) if isinstance(text, str) and requirement_name(text) not in ours)
        for key in ("override-dependencies", "constraint-dependencies")
    )
    return Limits(overrides, constraints)


def _check_extras(folder: Path, asked: set[str], known: Sequence[str]) -> None:
    if unknown := sorted(set(map(canonicalize_name, asked)) - set(map(canonicalize_name, known))):
        raise InputError(f"{folder} has no extra `{unknown[0]}`")
