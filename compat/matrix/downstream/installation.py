"""Installs a project beside each release, in the same way for `range`, `run` and `exec`."""

import os
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..environments.context import RunContext
from ..environments.environments import Environment
from ..environments.execute import execute
from ..errors import BrokenReleaseError, KvcompatError, SetupError
from ..record.config import OWN_NAMES, Matrix
from ..record.source_bundle import MONITOR_FOLDER, MONITOR_PACKAGE
from ..releases import Release
from ..system.settings import Settings
from .job import Job
from .packages import Gatherer, ProjectPackages

_PYTESTS_OWN = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION", "PYTEST_XDIST_WORKER", "PYTEST_XDIST_TESTRUNUID")
_USERS_EXTRA = re.compile(r"\.\[(?!(tests?|testing|dev)\]).*\]")


class RuledOutError(SetupError):
    """The project's other requirements cannot be installed together with this release."""


@dataclass(frozen=True)
class Installation:
    job: Job
    environment: Environment
    packages: ProjectPackages
    of_users: Callable[[], ProjectPackages]  # Without what only the tests need.

    def variables(self, function: str = "put_first", *arguments: object) -> dict[str, str]:
        """Each Python starts by calling this function of the monitor with the project's folders."""
        variables = self.environment.variables("KVCOMPAT_")
        if self.job.takes_pytest_variables:
            names = [name for name in os.environ if name.startswith("PYTEST_") and not name.startswith(_PYTESTS_OWN)]
            variables |= {name: os.environ[name] for name in names}
        folders = self.packages.folders
        code = self.environment.code
        has_kvcompat, guard = self._has_kvcompat(), ""
        own = [str(code / MONITOR_FOLDER), *([str(code)] if has_kvcompat else [])]
        if has_kvcompat and not self.job.is_given_kvcompat and not self._asks_for_kvcompat(self.of_users()):
            homes = [str(place) for pair in folders.items() for place in pair]
            guard = f"; from {MONITOR_PACKAGE}.test_only import keep_for_the_tests; keep_for_the_tests({homes!a})"
        scripts = [str(site / "bin") for site, source in folders.items() if site != source]
        return {
            **variables,
            "PATH": os.pathsep.join([*scripts, variables["PATH"]]),
            "PYTHONPATH": os.pathsep.join(filter(None, [*own, os.environ.get("PYTHONPATH")])),
            "KVCOMPAT_STARTUP": (
                f"import sys; sys.path += [place for place in {own!a} if place not in sys.path]; "
                f"from {MONITOR_PACKAGE}.monitor import {function}; "
                f"{function}(*{[list(map(str, folders)), *arguments]!a}){guard}"
            ),
        }

    def _has_kvcompat(self) -> bool:
        """A project finds kvcompat only if its requirements would have installed it."""
        return self.job.is_given_kvcompat or self._asks_for_kvcompat(self.packages)

    def _asks_for_kvcompat(self, packages: ProjectPackages) -> bool:
        return packages.asks_for_kvcompat or any(canonicalize_name(n.name) in OWN_NAMES for n in self._needs(packages))

    def _needs(self, packages: ProjectPackages) -> list[Requirement]:
        """List these requirements, and theirs in turn."""
        interpreter = replace(self.environment.torch.interpreter, search_path=(str(self.environment.site_packages),))
        return [*map(Requirement, packages.needs), *interpreter.closure(packages.needs)[1]]

    def _distributions(self) -> list[metadata.Distribution]:
        return list(metadata.distributions(path=[str(self.environment.site_packages)]))

    def caps(self) -> list[tuple[str, str]]:
        """List the dependencies that limit transformers, each with its range."""
        interpreter = self.environment.torch.interpreter
        extras: dict[str, set[str]] = {}
        for need in self._needs(self.packages):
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
    def __init__(self, job: Job, context: RunContext) -> None:
        self._job, self._store, self._environments, self._notify = (
            job,
            context.store,
            context.environments,
            context.notify,
        )
        self._packages: ProjectPackages | KvcompatError | None = None
        self._lock = threading.Lock()

    def prepare(self, release: Release, on_install: Callable[[], None]) -> Installation:
        packages, environments = self._gathered(release), self._environments
        plan = environments.plan(
            release, packages.needs, packages.lock.versions if packages.lock else None, packages.limits
        )
        try:
            return Installation(
                self._job, environments.carry_out(plan, on_install), packages, partial(self._of_users, release)
            )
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
        needs = self._gather_quietly(release, ()).needs
        return self._environments.resolves(replace(self._environments.plan(release), packages=needs))

    def _of_users(self, release: Release) -> ProjectPackages:
        """Users can ask for an extra, unless it is that of the tests."""
        return self._gather_quietly(
            release, [entry for entry in self._job.packages if _USERS_EXTRA.fullmatch(entry[0])]
        )

    def _gather_quietly(self, release: Release, others: Sequence[tuple[str, Path]]) -> ProjectPackages:
        gatherer = Gatherer(
            self._store, self._environments.installer, self._environments.torch(release), lambda _: None
        )
        return gatherer.gather(self._job.root, others, uses_lock=self._job.uses_lock)

    def _gathered(self, release: Release) -> ProjectPackages:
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

    def prepare(context: RunContext) -> tuple[Environment, dict[str, str]]:
        installation = Installations(job, context).prepare(
            release, lambda: notify(f"Installing transformers {release}")
        )
        os.chdir(job.folder)
        return installation.environment, {**installation.variables(), "KVCOMPAT_DEVICE": settings.device}

    return execute(matrix, settings, release, job.command, notify, prepare)
