"""Tells the user's own code from that of the libraries under it."""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import FrameType

from .trace import Orders

_OWN_PACKAGE = str(Path(__file__).parents[1])
_NEVER_A_CALLER = ("torch", "transformers", "accelerate", "kvcompat", str(__package__).partition(".")[0])
# The shims run a model on a few tokens to learn about it, and how often depends on the release.
_PROBES = (".shims._models.probes", ".shims._attention.probe")

_folders: list[Path] = []
_libraries: set[str] = set()


def set_folders(orders: Orders) -> None:
    _folders[:] = map(Path, orders.own_folders)
    _libraries.update(orders.libraries)


@cache
def users_name(file: str) -> str | None:
    """Give the name that a file of the user's has on both sides, or None for any other file."""
    if file.startswith(("<", _OWN_PACKAGE)):
        return None
    path = Path(file).absolute()
    for marker in ("transformers_modules", "site-packages", "dist-packages"):
        if marker in path.parts[:-1]:
            rest = path.parts[len(path.parts) - path.parts[::-1].index(marker) :]
            if marker == "transformers_modules":
                return rest[-1]  # Releases name the folders differently.
            return "/".join(rest) if rest[0].removesuffix(".py").lower() in _libraries else None
    folder = next((folder for folder in _folders if path.is_relative_to(folder)), None)
    if folder is not None:
        return str(path.relative_to(folder))
    return str(path) if file == getattr(sys.modules["__main__"], "__file__", None) else None


def stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def nearest_caller(skipping: tuple[str, ...] = ()) -> FrameType | None:
    """Find the nearest frame outside the recorder and these packages."""
    frames = (frame for frame in stack() if not frame.f_code.co_filename.startswith(_OWN_PACKAGE))
    return next((frame for frame in frames if package_of(frame) not in skipping), None)


def is_called_by_the_user() -> bool:
    frame = nearest_caller(skipping=("torch",))
    return frame is not None and users_name(frame.f_code.co_filename) is not None


def is_probing() -> bool:
    return any(str(frame.f_globals.get("__name__")).endswith(_PROBES) for frame in stack())


def call_site() -> tuple[str, int]:
    frame = next((frame for frame in stack() if users_name(frame.f_code.co_filename)), None)
    frame = frame or nearest_caller(_NEVER_A_CALLER)
    return (str(Path(frame.f_code.co_filename).absolute()), frame.f_lineno) if frame else ("", 0)


def is_in_other_revision(file: str, folder: str) -> bool:
    """kvcompat's cache folder and an environment may lie inside the working tree too."""
    is_inside = file.startswith(f"{folder}/") and "-packages/" not in file
    return is_inside and not any(map(Path(file).is_relative_to, [Path(_OWN_PACKAGE).parent, *_folders]))
