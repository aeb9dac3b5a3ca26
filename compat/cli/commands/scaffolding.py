"""The `init` command."""

from pathlib import Path
from typing import Annotated

import typer

from ...matrix.downstream.project import find_root
from ...matrix.record.config import FILE_NAME, bundled_matrix
from ...migrate.init.needs import choose_test_needs
from ...migrate.init.own_source import ASK_FOR_SOURCE, own_source
from ...migrate.init.scaffold import NOXFILE, WORKFLOW, scaffold
from ..render.terminal import say
from .jobs import (
    SameAs,
    Short,
    Tiny,
    record_options,
    same_as_release,
)
from .options import Versions


def init(
    context: typer.Context,
    versions: Versions = None,
    packages: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="PACKAGE", help="What the tests need, in place of init's choice."),
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the workflow installs kvcompat from, as pip takes it.")
    ] = None,
    same_as: SameAs = None,
    tiny: Tiny = False,
    short: Short = False,
) -> None:
    root = find_root(Path.cwd()) or Path.cwd()
    needs, chosen_from = (packages, "--with") if packages else choose_test_needs(root)
    source = source or own_source()
    old, record = same_as_release(bundled_matrix(), same_as, tiny=tiny), record_options(tiny=tiny, short=short)
    check = [f"--same-as={old}", *record.flags] if old else []
    for path, is_new in scaffold(root, bundled_matrix(), versions or [], context.obj, needs, source, check).items():
        say(f"{'Wrote' if is_new else 'Kept the existing'} {path}")
        if is_new and path.name == FILE_NAME:
            found = (
                f"Test dependencies, from {chosen_from}: {', '.join(needs)}" if needs else "Found no test dependencies"
            )
            say(f"  {found}\n  To change them, edit `install` in {FILE_NAME}.")
        if is_new and path.match(WORKFLOW):
            say(
                f"  It installs kvcompat from {source}"
                if source
                else f"  It stops until it has a source. {ASK_FOR_SOURCE}"
            )
        if path.name == "noxfile.py" and path.is_file() and b"add_sessions" not in path.read_bytes():
            say("Add this to it:\n" + "".join(f"    {line}\n" for line in NOXFILE.splitlines()[2:] if line))
    command = " ".join(["kvcompat range --check", *check])
    say(f"Next: `nox -s compat-4.54` runs one release, and `{command}` the declared range.")
