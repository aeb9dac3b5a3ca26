"""What a project needs in a release's environment: its own code, built once, and its requirements."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..environments.installer import Installer
from ..environments.shared_torch import SharedTorch
from ..errors import InputError, SetupError
from ..record.config import SHARED_PACKAGES
from ..system.files import digest, file_hash, read_text_file, user_path
from ..system.processes import environment_without
from ..system.store import Store
from ..system.tables import parse_toml
from . import poetry
from .declarations import dynamic_requirement_files, table_at
from .project import BUILD_FILES, code_digest, source_files
from .requirement_files import read_lines

_LOCAL = re.compile(r"(?:-e\s+)?(?P<path>[.~/][^\[]*|[^\[@:<>=]*(?:/[^\[@]*|\.whl))(?:\[(?P<extras>[\w\s,.-]*)\])?")
_SCRIPT = "#!/usr/bin/env python\nimport sys\nfrom importlib.metadata import EntryPoint\nsys.exit({!r}.load()())\n"


@dataclass
class Packages:
    needs: list[str] = field(default_factory=list)
    folders: dict[Path, Path] = field(default_factory=dict)  # For sys.path, each with the folder that it was made of.
    content: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Gatherer:
    store: Store
    installer: Installer
    torch: SharedTorch
    notify: Callable[[str], None]

    def gather(self, root: Path | None, others: Sequence[tuple[str, Path]]) -> Packages:
        """`others` are requirements, wheels, folders such as `.[test]`, and requirements files."""
        packages = Packages()
        local: dict[Path, set[str]] = {root.resolve(): set()} if root else {}
        for text, relative_to in others:
            self._add(text.strip(), relative_to, packages, local)
        done: set[Path] = set()
        while folder := next((folder for folder in local if folder not in done), None):
            done.add(folder)
            for text in self._add_folder(folder, local[folder], packages):
                self._add(text, folder, packages, local)
        packages.needs = sorted(set(packages.needs))
        return packages

    def _add(self, text: str, relative_to: Path, packages: Packages, local: dict[Path, set[str]]) -> None:
        if text.endswith(".txt") and "://" not in text:
            for entry in self._listed(relative_to / user_path(re.sub(r"^-r\s*", "", text))):
                self._add(entry, relative_to, packages, local)
        elif found := _LOCAL.fullmatch(text.partition(";")[0].strip()):
            path = (relative_to / user_path(found["path"].strip())).resolve()
            extras = {extra.strip() for extra in (found["extras"] or "").split(",")} - {""}
            if path.is_dir():
                local.setdefault(path, set()).update(extras)
            elif path.suffix == ".whl" and path.is_file():
                named = f"{path.name.partition('-')[0]}[{','.join(sorted(extras))}] @ {path.as_uri()}"
                self._add_requirement(named, packages)
            else:
                raise InputError(f"{text}: there is no such folder or wheel")
        else:
            self._add_requirement(text, packages)

    def _add_requirement(self, text: str, packages: Packages) -> None:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise InputError(f"{text!r} is not a requirement, a folder, a wheel or a requirements file") from None
        name = canonicalize_name(requirement.name)
        if not self.torch.interpreter.needs(requirement):
            return
        if name in SHARED_PACKAGES:
            found = self.torch.versions.get(name)
            if not (found and requirement.specifier.contains(found, prereleases=True)):
                has = f"{name} {found}" if found else f"no {name}"
                self.notify(f"The project asks for {requirement}, and runs with {has}; --torch-from names another")
        elif name == "transformers":
            packages.needs += [f"transformers[{extra}]" for extra in requirement.extras]
        elif name != "kvcompat":
            requirement.marker = None
            packages.needs.append(str(requirement))

    def _listed(self, path: Path) -> Iterator[str]:
        for line in read_lines(path):
            if line.requirement:
                yield str(line.requirement)
            elif _LOCAL.fullmatch(line.text) and (line.text.startswith("-e") or not line.text.startswith("-")):
                yield line.text
            else:
                self.notify(f"Not used: `{re.sub(r'(?<=://)[^/@ ]+@', '', line.text)}` in {line.file.path}")

    def _add_folder(self, folder: Path, extras: set[str], packages: Packages) -> list[str]:
        """Put a project on the path, and return what it requires."""
        path = folder / "pyproject.toml"
        values = parse_toml(read_text_file(path).text, path) if path.is_file() else {}
        try:
            is_package = "build-system" in values or (folder / "setup.py").is_file()
            if is_package and table_at(values, "tool", "poetry").get("package-mode", True):
                return self._add_built(folder, extras, packages)
            if not any((folder / name).is_file() for name in (*BUILD_FILES, "requirements.txt")):
                raise InputError(f"{folder} has no pyproject.toml, setup.py or requirements.txt")
            packages.folders |= {place: place for place in (folder, folder / "src") if place.is_dir()}
            packages.content.append(code_digest(folder))
            return self._declared(folder, values, extras)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"{path}: cannot read its dependencies: {error}") from error

    def _declared(self, folder: Path, values: Any, extras: set[str]) -> list[str]:
        optional = table_at(values, "project", "optional-dependencies")
        _check_extras(folder, extras, list(optional))
        needs = [*table_at(values, "project").get("dependencies", [])]
        needs += poetry.requirements(table_at(values, "tool", "poetry", "dependencies"))
        files = dynamic_requirement_files(values, folder)
        if not needs and not files and (folder / "requirements.txt").is_file():
            files = [folder / "requirements.txt"]
        needs += [text for file in files for text in self._listed(file)]
        wanted = set(map(canonicalize_name, extras))
        return [*needs, *(text for name in optional if canonicalize_name(name) in wanted for text in optional[name])]

    def _add_built(self, source: Path, extras: set[str], packages: Packages) -> list[str]:
        files = source_files(source)
        states = [(path, path.stat().st_size, path.stat().st_ctime_ns) for path in files]
        key = digest(states, self.torch.links, self.installer.inputs)
        site = self.store.built("projects", key, lambda folder: self._build(source, files, folder)) / "site-packages"
        (package,) = metadata.distributions(path=[str(site)])
        own = [file for file in package.files or () if not re.match(r"bin/|\.\./|[^/]*\.dist-info/", file.as_posix())]
        packages.folders[site] = source
        packages.content.append(digest([(file, file_hash(site / file)) for file in own]))
        _check_extras(source, extras, package.metadata.get_all("Provides-Extra") or [])
        while True:
            needs = list(self.torch.interpreter.requirements(package, extras))
            itself = [need for need in needs if canonicalize_name(need.name) == canonicalize_name(package.name)]
            if all(need.extras <= extras for need in itself):
                return [re.sub(r"\s*;\s.*", "", str(need)) for need in needs if need not in itself]
            extras = extras.union(*(need.extras for need in itself))

    def _build(self, source: Path, files: Sequence[Path], folder: Path) -> None:
        self.notify(f"Building {source}")
        site = folder / "site-packages"
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            # Building in place would write to the user's folder, and reuse its stale build/.
            copy = Path(scratch, "source")
            copy_project(source, files, copy)
            arguments: list[str | Path] = ["--no-deps", "--no-sources", f"--target={site}", copy]
            try:
                self.installer.install(self.torch.interpreter.executable, arguments, what=str(source), version=None)
            except SetupError as error:
                if "No module named" not in str(error):
                    raise
                python = self._python_with_torch(Path(scratch, "tools"))
                self.installer.install(python, ["--no-build-isolation", *arguments], what=str(source), version=None)
        _rewrite_scripts(site)

    def _python_with_torch(self, folder: Path) -> Path:
        """Many a setup.py imports torch without declaring that."""
        python = self.installer.create_venv(folder, self.torch.interpreter.executable)
        tools = ["ninja", "numpy", "packaging", "psutil", "setuptools", "wheel"]
        self.installer.install(python, tools, what="build tools", version=None)
        (next(folder.glob("lib/*/site-packages")) / "zz_shared_torch.pth").write_text(self.torch.link)
        return python


def copy_project(source: Path, files: Sequence[Path], copy: Path) -> None:
    """The version may come from a tag, and a setup.py may run git, so the copy gets a repository of its own."""

    def git(*arguments: str | Path) -> bool:
        command: list[str | Path] = ["git", *arguments]
        return subprocess.run(command, env=environment_without("GIT_"), capture_output=True).returncode == 0

    top = next((place for place in (source, *source.parents) if (place / ".git").exists()), None)
    is_cloned = top and shutil.which("git") and git("clone", "--shared", "--no-checkout", top, copy)
    for path in files:
        (copy / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy / path.relative_to(source))
    if is_cloned:  # setuptools-scm packs the files that git lists.
        git("-C", copy, "add", "--all")


def _check_extras(folder: Path, asked: set[str], known: Sequence[str]) -> None:
    if unknown := sorted(set(map(canonicalize_name, asked)) - set(map(canonicalize_name, known))):
        raise InputError(f"{folder} has no extra `{unknown[0]}`")


def _rewrite_scripts(site: Path) -> None:
    """The project's commands must run on whichever release's Python is first on the PATH."""
    for package in metadata.distributions(path=[str(site)]):
        for entry in package.entry_points.select(group="console_scripts"):
            (site / "bin" / entry.name).write_text(_SCRIPT.format(entry))
