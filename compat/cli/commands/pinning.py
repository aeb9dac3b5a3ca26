"""The `pin` command: how the pins in pyproject.toml compare with the measured ones."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ...matrix.downstream.declarations import Declared
from ...matrix.downstream.locks import UPDATED_BY, find_lock
from ...matrix.downstream.pin_targets import pin_target
from ...matrix.errors import INCOMPATIBLE, SUCCESS, InputError
from ...matrix.record import code_hashes
from ...matrix.record.config import PACKAGE_FOLDER, Matrix, load_matrix
from ...matrix.record.models_file import load_table, path_beside
from ...matrix.record.pins import current_pins, pin_name, require_all_run, require_nothing_stale
from ...matrix.record.published import find_published
from ...matrix.record.source_bundle import hashed_files
from ...matrix.record.staleness import Suite
from ...matrix.record.supported import supported_path, supported_text
from ...matrix.runs.current_suite import current_suite
from ...matrix.system.files import write_atomically
from ..render.grids import describe_pin
from ..render.terminal import complain, notice, print_json, say
from .options import Json, MatrixPath


def pin(
    check: Annotated[bool, typer.Option("--check", help="Fail if pyproject.toml differs.")] = False,
    write: Annotated[bool, typer.Option("--write", help="Update pyproject.toml.")] = False,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
) -> None:
    if check and write:
        raise InputError("give --check or --write, not both")
    raise typer.Exit(pin_and_print(load_matrix(matrix_path), check=check, write=write, as_json=as_json))


def pin_and_print(matrix: Matrix, *, check: bool = False, write: bool = False, as_json: bool = False) -> int:
    if check or write:
        matrix.require_own_file("--check" if check else "--write")
    suite = current_suite(matrix)
    pins, comparisons, path, is_written = current_pins(matrix, suite), [], None, False
    if check:
        require_nothing_stale(matrix, suite)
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
    is_current = _keep_supported(matrix, suite, write=write) if check or write else True
    if write:
        _write_code_hashes(matrix)
        return SUCCESS
    for wrong in differences:
        text = "no transformers" if wrong.declared is None else f"transformers{wrong.declared}"
        complain(f"{pin_name(wrong.pin.extra)} in {path} declares {text}. Run: kvcompat pin --write")
    return SUCCESS if is_current and not differences else INCOMPATIBLE


def _keep_supported(matrix: Matrix, suite: Suite, *, write: bool) -> bool:
    """In a checkout of kvcompat, write or check the file that `require` reads. Tell whether it was current."""
    if (path := supported_path(matrix)) is None:
        return True
    text = supported_text(matrix, suite, load_table(path_beside(matrix)))
    if path.read_text(encoding="utf-8") == text:
        return True
    if write:
        write_atomically(path, text.encode())
        notice(f"Updated {path}")
    else:
        complain(f"{path} does not follow from the recorded results. Run: kvcompat pin --write")
    return False


def _write_code_hashes(matrix: Matrix) -> None:
    """In a checkout of kvcompat, store the hashes that its commands would otherwise compute as they start."""
    if (supported := supported_path(matrix)) is None:
        return
    if (path := supported.parent / code_hashes.PATH.relative_to(PACKAGE_FOLDER)).parent.exists():
        write_atomically(path, code_hashes.code_hashes_text(hashed_files()).encode())


def mention_lock(root: Path) -> None:
    if lock := find_lock(root):
        command = f" Run: {UPDATED_BY[lock.name]}" if lock.name in UPDATED_BY else ""
        notice(f"{lock} holds the old range, and needs updating.{command}")


def write_or_print(declared: Declared, specifier: str) -> bool:
    """Tell whether the file now declares the range."""
    return _advise(declared.path, declared.write_or_advise(specifier))


def _advise(path: Path, line: str | None) -> bool:
    if line is not None:
        notice(f"kvcompat does not edit {path}. Put this in it:\n    {line}")
    return line is None
