"""A thin environment for each release, over the shared torch."""

import base64
import csv
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import SetupError
from ..record.config import SHARED_PACKAGES, Matrix, requirement_name
from ..record.source_bundle import SourceBundle
from ..record.support import Platform
from ..releases import Release
from ..system.files import digest
from ..system.processes import Children, environment_without
from ..system.settings import Settings
from ..system.store import Store, is_intact
from .companions import fetch_builds
from .extensions import Extension, can_compile, shared_extensions
from .installer import Installer
from .interpreters import Interpreter
from .platforms import predict_platform
from .resolving import NO_LIMITS, Limits, Locked, Order
from .shared_torch import SharedTorch, TorchProvider
from .sources import Source, local_wheel_hashes, main_source, release_source

TEST_TOOLS = ("hypothesis>=6.120", "pytest>=8.3", "pytest-xdist>=3.6")

# These would change which code runs, or which tests.
NEVER_INHERITED = ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX", "PYTEST_")
# Every Python of an environment runs this at its start, even if a command has set PYTHONPATH anew.
_STARTUP = 'import os; "KVCOMPAT_STARTUP" in os.environ and exec(os.environ["KVCOMPAT_STARTUP"], {})\n'


@dataclass(frozen=True)
class Environment:
    release: Release
    commit: str
    folder: Path
    code: Path
    torch: SharedTorch
    extensions: Sequence[Extension] = ()

    has_xdist = True

    @property
    def site_packages(self) -> Path:
        return _site_packages(self.folder)

    @property
    def inside(self) -> Path:
        return self.code / "kvcompat" / "matrix" / "inside"

    @property
    def version(self) -> Version:
        return Version(_transformers(self.folder).version)

    @property
    def homes(self) -> dict[str, Path]:
        """Where these packages must be imported from. An editable torch may be anywhere."""
        homes = {"transformers": self.site_packages / "transformers", "kvcompat": self.code / "kvcompat"}
        return {**homes, "torch": self.torch.links / "torch"} if (self.torch.links / "torch").exists() else homes

    @property
    def pytest(self) -> list[str | Path]:
        # Unlike `python -m pytest`, the script keeps the caller's folder off sys.path.
        return [self.folder / "bin" / "pytest"]

    def is_intact(self) -> bool:
        shared = (self.torch.links.parent, *(extension.folder for extension in self.extensions))
        return all(map(is_intact, (self.folder, self.code, *shared)))

    def variables(self, *also_without: str) -> dict[str, str]:
        return {
            **environment_without(*NEVER_INHERITED, *also_without),
            **{name: value for extension in self.extensions for name, value in extension.variables.items()},
            "PATH": os.pathsep.join([str(self.folder / "bin"), *os.get_exec_path()]),
            "VIRTUAL_ENV": str(self.folder),
            "PYTHONPATH": str(self.code),
        }


@dataclass(frozen=True)
class Plan:
    name: str  # Of all that goes into the environment.
    release: Release
    source: Source
    torch: SharedTorch
    packages: list[str]
    extensions: Sequence[Extension]
    locked: Locked = field(default_factory=dict)
    limits: Limits = NO_LIMITS


@contextmanager
def _building(release: Release) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot build the environment of {release}: {error}") from error


