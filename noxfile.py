# /// script
# requires-python = ">=3.10"
# dependencies = [
#     "nox>=2025.2.9",
#     "dependency-groups>=1.3",
#     "filelock>=3.25",
#     "jinja2>=3.1",
#     "packaging>=24",
#     "pathspec>=0.12",
#     "platformdirs>=4",
#     "rich>=13.8",
#     "tomli>=2; python_version < '3.11'",
#     "tomlkit>=0.13",
#     "typer>=0.16",
#     "uv>=0.10",
# ]
# ///
"""`nox` checks the project, and `nox -s compat-4.54` runs the suite on one release."""

import dataclasses
import importlib
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import nox

ROOT = Path(__file__).resolve().parent
LAYOUTS = ("4.53", "4.54", "5.27")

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
    if shutil.which("actionlint"):
        session.run("actionlint", external=True)
    else:
        session.warn("actionlint is not installed, so the workflows were not checked")


@nox.session
def types(session: nox.Session) -> None:
    """Type-check the source."""
    install(session, "types")
    session.run("mypy")


@nox.session(python=False)
def pins(session: nox.Session) -> None:
    """Check that pyproject.toml and the measured support belong to this code."""
    if importlib.import_module("kvcompat.cli").main(["pin", "--check"]):
        session.error("the pins do not follow from the recorded results")


