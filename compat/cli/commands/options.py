"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from ...matrix.system.settings import DEFAULT_TIMEOUT

OUT = Path("kvcompat-results")


def _setting(name: str, metavar: str, text: str) -> object:
    return typer.Option(f"--{name}", metavar=metavar, help=f"{text} [KVCOMPAT_{name.upper().replace('-', '_')}]")


MatrixPath = Annotated[Path | None, typer.Option("--matrix", metavar="FILE", help="The matrix.toml to use.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
CacheDir = Annotated[str | None, _setting("cache-dir", "FOLDER", "Where environments and results are kept.")]
TorchFrom = Annotated[str | None, _setting("torch-from", "PYTHON", "Borrow this interpreter's torch and flash-attn.")]
Main = Annotated[str | None, _setting("main", "SOURCE", "A git URL, a folder or a wheel to install main from.")]
Device = Annotated[str | None, _setting("device", "cpu|cuda", "Where the models run; cpu by default.")]
Jobs = Annotated[str | None, _setting("jobs", "N", "Processes at once; one for each core by default.")]
Timeout = Annotated[
    str | None, _setting("timeout", "SECONDS", f"The limit for a test; {DEFAULT_TIMEOUT:g} by default.")
]
Fork = Annotated[str | None, _setting("fork", "auto|never", "Whether releases may start from one preloaded torch.")]
Versions = Annotated[list[str] | None, typer.Argument(help="4.54, 4.54.0, 4.53..4.56 or main.")]
AllPatches = Annotated[bool, typer.Option("--all-patches", help="Run every patch, not only the last.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Run releases that already have a result too.")]
AllowSkips = Annotated[
    bool, typer.Option("--allow-skips", help="Admit a release that skips tests which pass on another.")
]
