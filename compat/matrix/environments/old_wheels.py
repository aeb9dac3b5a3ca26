"""The files of old releases, without their dependencies, for the tests that copy a model out of one."""

import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ..errors import SetupError
from ..system.store import Store
from .installer import Installer


def unpacked(releases: Iterable[str], store: Store, installer: Installer) -> dict[str, str]:
    """Give each release's folder `transformers`. One that cannot be had is left out, and its tests do not run."""

    def unpack(release: str, folder: Path) -> None:
        wanted = f"transformers=={release}"
        installer.install(Path(sys.executable), ["--no-deps", "--target", folder, wanted], what=wanted, version=None)

    folders = {}
    for release in releases:
        try:
            folders[release] = str(store.built("wheels", release, partial(unpack, release)) / "transformers")
        except SetupError:
            continue
    return folders
