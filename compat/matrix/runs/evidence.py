"""What a matrix.toml measures: kvcompat's suite, or else the tests of the project that it belongs to."""

from dataclasses import dataclass

from ..downstream.project import code_digest
from ..record.config import PROJECT_FEATURE, Matrix
from ..record.expectations import Expectations, read_expectations
from ..record.snapshot import Snapshot
from ..system.files import digest


@dataclass(frozen=True)
class Evidence:
    code: str  # Cells that were measured with another are stale.
    expectations: Expectations


def current_evidence(matrix: Matrix, snapshot: Snapshot | None = None) -> Evidence:
    if matrix.project is None:
        snapshot = snapshot or Snapshot.take()
        return Evidence(snapshot.evidence_key(matrix), read_expectations(snapshot))
    code = digest(code_digest(matrix.path.absolute().parent), matrix.project, matrix.packages)
    return Evidence(code, Expectations({PROJECT_FEATURE: "The project's own tests pass."}, ()))
