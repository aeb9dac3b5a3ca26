"""Tells a published release of transformers from a patched one that has the same version."""

import json
from pathlib import Path

from packaging.version import Version

from ..system.files import digest, file_hash

PATH = Path(__file__).with_name("fingerprints.json")


def fingerprint(package: Path) -> str:
    return digest(sorted((path.relative_to(package).as_posix(), file_hash(path)) for path in package.rglob("*.py")))


def published_fingerprint(version: Version) -> str | None:
    """`nox -s history` takes them from the releases on the index."""
    known: dict[str, str] = json.loads(PATH.read_bytes())
    return known.get(str(version))