class Environments:
    def __init__(
        self, matrix: Matrix, settings: Settings, store: Store, children: Children, notify: Callable[[str], None]
    ) -> None:
        self._matrix, self._settings, self._store, self._children = matrix, settings, store, children
        self.installer = Installer(store, children)
        self._torch = TorchProvider(settings, store, children, self.installer, notify)
        self.bundle = SourceBundle.take()

    @property
    def torch_python(self) -> Interpreter:
        """The Python whose torch is shared, or that it will be installed for."""
        return self._torch.interpreter

    def torch(self, release: Release) -> SharedTorch:
        return self._torch.get(before_install=lambda: self._check_available(release))

    def plan(
        self, release: Release, needs: Sequence[str] = (), locked: Locked | None = None, limits: Limits = NO_LIMITS
    ) -> Plan:
        """`needs` are a project's requirements. Whatever range of transformers they ask for is overridden."""
        with _building(release):
            source, torch = self._source(release), self.torch(release)
            named = {requirement_name(text) for text in needs}
            locked = {name: versions for name, versions in (locked or {}).items() if name != "transformers"}
            tools = [requirement_name(text) if requirement_name(text) in locked else text for text in TEST_TOOLS]
            usual = [*tools, *self._matrix.packages_for(release)]
            packages = [*(text for text in usual if requirement_name(text) not in named), *needs]
            extensions = shared_extensions(packages, torch, self._store, self.installer, self._settings.device)
            if extensions and "setuptools" not in torch.versions:
                packages.append("setuptools")  # torch builds extensions with it, and older ones do not say so.
            wanted = source.requirement, source.revision, packages, local_wheel_hashes(packages)
            key = digest(*wanted, torch.links, extensions, self.installer.inputs, _STARTUP, locked, limits)
            return Plan(f"{release}-{key}", release, source, torch, packages, extensions, locked, limits)

    def prepare(
        self, release: Release, on_install: Callable[[], None] = lambda: None, needs: Sequence[str] = ()
    ) -> Environment:
        return self.carry_out(self.plan(release, needs), on_install)

    def carry_out(self, plan: Plan, on_install: Callable[[], None]) -> Environment:
        def build(folder: Path) -> None:
            on_install()
            self._build(folder, plan)
            self._link(folder, plan.extensions)

        with _building(plan.release):
            folder, code = self._store.built("envs", plan.name, build), self.bundle.install(self._store)
            return Environment(plan.release, plan.source.revision, folder, code, plan.torch, plan.extensions)

    def resolves(self, plan: Plan, *, on_any_release: bool = False) -> bool:
        """Tell whether the plan's packages can be installed together."""
        with tempfile.TemporaryDirectory(dir=self._store.folder("empty")) as scratch:
            transformers = "transformers" if on_any_release else plan.source.requirement
            order = Order(self._store, Path(scratch), plan.torch, transformers, plan.packages, plan.limits)
            try:
                order.choose(self.installer, {}, what=transformers, version=None)
            except SetupError:
                return False
        return True

    def compile_extensions(self, environment: Environment, on_compile: Callable[[], None]) -> None:
        # torch does not quote its own folder for the linker.
        can_build = can_compile(self._settings) and " " not in str(environment.torch.links)
        for extension in environment.extensions if can_build else ():
            if extension.needs_compiling:
                on_compile()
            extension.compile(
                environment.folder / "bin" / "python", environment.variables(), self._store, self._children
            )

    def expected_platform(self) -> Platform:
        """Predict Python, torch and the device without running a test."""
        return self._expected_platform

    @functools.cached_property
    def _expected_platform(self) -> Platform:
        torch = self._torch.get(before_install=lambda: None)
        return predict_platform(torch, self._settings.device, self._children, is_suite=not self._matrix.project)

    def _source(self, release: Release) -> Source:
        if isinstance(release, Version):
            return release_source(release)
        if self._settings.main is not None:
            return main_source(self._settings.main, Path.cwd(), self._children)
        return main_source(self._matrix.main, self._matrix.path.parent, self._children)

    def _check_available(self, release: Release) -> None:
        if isinstance(release, Version):
            requirement = release_source(release).requirement
            arguments = ["--dry-run", "--no-deps", f"--target={self._store.folder('empty')}", requirement]
            python = self._torch.interpreter.executable
            self.installer.install(python, arguments, what=f"transformers {release}", version=release)

    def _build(self, folder: Path, plan: Plan) -> None:
        torch, what = plan.torch, f"transformers {plan.release}"
        version = plan.release if isinstance(plan.release, Version) else None
        python = self.installer.create_venv(folder, torch.interpreter.executable)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # The order's files may hold logins.
            transformers = _with_extras(plan.source.installable(Path(scratch, "source")), plan.packages)
            order = Order(self._store, Path(scratch), torch, transformers, plan.packages, plan.limits)
            choose = functools.partial(order.choose, self.installer, plan.locked, what=what, version=version)
            arguments = order.arguments(choose() if plan.locked else ())
            if version:
                self.installer.install_release(python, arguments, version)
            else:
                self.installer.install(python, arguments, what=what, version=None)
            if conflict := _conflict_with_shared(folder, torch):
                try:
                    arguments = order.arguments(choose(fit_torch=True))
                except SetupError as error:
                    raise SetupError(conflict) from error
                self.installer.install(python, arguments, what=what, version=version)
            if _edited_file(folder):
                # uv hard-links from its cache, so an edit in any environment reaches all later ones.
                self.installer.install(python, ["--no-cache", "--reinstall", *arguments], what=what, version=version)
                if path := _edited_file(folder):
                    raise SetupError(f"{path} differs from its package's record")
        fetch_builds(self.installer, python, _site_packages(folder), torch)
        _check_revision(folder, plan.release, plan.source)
        if conflict and (conflict := _conflict_with_shared(folder, torch)):
            raise SetupError(conflict)
        (_site_packages(folder) / "zz_shared_torch.pth").write_text(torch.link)
        (_site_packages(folder) / "zz_startup.pth").write_text(_STARTUP)

    def _link(self, folder: Path, extensions: Sequence[Extension]) -> None:
        """Swap the environment's own copies, which brought their dependencies, for the shared ones."""
        for extension in extensions:
            done = self.installer.attempt("pip", "uninstall", "--python", folder / "bin" / "python", extension.name)
            if done.returncode:
                raise SetupError(f"cannot share {extension.name}: {done.stderr.strip()}")
            link = f"import site; site.addsitedir({str(extension.folder)!a})\n"
            (_site_packages(folder) / f"zz_shared_{extension.name}.pth").write_text(link)


