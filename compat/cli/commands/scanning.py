"""The `scan` command."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.errors import InputError
from .findings import scan_and_print
from .options import Json


class ScanFormat(str, Enum):
    text = "text"
    json = "json"
    github = "github"
    sarif = "sarif"


def scan(
    paths: Annotated[list[Path], typer.Argument(help="Python files, notebooks and folders.")],
    to: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help="List what fails on 5.27, or anywhere in 4.50..5.27.")
    ] = None,
    form: Annotated[
        ScanFormat, typer.Option("--format", case_sensitive=False, help="How to show it.")
    ] = ScanFormat.text,
    as_json: Json = False,
    fix: Annotated[bool, typer.Option("--fix", help="Rewrite the files, so that they behave as on --keep.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print the edits of --fix, and change nothing.")] = False,
    keep: Annotated[
        str | None, typer.Option(metavar="RELEASE", help="The release on which the code is right; its pin by default.")
    ] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="List every place, and not each kind once.")] = False,
) -> None:
    shown = "json" if as_json else form.value
    if fix or diff:
        from .fixing import fix_and_print

        if to:
            raise InputError("--fix covers every release from --keep to the newest, so it takes no --to")
        raise typer.Exit(fix_and_print(paths, keep, shown, as_diff=diff, verbose=verbose))
    if keep:
        raise InputError("--keep goes with --fix or --diff")

    raise typer.Exit(scan_and_print(paths, to or [], shown, verbose=verbose))
