"""Notes which transformers a command imports, and whether a forked command asks for another start of torch."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from .notes import note

_PACKAGE = re.compile(r"(|.*/)transformers/(__init__\.py|__pycache__/__init__\.[^/]*\.pyc)")
_MODELS = re.compile(r".*/transformers/(__pycache__/)?modeling_utils\.[^/]*")
# torch, numpy and their maths libraries read these as they are imported.
_READ_AT_THE_START = re.compile(r"(ATEN|CUDA|DNNL|G?OMP|KMP|MKL|NPY|NUMPY|ONEDNN|OPENBLAS|PYTORCH|TORCH)\w*")


def watch_imports(libraries: tuple[str, ...]) -> None:
    is_forked = hasattr(sys.modules.get("__main__"), "PRELOADED")  # Still the fork server.
    variables = dict(os.environ)

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            if found := _PACKAGE.fullmatch(os.fsdecode(arguments[0])):
                _note_package(Path(found[1], "transformers").absolute())
            elif _MODELS.fullmatch(os.fsdecode(arguments[0])):
                note("uses-models")
        elif event == "os.putenv" and is_forked and "transformers" not in sys.modules:
            name, value = map(os.fsdecode, arguments)
            if _READ_AT_THE_START.fullmatch(name) and variables.get(name) != value and _is_users_call(libraries):
                note("needs-fresh-start")

    sys.addaudithook(on_event)


def _note_package(folder: Path) -> None:
    if (folder / "modeling_utils.py").exists():  # Libraries have folders of that name too.
        note("imported", path=str(folder))


def _is_users_call(libraries: tuple[str, ...]) -> bool:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return not frame.f_code.co_filename.startswith(libraries)
