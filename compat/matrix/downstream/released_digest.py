"""The name that the first release of kvcompat gave a project's code. Recorded results hold it, so it is frozen."""

import re
from pathlib import Path

from ..system.files import digest
from .project import code_files, declares_requirements, read_code

_CLAUSE = r"[<>=!~^]*[ \t]*[\d*][\w.*]*"
_IN_A_REQUIREMENT = rf"[ \t]*\(?(?:{_CLAUSE}[ \t]*,[ \t]*)*{_CLAUSE}\)?"
_IN_POETRY = r"""["']?[ \t]*=[ \t]*(?:\{[^}\n]*?version[ \t]*=[ \t]*)?["'][^"'\n]*["']"""
_IN_A_POETRY_LIST = r"""["']?[ \t]*=[ \t]*\[(?:\s*\{[^}]*\},?)+\s*\]"""
_IN_A_POETRY_TABLE = r"""["']?\](?:(?!\n\[)[\s\S])*?\n[ \t]*version[ \t]*=[ \t]*"""
_RANGE = re.compile(
    rf"""(?i)(dependencies\.["']?transformers{_IN_A_POETRY_TABLE})["'][^"'\n]*["']|"""
    rf"((?<![\w-])transformers(?:[ \t]*\[[\w, -]*\])?)(?:{_IN_POETRY}|{_IN_A_POETRY_LIST}|{_IN_A_REQUIREMENT})"
)


def released_digest(root: Path) -> str:
    contents = []
    for path in code_files(root):
        text = _RANGE.sub(r"\1\2", read_code(path)) if declares_requirements(path) else read_code(path)
        contents.append((path.relative_to(root).as_posix(), digest(text)))
    return digest(contents)
