"""Installs a project beside each release, in the same way for `range`, `run` and `exec`."""

import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..environments.environments import Environment, Environments
from ..environments.execute import execute
from ..errors import BrokenReleaseError, KvcompatError, SetupError
from ..record.config import OWN_NAMES, Matrix
from ..record.snapshot import WITNESS_FOLDER, WITNESS_PACKAGE
from ..releases import Release
from ..system.settings import Settings
from ..system.store import Store
from .job import Job
from .packages import Gatherer, Packages

_PYTESTS_OWN = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION", "PYTEST_XDIST_WORKER", "PYTEST_XDIST_TESTRUNUID")


class RuledOutError(SetupError):
    """The project's other requirements cannot be installed together with this release."""


@dataclass(frozen=True)
class Installation:
    job: Job
    environment: Environment
    packages: Packages

    def variables(self, function: str = "put_first", *arguments: object) -> dict[str, str]:
        """Each Python starts by calling this function of the witness with the project's folders."""
        variables = self.environment.variables("KVCOMPAT_")
        if self.job.takes_pytest_variables:
            names = [name for name in os.environ if name.startswith("PYTEST_") and not name.startswith(_PYTESTS_OWN)]
            variables |= {name: os.environ[name] for name in names}
        folders = self.packages.folders
        code = self.environment.code
        own = [str(code / WITNESS_FOLDER), *([str(code)] if self._has_kvcompat() else [])]
        scripts = [str(site / "bin") for site, source in folders.items() if site != source]
        return {
            **variables,
            "PATH": os.pathsep.join([*scripts, variables["PATH"]]),
            "PYTHONPATH": os.pathsep.join(filter(None, [*own, os.environ.get("PYTHONPATH")])),
            "KVCOMPAT_STARTUP": (
                f"import sys; sys.path += [place for place in {own!a} if place not in sys.path]; "
                f"from {WITNESS_PACKAGE}.witness import {function}; "
                f"{function}(*{[list(map(str, folders)), *arguments]!a})"
            ),
        }

    def _has_kvcompat(self) -> bool:
        """A project finds kvcompat only if its requirements would have installed it."""
        if self.job.lends_kvcompat or self.job.root is None or self.packages.asks_for_kvcompat:
            return True
        is_its_command = any("kvcompat.legacy" in word.split() for word in self.job.command)
        return is_its_command or any(canonicalize_name(need.name) in OWN_NAMES for need in self._needs())

    def _needs(self) -> list[Requirement]:
        """List the project's requirements, and theirs in turn."""
        interpreter = replace(self.environment.torch.interpreter, search_path=(str(self.environment.site_packages),))
        return [*map(Requirement, self.packages.needs), *interpreter.closure(self.packages.needs)[1]]

    def _distributions(self) -> list[metadata.Distribution]:
        return list(metadata.distributions(path=[str(self.environment.site_packages)]))

    def caps(self) -> list[tuple[str, str]]:
        """List the dependencies that limit transformers, each with its range."""
        interpreter = self.environment.torch.interpreter
        extras: dict[str, set[str]] = {}
        for need in self._needs():
            extras.setdefault(canonicalize_name(need.name), set()).update(need.extras)
        found = [
            (f"{package.name} {package.version}", str(need.specifier))
            for package in self._distributions()
            for need in interpreter.requirements(package, extras.get(canonicalize_name(package.name), ()))
            if canonicalize_name(need.name) == "transformers" and need.specifier
        ]
        return sorted({*found, *self.packages.caps})

    def moved(self) -> list[tuple[str, str, str]]:
        """List the packages that are not at their locked version: the name, that version and the one in use."""
        locked = self.packages.lock.versions if self.packages.lock else {}
        if not locked:
            return []
        used: dict[str, str] = dict(self.environment.torch.versions)
        used |= {canonicalize_name(package.name): package.version for package in self._distributions()}
        return [
            (name, ", ".join(locked[name]), version)
            for name, version in sorted(used.items())
            if name in locked and name != "transformers" and _public(version) not in map(_public, locked[name])
        ]


def _public(version: str) -> Version:
    return Version(version.partition("+")[0])


class Installations:
    def __init__(self, job: Job, store: Store, environments: Environments, notify: Callable[[str], None]) -> None:
        self._job, self._store, self._environments, self._notify = job, store, environments, notify
        self._packages: Packages | KvcompatError | None = None
        self._lock = threading.Lock()

    def prepare(self, release: Release, on_install: Callable[[], None]) -> Installation:
        packages, environments = self._gathered(release), self._environments
        plan = environments.plan(
            release, packages.needs, packages.lock.versions if packages.lock else None, packages.limits
        )
        try:
            return Installation(self._job, environments.carry_out(plan, on_install), packages)
        except BrokenReleaseError as error:
            is_installable = packages.needs and environments.resolves(environments.plan(release))
            if is_installable and environments.resolves(plan, on_any_release=True):
                conflict = re.sub(r".*No solution found when resolving dependencies\W*(cause: )?", "", str(error))
                if self._users_can_install(release):
                    raise SetupError(f"users can install it, but not with what the tests need: {conflict}") from error
                raise RuledOutError(f"the project's requirements rule it out: {conflict}") from error
            raise

    def _users_can_install(self, release: Release) -> bool:
        """They get neither the extras and groups of the tests, nor the project's overrides and constraints."""
        if self._job.root is None:
            return False
        environments = self._environments
        gatherer = Gatherer(self._store, environments.installer, environments.torch(release), lambda _: None)
        needs = gatherer.gather(self._job.root, (), uses_lock=self._job.uses_lock).needs
        return environments.resolves(replace(environments.plan(release), packages=needs))

    def _gathered(self, release: Release) -> Packages:
        torch = self._environments.torch(release)
        with self._lock:
            if self._packages is None:
                gatherer = Gatherer(self._store, self._environments.installer, torch, self._notify)
                try:
                    self._packages = gatherer.gather(self._job.root, self._job.packages, uses_lock=self._job.uses_lock)
                except KvcompatError as error:
                    self._packages = error
        if isinstance(self._packages, KvcompatError):
            raise self._packages
        return self._packages


def execute_job(matrix: Matrix, settings: Settings, release: Release, job: Job, notify: Callable[[str], None]) -> int:
    """Run the command in the foreground, in the environment that `range` gives it."""

    def prepare(environments: Environments, store: Store) -> tuple[Environment, dict[str, str]]:
        installations = Installations(job, store, environments, notify)
        installation = installations.prepare(release, lambda: notify(f"Installing transformers {release}"))
        os.chdir(job.folder)
        return installation.environment, {**installation.variables(), "KVCOMPAT_DEVICE": settings.device}

    return execute(matrix, settings, release, job.command, notify, prepare)
