"""The `explain` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.errors import INCOMPATIBLE, SUCCESS, InputError
from ...matrix.system.files import decode_leniently
from ...migrate.changes.entries import LEGACY
from ...migrate.explain.explanation import Explanation, explain_text, near_misses, users_frame
from ...migrate.history.api import load_history
from ..render.terminal import notice, print_json, say
from .options import Json

MAX_BYTES = 5_000_000


def explain(
    file: Annotated[Path | None, typer.Argument(help="A traceback; standard input by default.")] = None,
    as_json: Json = False,
) -> None:
    raise typer.Exit(explain_and_print(file, as_json=as_json))


def explain_and_print(file: Path | None, *, as_json: bool) -> int:
    explanations, failures = explain_text(_read(file))
    alike = near_misses(failures[-1]) if failures and not explanations else []
    last = load_history().timeline.releases[-1]
    if as_json:
        error = str(failures[-1]) if failures else None
        changes = list(map(as_record, explanations))
        result = {"known": bool(explanations), "error": error, "changes": changes}
        print_json({**result, "near_misses": [change.name for change in alike], "known_up_to": last})
    elif not explanations:
        what = f"this error: {failures[-1]}" if failures else "any error in this text"
        say(f"kvcompat does not know {what}\n`kvcompat scan` or `kvcompat range` may find its cause.")
        for change in alike:
            say(f"A near miss, which this text cannot confirm: {change.title} [{change.name}]")
    for explanation in [] if as_json else explanations:
        frame = users_frame(explanation.failure)
        say(str(explanation.failure), "bold")
        if frame:
            say(f"  at {frame.path}:{frame.line}")
        for line in describe(explanation):
            say(f"  {line}")
    if not as_json:
        say(f"kvcompat knows the changes up to transformers {last}.")
    return SUCCESS if explanations else INCOMPATIBLE


def _read(file: Path | None) -> str:
    try:
        if file is None or str(file) == "-":
            if sys.stdin.isatty():
                notice("Paste the traceback, and then press Ctrl-D.")
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with file.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"the text is larger than the limit of {MAX_BYTES:,} bytes; give only its end")
    if not data.strip():
        raise InputError("there is no text to explain")
    return decode_leniently(data)


def describe(explanation: Explanation) -> list[str]:
    advice, whose = explanation.advice, f" (for the model `{explanation.model}`; others differ)"
    releases = load_history().timeline.describe(explanation.works)
    return [
        *([f"The message is cut short, and was read as: {explanation.read_as}"] if explanation.read_as else []),
        f"Change: {advice.title}" + (f" [{advice.change}]" if advice.change else ""),
        f"The old code works on: {releases}{whose if explanation.model else ''}",
        f"Fix: {advice.fix}",
        LEGACY.get(advice.legacy, "Legacy mode is not known to cover it."),
    ]


def as_record(explanation: Explanation) -> dict[str, object]:
    advice, frame = explanation.advice, users_frame(explanation.failure)
    return {
        "change": advice.change or None,
        "title": advice.title,
        "works_on": load_history().timeline.specifier(explanation.works),
        "model": explanation.model or None,
        "read_as": explanation.read_as or None,
        "fix": advice.fix,
        "legacy": advice.legacy == "covers",
        "error": str(explanation.failure),
        "path": frame and frame.path,
        "line": frame and frame.line,
    }
