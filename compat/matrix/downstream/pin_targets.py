"""Where a matrix.toml's pins are declared: in extras of pyproject.toml, or wherever a project names transformers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..record.config import DEPENDENCIES, Matrix
from ..record.pins import Pin
from ..record.pyproject import PinComparison, compare_pins, write_pins
from .declarations import Declared, require_declared
from .project import find_root


class PinTarget(Protocol):
    @property
    def path(self) -> Path: ...

    def compare(self, pins: Sequence[Pin]) -> list[PinComparison]: ...

    def write(self, pins: Sequence[Pin]) -> str | None:
        """Where the file cannot be edited, return the line that a person has to put in it."""


@dataclass(frozen=True)
class _Extras:
    path: Path

    def compare(self, pins: Sequence[Pin]) -> list[PinComparison]:
        return compare_pins(self.path, pins)

    def write(self, pins: Sequence[Pin]) -> None:
        write_pins(self.path, pins)


@dataclass(frozen=True)
class _Dependencies:
    declared: Declared

    @property
    def path(self) -> Path:
        return self.declared.path

    def compare(self, pins: Sequence[Pin]) -> list[PinComparison]:
        return [PinComparison(pin, self.declared.text, self.declared.equals(pin.specifier)) for pin in pins]

    def write(self, pins: Sequence[Pin]) -> str | None:
        (pin,) = pins
        return self.declared.write_or_advise(pin.specifier)


def pin_target(matrix: Matrix) -> PinTarget:
    if DEPENDENCIES in matrix.extras:
        return _Dependencies(require_declared(find_root(matrix.path.absolute().parent)))
    return _Extras(matrix.path.with_name("pyproject.toml"))
