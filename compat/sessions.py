"""nox sessions for every release in a matrix.toml."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import nox
from nox.logger import OUTPUT, logger

from .cli.commands.running import run_and_print
from .cli.render.terminal import complain
from .matrix.errors import NO_ENVIRONMENT, SUCCESS, KvcompatError
from .matrix.record.config import Matrix, load_matrix
from .matrix.record.published import select
from .matrix.releases import MAIN, minor_name
from .matrix.runs.runner import Request
from .matrix.system.settings import read_settings

__all__ = ["add_sessions"]

_PREFIX = "compat-"


def add_sessions(matrix: str | os.PathLike[str] = "matrix.toml") -> None:
    """Add `compat-X.Y` for each minor, `compat-main`, and `boundary`, which plain `nox` runs.

    `compat-X.Y.Z` runs that patch. Nothing here uses the network until a session starts.
    """
    try:
        loaded = load_matrix(Path(matrix).absolute())
    except KvcompatError as error:
        complain(str(error))
        raise SystemExit(error.status) from None
    listed = {minor_name(minor): str(patches[-1]) for minor, patches in loaded.catalog.minors.items()}
    # nox reads names as Python expressions, so an unknown `compat-5.30` would be taken for
    # `compat-5.3`, run nothing and succeed. Every name asked for gets a session that answers.
    for name, release in {**{name: name for name in _requested()}, **listed, MAIN: MAIN}.items():
        _add_release_session(loaded, name, release)
    if loaded.boundary:

        @nox.session(python=False)
        def boundary(session: nox.Session) -> None:
            """Run the suite on the boundary releases, side by side."""
            _run(session, loaded, [str(release) for release in loaded.boundary])


def _add_release_session(matrix: Matrix, name: str, release: str) -> None:
    def run(session: nox.Session, release: str) -> None:
        _run(session, matrix, [release])

    run.__doc__ = f"Run the suite on transformers {release}."
    # For the same reason `compat-5.1` would also run `compat-5.10`, unless they are parametrized.
    parametrized = nox.parametrize("release", [release], ids=[release])(run)
    nox.session(name=_PREFIX + name, python=False, default=False)(parametrized)


def _requested() -> list[str]:
    own = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
    # A name may be joined to its flag, as in -Rscompat-5.1 or --session=compat-5.1.
    names = [re.sub(rf"^-[\w-]*?=?(?={_PREFIX})", "", argument) for argument in own]
    names += os.environ.get("NOXSESSION", "").split(",")
    names += nox.options.sessions or []
    return [name.removeprefix(_PREFIX) for name in names if re.fullmatch(rf"{_PREFIX}[^(\s]*", name)]


def _run(session: nox.Session, matrix: Matrix, versions: Sequence[str]) -> None:
    try:
        request = Request(select(matrix, versions), session.posargs, fresh=True)
        status = run_and_print(
            matrix, read_settings(), request, verbose=logger.isEnabledFor(OUTPUT)
        )  # As `nox --verbose` sets it.
    except KvcompatError as error:
        complain(str(error))
        status = error.status
    except OSError as error:
        complain(str(error))
        status = NO_ENVIRONMENT
    if status > 128:
        raise KeyboardInterrupt
    if status != SUCCESS:
        session.error(f"kvcompat ended with status {status}")
