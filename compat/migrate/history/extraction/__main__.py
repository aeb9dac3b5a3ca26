"""Extracts the API of every release of matrix.toml, and rewrites the history. It installs those that are missing."""

import gc
import json
from pathlib import Path

from packaging.version import Version

from ....matrix.environments.context import run_context
from ....matrix.record import fingerprints
from ....matrix.record.config import load_matrix
from ....matrix.system.files import write_atomically
from ....matrix.system.settings import read_settings
from ....matrix.system.store import Store
from ..api import ARCHIVE, PATH, History
from .writing import archive_bytes, history_text


def installed() -> dict[Version, Path]:
    matrix, packages = load_matrix(), {}
    with run_context(matrix, read_settings(), print) as context:
        for release in matrix.catalog.versions:
            print(f"transformers {release}")
            packages[release] = context.environments.prepare(release).site_packages / "transformers"
    if context.signal:
        raise SystemExit(128 + context.signal)
    return packages


def main() -> None:
    gc.disable()  # Syntax trees are millions of objects and no garbage.
    with Store(read_settings().cache_dir).in_use():
        packages = installed()
        write_atomically(PATH, (text := history_text(packages.items())).encode())
        write_atomically(ARCHIVE, archive_bytes(list(packages.items()), History(text)))
        known = {str(release): fingerprints.fingerprint(package) for release, package in packages.items()}
        write_atomically(fingerprints.PATH, f"{json.dumps(known, indent=0)}\n".encode())


if __name__ == "__main__":
    main()
