"""Prints how the pins in pyproject.toml compare with the measured ones."""

from dataclasses import asdict

from ..matrix.config import Matrix
from ..matrix.errors import HOLDS, INCOMPATIBLE
from ..matrix.expectations import read_expectations
from ..matrix.pins import derive_pins
from ..matrix.pyproject import compare_pins, write_pins
from ..matrix.snapshot import Snapshot
from .grids import describe_pin
from .terminal import complain, notice, print_json, say


def pin_and_print(matrix: Matrix, *, check: bool = False, write: bool = False, as_json: bool = False) -> int:
    if check or write:
        matrix.require_own_file("--check" if check else "--write")
    snapshot = Snapshot.take()
    pins = derive_pins(matrix, snapshot.evidence_key(matrix), read_expectations(snapshot).features)
    path = matrix.path.with_name("pyproject.toml")
    comparisons = write_pins(path, pins) if write else compare_pins(path, pins) if check else []
    differences = [comparison for comparison in comparisons if not comparison.agrees]
    if as_json:
        differing = [{"extra": found.pin.extra, "declared": found.declared} for found in differences]
        print_json({"pins": [asdict(pin) for pin in pins], "differences": differing})
    else:
        for pin in pins:
            say(f"{pin.extra}: transformers{pin.specifier}\n  {describe_pin(pin)}")
    if write:
        notice(f"Updated {path}" if differences else f"{path} is up to date")
        return HOLDS
    for found in differences:
        declared = "no transformers" if found.declared is None else f"transformers{found.declared}"
        complain(f"the extra `{found.pin.extra}` in {path} declares {declared}. Run: kvcompat pin --write")
    return INCOMPATIBLE if differences else HOLDS
