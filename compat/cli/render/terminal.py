"""Prints text as text, whatever it holds, and without logins."""

import json
import re
import sys
from typing import TYPE_CHECKING

from ...matrix.logins import redact

if TYPE_CHECKING:
    from rich.console import Console

WIDTH = 100

# Control characters could drive the terminal, and GitHub Actions obeys `::` and `##[` in a log.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_WORKFLOW_COMMAND = re.compile(r"(?m)^(\s*):(?=:)|#(?=#\[)")


def inert(text: str) -> str:
    text = redact(text).replace("\r\n", "\n")
    visible = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return _WORKFLOW_COMMAND.sub(lambda found: found[0] + "\\", visible)


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console  # It takes longer to import than some commands take to run.

    stream = sys.stderr if stderr else sys.stdout
    return Console(stderr=stderr, width=None if stream.isatty() else WIDTH, markup=False, emoji=False, highlight=False)


def say(text: str = "", style: str = "", *, to: "Console | None" = None) -> None:
    target = to or console()
    # The encoding may be ASCII, and paths may hold bytes that are not text.
    printable = inert(text).encode(target.encoding, "backslashreplace").decode(target.encoding)
    target.print(printable, style=style, soft_wrap=True)


def notice(text: str) -> None:
    say(text, to=console(stderr=True))


def complain(text: str) -> None:
    say(f"error: {text}", "red", to=console(stderr=True))


def annotate(level: str, message: str, **properties: object) -> None:
    """Print a workflow command of GitHub Actions, in which no text can start another."""

    def escaped(text: str, special: str) -> str:
        return re.sub(f"[%\r\n{special}]", lambda found: f"%{ord(found[0]):02X}", inert(text))

    listed = ",".join(f"{name}={escaped(str(value), ':,')}" for name, value in properties.items())
    command, encoding = f"::{level} {listed}::{escaped(message, '')}", sys.stdout.encoding or "utf-8"
    print(command.encode(encoding, "backslashreplace").decode(encoding))


def print_json(value: object) -> None:
    print(redact(json.dumps(value, indent=2, default=str)))
