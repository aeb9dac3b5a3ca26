"""The list of commands. Only the one that runs is imported, so that each starts quickly."""

import importlib
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperGroup

from ...matrix.errors import NO_ENVIRONMENT, SUCCESS, KvcompatError
from ...matrix.logins import redact
from ..interrupts import ctrl_c_postponed
from ..render.terminal import complain, say


class _Command(NamedTuple):
    module: str
    function: str
    summary: str


COMMANDS = {
    "run": _Command("running", "run", "Run the suite, by default on every minor. Arguments after -- go to pytest."),
    "exec": _Command("executing", "exec_", "Run the command after -- inside one release's environment."),
    "pin": _Command("pinning", "pin", "Derive each extra's transformers range from matrix.toml."),
    "clean": _Command("cleaning", "clean", "Delete the stored environments, results and logs."),
    "models": _Command(
        "models",
        "models",
        "Check every architecture, or your own model, on many releases, and compare its logits between them.",
    ),
    "report": _Command("reporting", "report", "Show the support that matrix.toml records, or that of one model."),
    "merge": _Command(
        "merging", "merge", "Record results from other machines in matrix.toml, and say what newly fails."
    ),
    "releases": _Command("new_releases", "releases", "List the releases that the index has added or yanked."),
    "diff": _Command(
        "diffs",
        "diff",
        "Tell whether the command after -- computes the same on two releases, and if not, where they part.",
    ),
    "range": _Command("ranges", "range_", "Measure on which releases the command after -- passes."),
    "init": _Command(
        "scaffolding",
        "init",
        "Give this project a matrix.toml, a noxfile and a workflow. A command after -- replaces pytest.",
    ),
    "scan": _Command(
        "scanning", "scan", "List the lines that other releases break, or rewrite them, without running anything."
    ),
    "explain": _Command("explanations", "explain", "Name the change of transformers behind a traceback."),
}


def load_command(name: str) -> Any:
    module, function, summary = COMMANDS[name]
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    # `exec` has its own words for arguments that belong after `--`.
    declare = alone.command(name, help=summary, context_settings={"allow_extra_args": name == "exec"})
    declare(getattr(importlib.import_module(f".{module}", __package__), function))
    return typer.main.get_command(alone)


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            with ctrl_c_postponed():
                self.commands[args[0]] = load_command(args[0])
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if "message" in vars(error):  # The parser prints its own errors, and they quote the arguments.
                vars(error)["message"] = redact(str(vars(error)["message"]))
            raise


app = typer.Typer(
    cls=_Commands,
    help="Measure which transformers releases support each KV-cache feature.",
    epilog="Exit status: 0 success, 1 an incompatibility or a wrong pin, 2 bad input, 3 no environment.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        say(f"kvcompat {metadata.version('kvcompat')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for _name, _command in COMMANDS.items():
    app.command(_name, help=_command.summary)(lambda: None)  # It stands in the help until it is loaded.


def main(arguments: Sequence[str] | None = None) -> int:
    own = list(sys.argv[1:] if arguments is None else arguments)
    passed_on: list[str] = []
    # The parser would mix what follows `--` into the versions.
    if "--" in own and own[0] in ("run", "exec", "range", "diff", "init"):
        own, passed_on = own[: own.index("--")], own[own.index("--") + 1 :]
    try:
        app(args=own, prog_name="kvcompat", obj=passed_on)
    except SystemExit as stop:
        return int(stop.code or SUCCESS)
    except KvcompatError as error:
        complain(str(error))
        return error.status
    except OSError as error:
        complain(str(error))
        return NO_ENVIRONMENT
    return SUCCESS
