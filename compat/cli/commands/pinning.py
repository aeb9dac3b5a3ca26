"""Prints how the pins in pyproject.toml compare with the measured ones."""

from dataclasses import asdict

from ...matrix.downstream.declarations import Declared, require_declared
from ...matrix.downstream.project import find_root
from ...matrix.errors import HOLDS, INCOMPATIBLE
from ...matrix.record.config import DEPENDENCIES, Matrix
from ...matrix.record.pins import derive_pins, pin_name
from ...matrix.record.pyproject import Comparison, compare_pins, write_pins
from ...matrix.runs.evidence import current_evidence
from ..render.grids import describe_pin
from ..render.terminal import complain, notice, print_json, say


def pin_and_print(matrix: Matrix, *, check: bool = False, write: bool = False, as_json: bool = False) -> int:
    if check or write:
        matrix.require_own_file("--check" if check else "--write")
    evidence = current_evidence(matrix)
    pins = derive_pins(matrix, evidence.code, evidence.expectations.features)
    path, comparisons, is_written = matrix.path.with_name("pyproject.toml"), [], write
    if (check or write) and pins[0].extra == DEPENDENCIES:
        declared = require_declared(find_root(matrix.path.absolute().parent))
        path, comparisons = declared.path, [Comparison(pins[0], declared.text, declared.equals(pins[0].specifier))]
        is_written = write and write_or_print(declared, pins[0].specifier)
    elif check or write:
        comparisons = write_pins(path, pins) if write else compare_pins(path, pins)
    differences = [comparison for comparison in comparisons if not comparison.agrees]
    if as_json:
        differing = [{"extra": found.pin.extra, "declared": found.declared} for found in differences]
        print_json({"pins": [asdict(pin) for pin in pins], "differences": differing})
    else:
        for pin in pins:
            say(f"{pin.extra}: transformers{pin.specifier}\n  {describe_pin(pin)}")
    if is_written:
        notice(f"Updated {path}" if differences else f"{path} is up to date")
    if write:
        return HOLDS
    for wrong in differences:
        text = "no transformers" if wrong.declared is None else f"transformers{wrong.declared}"
        complain(f"{pin_name(wrong.pin.extra)} in {path} declares {text}. Run: kvcompat pin --write")
    return INCOMPATIBLE if differences else HOLDS


def write_or_print(declared: Declared, specifier: str) -> bool:
    """Tell whether the file now declares the range."""
    if declared.is_editable or declared.equals(specifier):
        declared.write(specifier)
        return True
    notice(f"kvcompat does not edit {declared.path}. Put this in it:\n    {declared.line_for(specifier)}")
    return False
