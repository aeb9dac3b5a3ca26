"""Writes measured support into matrix.toml, and leaves what people wrote as it is."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..system.files import read_text_file
from ..system.store import Store
from .config import parse_matrix
from .support import Measurement, format_measurement, merge

MARKER = "# ---- Measured support. `kvcompat run --write` keeps everything below this line up to date. ----"

_HEADER = re.compile(r"""\s*\[\[?\s*["']?([A-Za-z_][\w-]*)["']?\s*[.\]]""")


def record(path: Path, measurements: Iterable[Measurement], store: Store) -> None:
    with store.editing(path):
        # Read it afresh: a person or another run may have changed it meanwhile.
        file = read_text_file(path)
        before = parse_matrix(file.text, path)
        measured = list(before.measured)
        for measurement in measurements:
            measured = merge(measured, measurement)
        lines = ["", MARKER]
        for measurement in measured:
            lines += ["", *format_measurement(measurement)]
        text = file.newline.join([_written_by_people(file.text), *lines, ""])
        try:
            after = parse_matrix(text, path)
        except InputError:
            after = None
        if after is None or len(after.measured) != len(measured) or replace(after, measured=before.measured) != before:
            raise InputError(f"{path}: cannot tell the measured part from the rest; delete it and run again")
        file.replace(text)


def _written_by_people(text: str) -> str:
    """Drop the measured blocks. Comments and tables that were added below them move up."""
    kept, is_measured = [], False
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if header := _HEADER.match(line):
            is_measured = header[1].lower() == "measured"
        if line.split() != MARKER.split() and (not is_measured or line.lstrip().startswith("#")):
            kept.append(line)
    return "".join(kept).rstrip("\r\n")
