"""The `ast_hash` of kvcompat's own files, which `pin --write` stores, since computing them takes a second.

An entry is found by the file's text, so an edited file only has its hash computed again.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ..system.ast_hash import ast_hash
from ..system.files import digest

PATH = Path(__file__).with_name("code_hashes.json")


@cache
def _stored() -> dict[str, str]:
    try:
        return dict(json.loads(PATH.read_bytes()))
    except (OSError, ValueError):  # As after a merge conflict. `pin --write` must still be able to write it again.
        return {}


@cache
def code_hash(name: str, text: str) -> str:
    return _stored().get(digest(name, text)) or ast_hash(name, text)


def code_hashes_text(files: Mapping[str, str]) -> str:
    hashes = {digest(name, text): ast_hash(name, text) for name, text in sorted(files.items())}
    return json.dumps(hashes, indent=0) + "\n"