def own_tests(session: nox.Session, marked: str) -> None:
    install(session, "tests")
    usual = ["-m", marked, "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "--durations=20"]
    # The tests start kvcompat hundreds of times, and many containers turn bytecode off.
    session.run("pytest", *(session.posargs or usual), env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tool's own tests, apart from the slowest. Arguments after -- go to pytest."""
    own_tests(session, "not slow")


@nox.session(name="slow-tests", default=False)
def slow_tests(session: nox.Session) -> None:
    """Run the tests that `tests` leaves out."""
    own_tests(session, "slow")


@nox.session(default=False)
def browser(session: nox.Session) -> None:
    """Open the HTML report in headless Chromium, which must be installed."""
    install(session, "browser")
    session.run("pytest", "tests/browser/page.py")


@nox.session(default=False)
def readme(session: nox.Session) -> None:
    """Put the recorded matrix into the README."""
    install(session)
    table, path = session.run("python", "tests/capabilities.py", silent=True), ROOT / "README.md"
    marked = re.compile(r"(?s)(?<=<!-- matrix -->\n).*(?=<!-- /matrix -->)")
    path.write_text(marked.sub(lambda _: str(table), path.read_text(encoding="utf-8")), encoding="utf-8")


@nox.session(default=False)
def speed(session: nox.Session) -> None:
    """Time kvcompat against nox and tox, both with uv, on every minor or on the releases after --."""
    install(session, "speed")
    session.run("python", "tests/benchmarks/against_nox.py", *session.posargs)


@nox.session(default=False)
def accuracy(session: nox.Session) -> None:
    """Measure `range` and `explain` on every legacy case, or on those after --."""
    install(session)
    session.run("python", "tests/benchmarks/accuracy.py", *session.posargs)


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Measure the time and disk that each further release costs, and then the shims."""
    install(session)
    session.run("python", "tests/benchmarks/environment_cost.py", *session.posargs)
    session.notify("shim-cost")


@nox.session(name="models-cost", default=False)
def models_cost(session: nox.Session) -> None:
    """Time `kvcompat models` for every architecture of the newest release, and for one model on every minor."""
    install(session)
    session.run("python", "tests/benchmarks/models_cost.py")


@nox.session(name="command-cost", default=False)
def command_cost(session: nox.Session) -> None:
    """Time the commands that run no tests, and `require`, on small and large inputs."""
    install(session)
    session.run("python", "tests/benchmarks/command_cost.py", env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session(name="diff-cost", default=False)
def diff_cost(session: nox.Session) -> None:
    """Measure the CPU time and memory that `kvcompat diff` adds, on SmolLM2-135M-Instruct, which is downloaded."""
    install(session)
    session.run("python", "tests/benchmarks/diff_cost.py")


def pytest_in_releases(
    session: nox.Session,
    *arguments: str,
    packages: tuple[str, ...] = (),
    default: tuple[str, ...] = LAYOUTS,
    only: tuple[str, ...] = (),
) -> None:
    """Run pytest inside the releases of `only`, or else those after --, or else those of `default`."""
    config, execute, releases, settings = (
        importlib.import_module(f"kvcompat.matrix.{name}")
        for name in ("record.config", "environments.execute", "releases", "system.settings")
    )
    matrix = config.load_matrix(ROOT / "matrix.toml")
    added = config.Packages((releases.Span.parse(f"{matrix.catalog.versions[0]}.."),), packages)
    matrix = dataclasses.replace(matrix, packages=(*matrix.packages, added))
    command = ["pytest", "--config-file=compat/suite/pytest.ini", "--rootdir=.", *arguments]
    for release in matrix.catalog.select(only or session.posargs or default):
        session.log(f"transformers {release}")
        if execute.execute(matrix, settings.read_settings(), release, command, session.log):
            session.error(f"pytest failed on {release}")


@nox.session(name="shim-cost", python=False, default=False)
def shim_cost(session: nox.Session) -> None:
    """Time each shim beside the native call."""
    table = ["--benchmark-columns=median,iqr", "--benchmark-sort=name", "--benchmark-time-unit=us"]
    files = "tests/benchmarks/shim_cost.py", "tests/benchmarks/hook_cost.py"
    pytest_in_releases(session, *files, *table, packages=("pytest-benchmark>=5",))


@nox.session(name="hook-cost", python=False, default=False)
def hook_cost(session: nox.Session) -> None:
    """Time `compress` on long prompts, beside stock transformers and kvpress."""
    pytest_in_releases(session, "tests/benchmarks/long_continuation.py", default=("4.44", "5.27"))
    needs = "pip", "cachetools", "datasets", "fire", "requests"
    arguments = "tests/downstream/beside_kvpress.py", "--library=kvpress==0.5.5", "--stock"
    pytest_in_releases(session, *arguments, "-o", f"pythonpath={ROOT}/tests/benchmarks", packages=needs, only=("5.2",))


@nox.session(name="real-weights", python=False, default=False)
def real_weights(session: nox.Session) -> None:
    """Run the shims on SmolLM2-135M-Instruct, GPT-2 and T5, which are downloaded."""
    pytest_in_releases(session, "tests/real_weights/smollm.py", "tests/real_weights/older_models.py")


@nox.session(name="flash-wrapper", python=False, default=False)
def flash_wrapper(session: nox.Session) -> None:
    """Run flash-attn's real Python wrapper, built from PyPI, over the reference kernel."""
    arguments = "-p", "kvcompat.suite.conftest", "tests/flash_wrapper/real_wrapper.py"
    to_build_and_run = "einops", "ninja", "pip", "psutil", "setuptools", "wheel"
    pytest_in_releases(session, *arguments, packages=to_build_and_run, default=("4.53", "4.56", "5.27"))


@nox.session(python=False, default=False)
def downstream(session: nox.Session) -> None:
    """Run unmodified MInference and kvpress, from PyPI, in legacy mode."""
    for row in nox.project.load_toml("tests/downstream/libraries.toml")["libraries"]:
        session.log(row["requirement"])
        arguments = f"tests/downstream/{row['tests']}", f"--library={row['requirement']}", "-k", row.get("select", "")
        pytest_in_releases(session, *arguments, packages=("pip", *row["needs"]), default=tuple(row["releases"]))


@nox.session(name="every-press", python=False, default=False)
def every_press(session: nox.Session) -> None:
    """Compare each press of kvpress, in legacy mode, with itself on 4.57, which it supports."""
    needs = "pip", "cachetools", "datasets", "fire", "requests", "pytest>=9"
    with tempfile.TemporaryDirectory() as records:
        arguments = "tests/downstream/every_press.py", "--library=kvpress==0.5.5", f"--records={records}"
        pytest_in_releases(session, *arguments, "--stock", packages=needs, only=("4.57",))
        pytest_in_releases(session, *arguments, packages=needs, default=("5.15", "5.27"))


@nox.session(name="model-files", default=False)
def model_files(session: nox.Session) -> None:
    """Copy modeling files out of old wheels, and run each in legacy mode on later releases, or those after --."""
    install(session)
    session.run("python", "tests/model_files/corpus.py", *session.posargs)


@nox.session(name="scan-accuracy", default=False)
def scan_accuracy(session: nox.Session) -> None:
    """Score `scan` on labelled libraries from PyPI, and on the copied modeling files."""
    install(session)
    session.run("python", "tests/labelled/score.py")
    session.run("python", "tests/model_files/scanned.py")


@nox.session
def migration(session: nox.Session) -> None:
    """Hold the API history and its advice against the boundary releases, or those after --."""
    install(session, "tests")
    session.run("pytest", "-q", "tests/migration/on_releases.py", env={"MIGRATION_RELEASES": " ".join(session.posargs)})


@nox.session(default=False)
def history(session: nox.Session) -> None:
    """Make the API history from every release's source, and the files that follow from it."""
    install(session, "tests")
    if session.posargs != ["guide"]:
        session.run("python", "-m", "kvcompat.migrate.history.extraction")
        session.run("pytest", "-q", "tests/migration/every_name.py")
    for path, module, function in (
        ("docs/migration.md", "guide", "guide_text"),
        ("docs/upstream.md", "upstream_page", "upstream_text"),
        ("compat/shims/legacy/_imports/lost_members.py", "lost_members", "lost_members_text"),
    ):
        program = f"from kvcompat.migrate.generators.{module} import {function}; print(end={function}())"
        text = session.run("python", "-c", program, silent=True)
        (ROOT / path).write_text(str(text), encoding="utf-8")
    session.run("python", "tests/migration/covered.py")  # It runs legacy mode, which reads lost_members.py.


@nox.session(name="legacy-suite", python=False)
def legacy_suite(session: nox.Session) -> None:
    """Run the suite with legacy mode on, on the releases after --, or else on the newest."""
    # On 4.54 BERT's layers warn about their own arguments, and name the wrapper that passes them on.
    options = "--legacy", "-q", "-W", "ignore:`encoder_attention_mask` is deprecated"
    if importlib.import_module("kvcompat.cli").main(["run", *(session.posargs or LAYOUTS[-1:]), "--", *options]):
        session.error("legacy mode changes a result")


@nox.session(name="emulated-cuda", python=False, default=False)
def emulated_cuda(session: nox.Session) -> None:
    """Run the suite with --device cuda and no GPU, on the releases after --, or else on the boundary and 4.48."""
    boundary = importlib.import_module("kvcompat.matrix.record.config").load_matrix(ROOT / "matrix.toml").boundary
    arguments = ["run", *(session.posargs or [*map(str, boundary), "4.48"]), "--device", "cuda"]
    with mock.patch.dict(os.environ, KVCOMPAT_EMULATOR=str(ROOT / "tests" / "emulated_cuda")):
        if importlib.import_module("kvcompat.cli").main(arguments):
            session.error("the suite fails on emulated CUDA")


import_checkout()
importlib.import_module("kvcompat.sessions").add_sessions(ROOT / "matrix.toml")
