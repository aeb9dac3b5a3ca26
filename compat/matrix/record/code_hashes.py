"""The `ast_hash` of kvcompat's own files, which `pin --write` stores, since computing them takes a second.

An entry is found by the file's text, so an edited file only has its hash computed again.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ..system.ast_hash import ast_hash

PATH = Path(__file__).with_name("code_hashes.json")


def _key(name: str, text: str) -> str:
    return hashlib.sha256(f"{name}\n{text}".encode()).hexdigest()[:16]


@cache
def _stored() -> dict[str, str]:
    try:
        return dict(json.loads(PATH.read_bytes()))
    except (OSError, ValueError):  # As after a merge conflict. `pin --write` must still be able to write it again.
        return {}


@cache
def code_hash(name: str, text: str) -> str:
    return _stored().get(_key(name, text)) or ast_hash(name, text)


def code_hashes_text(files: Mapping[str, str]) -> str:
    return json.dumps({_key(name, text): ast_hash(name, text) for name, text in sorted(files.items())}, indent=0) + "\n"
