"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ...matrix.system.settings import DEFAULT_TIMEOUT

OUT = Path("kvcompat-results")
_CACHE_DIR = "FOLDER", "Where environments and results are kept."


def _setting(name: str, metavar: str, text: str) -> object:
    return typer.Option(f"--{name}", metavar=metavar, help=f"{text} [KVCOMPAT_{name.upper().replace('-', '_')}]")


MatrixPath = Annotated[Path | None, typer.Option("--matrix", metavar="FILE", help="The matrix.toml to use.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
CacheDir = Annotated[str | None, _setting("cache-dir", *_CACHE_DIR)]
Versions = Annotated[list[str] | None, typer.Argument(help="4.54, 4.54.0, 4.53..4.56 or main.")]
Scripts = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Write a script that reproduces each finding without kvcompat.")
]
AllPatches = Annotated[bool, typer.Option("--all-patches", help="Run every patch, not only the last.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Run releases that already have a result too.")]
AllowSkips = Annotated[
    bool, typer.Option("--allow-skips", help="Allow a release that skips tests which pass on another.")
]

_SETTINGS = {
    "jobs": ("N", "Processes at once; one for each core by default."),
    "device": ("cpu|cuda", "Where the models run; cpu by default."),
    "timeout": ("SECONDS", f"The limit for a test; {DEFAULT_TIMEOUT:g} by default."),
    "fork": ("auto|never", "Whether releases may start from one preloaded torch."),
    "torch-from": ("PYTHON", "Use this interpreter's torch and flash-attn."),
    "main": ("SOURCE", "A git URL, a folder or a wheel to install main from."),
    "cache-dir": _CACHE_DIR,
}
Flags = Mapping[str, str | None]  # The arguments of `read_settings`.
_Command = Callable[..., None]


def with_settings(*without: str) -> Callable[[_Command], _Command]:
    """Give a command an option for each setting, apart from these. It gets their values as its parameter `flags`."""
    options = {
        name.replace("-", "_"): Annotated[str | None, _setting(name, *texts)]
        for name, texts in _SETTINGS.items()
        if name not in without
    }

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def call(**given: Any) -> None:
            flags = {name: given.pop(name) for name in options}
            command(flags=flags, **given)

        own = [found for found in inspect.signature(command).parameters.values() if found.name != "flags"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in options.items()
        ]
        vars(call)["__signature__"] = inspect.Signature([*own, *added])
        call.__annotations__ = {found.name: found.annotation for found in (*own, *added)}
        return call

    return decorate
