"""Prints how the pins in pyproject.toml compare with the measured ones."""

from dataclasses import asdict
from pathlib import Path

from ...matrix.downstream.declarations import Declared
from ...matrix.downstream.locks import RENEWED_BY, find_lock
from ...matrix.downstream.pin_targets import pin_target
from ...matrix.errors import HOLDS, INCOMPATIBLE
from ...matrix.record.config import Matrix
from ...matrix.record.pins import current_pins, pin_name, require_all_run, require_nothing_stale
from ...matrix.record.published import find_published
from ...matrix.runs.evidence import current_evidence
from ..render.grids import describe_pin
from ..render.terminal import complain, notice, print_json, say


def pin_and_print(matrix: Matrix, *, check: bool = False, write: bool = False, as_json: bool = False) -> int:
    if check or write:
        matrix.require_own_file("--check" if check else "--write")
    evidence = current_evidence(matrix)
    pins, comparisons, path, is_written = current_pins(matrix, evidence), [], None, False
    if check:
        require_nothing_stale(matrix, evidence)
    if write:
        require_all_run(pins, find_published(matrix, notice))
    if check or write:
        target = pin_target(matrix)
        path, comparisons = target.path, target.compare(pins)
        is_written = write and _advise(target.path, target.write(pins))
    differences = [comparison for comparison in comparisons if not comparison.agrees]
    if as_json:
        differing = [{"extra": found.pin.extra, "declared": found.declared} for found in differences]
        print_json({"pins": [asdict(pin) for pin in pins], "differences": differing})
    else:
        for pin in pins:
            say(f"{pin.extra}: transformers{pin.specifier}\n  {describe_pin(pin)}")
    if is_written:
        notice(f"Updated {path}" if differences else f"{path} is up to date")
    if is_written and differences:
        mention_lock(matrix.path.absolute().parent)
    if write:
        return HOLDS
    for wrong in differences:
        text = "no transformers" if wrong.declared is None else f"transformers{wrong.declared}"
        complain(f"{pin_name(wrong.pin.extra)} in {path} declares {text}. Run: kvcompat pin --write")
    return INCOMPATIBLE if differences else HOLDS


def mention_lock(root: Path) -> None:
    if lock := find_lock(root):
        command = f" Run: {RENEWED_BY[lock.name]}" if lock.name in RENEWED_BY else ""
        notice(f"{lock} holds the old range, and needs renewing.{command}")


def write_or_print(declared: Declared, specifier: str) -> bool:
    """Tell whether the file now declares the range."""
    return _advise(declared.path, declared.write_or_advise(specifier))


def _advise(path: Path, line: str | None) -> bool:
    if line is not None:
        notice(f"kvcompat does not edit {path}. Put this in it:\n    {line}")
    return line is None
