"""`python -m kvcompat.legacy`: runs a script or a module as Python would, with legacy mode on."""

import argparse
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from . import enable, uses
from ._state.mode import REPAIR


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kvcompat.legacy", description="Run a program in legacy mode.")
    parser.add_argument(
        "--report", action="store_true", help="afterwards, list the old names used and the repairs applied"
    )
    parser.add_argument("--written-for", metavar="RELEASE", help="the release that the old code was written for")
    parser.add_argument(
        "--packages", metavar="NAMES", action="append", help="give old meanings only to these, separated by commas"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM [ARGUMENTS...]")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script to run")
    program, sys.argv = options.command[0], options.command
    if not (find_spec(program.partition(".")[0] or "?") if options.is_module else Path(program).exists()):
        parser.error(f"there is no {'module' if options.is_module else 'script'} {program!r}")
    packages = options.packages and [name.strip() for names in options.packages for name in names.split(",")]
    try:
        enable(options.written_for, packages)
    except ValueError as error:
        parser.error(str(error))
    try:
        if options.is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            if not getattr(sys.flags, "safe_path", False):
                sys.path[0] = str(Path(program).resolve().parent)
            runpy.run_path(program, run_name="__main__")
    finally:
        if options.report:
            found = sorted(uses(), key=lambda use: use.name.startswith(REPAIR))
            lines = [f"{use.path}:{use.line}: {use.name} ({use.count}x)" for use in found]
            print(*(lines or ["no old name was used"]), sep="\n", file=sys.stderr)