def _with_extras(transformers: str, packages: Sequence[str]) -> str:
    asked = [Requirement(text) for text in packages if requirement_name(text) == "transformers"]
    extras = ",".join(sorted({extra for requirement in asked for extra in requirement.extras}))
    return transformers.replace("transformers", f"transformers[{extras}]", 1) if extras else transformers


def _site_packages(folder: Path) -> Path:
    return next(folder.glob("lib/*/site-packages"))


def _transformers(folder: Path) -> metadata.Distribution:
    return next(iter(metadata.distributions(name="transformers", path=[str(_site_packages(folder))])))


def _edited_file(folder: Path) -> Path | None:
    """Find a source file of transformers that is not as published."""
    site = _site_packages(folder)
    for name, recorded, *_ in csv.reader((_transformers(folder).read_text("RECORD") or "").splitlines()):
        if name.endswith(".py") and recorded.startswith("sha256=") and recorded != _record_of(f"{site}/{name}"):
            return site / name
    return None


def _record_of(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  # pathlib would take as long as the hashing.
            found = hashlib.sha256(file.read()).digest()
    except FileNotFoundError:
        return ""
    return f"sha256={base64.urlsafe_b64encode(found).decode().rstrip('=')}"


def _check_revision(folder: Path, release: Release, source: Source) -> None:
    installed = _transformers(folder)
    if isinstance(release, Version) and Version(installed.version) != release:
        raise SetupError(f"asked for transformers {release} and got {installed.version}")
    commit = json.loads(installed.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    if commit not in (None, source.revision):
        raise SetupError(f"asked for commit {source.revision} of transformers and got {commit}")


def _conflict_with_shared(folder: Path, torch: SharedTorch) -> str:
    """Find a conflict that excluding torch hides from uv."""
    for package in metadata.distributions(path=[str(_site_packages(folder))]):
        for need in torch.interpreter.requirements(package):
            name = canonicalize_name(need.name)
            found = torch.versions.get(name)
            if name in SHARED_PACKAGES and not (found and need.specifier.contains(found, prereleases=True)):
                has = f"{name} {found}" if found else f"no {name}"
                return f"{package.name} {package.version} needs {name}{need.specifier}, and there is {has}"
    return ""
