# /// script
# requires-python = ">=3.10"
# dependencies = [
#     "nox>=2025.2.9",
#     "filelock>=3.25",
#     "packaging>=24",
#     "platformdirs>=4",
#     "rich>=13.8",
#     "tomli>=2; python_version < '3.11'",
#     "tomlkit>=0.13",
#     "typer>=0.16",
#     "uv>=0.10",
# ]
# ///
"""`nox` checks the project, and `nox -s compat-4.54` runs the suite on one release."""

import importlib
import importlib.util
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent

nox.options.default_venv_backend = "uv|virtualenv"


def import_checkout() -> None:
    """Make `kvcompat` mean this checkout's compat/, without installing it."""
    spec = importlib.util.spec_from_file_location("kvcompat", ROOT / "compat" / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["kvcompat"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def install(session: nox.Session, *groups: str) -> None:
    project = nox.project.load_toml("pyproject.toml")
    session.install("-e", ".", *nox.project.dependency_groups(project, *groups))


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, and that imports go one way."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")


@nox.session
def types(session: nox.Session) -> None:
    """Type-check the source."""
    install(session, "types")
    session.run("mypy")


@nox.session(python=False)
def pins(session: nox.Session) -> None:
    """Check that pyproject.toml and the measured support belong to this code."""
    if importlib.import_module("kvcompat.cli").main(["pin", "--check"]):
        session.error("the pins do not follow from the evidence")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tool's own tests. Arguments after -- go to pytest."""
    install(session, "tests")
    session.run("pytest", *(session.posargs or ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]))


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Measure the time and disk that each further release costs."""
    install(session)
    session.run("python", "tests/benchmarks/environment_cost.py", *session.posargs)


import_checkout()
importlib.import_module("kvcompat.sessions").add_sessions(ROOT / "matrix.toml")
