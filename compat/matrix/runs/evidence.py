"""What a matrix.toml measures: kvcompat's suite, or else the tests of the project that it belongs to."""

from ..downstream.project import code_digest, tracked_data
from ..downstream.released_digest import released_digest
from ..record.config import PROJECT_FEATURE, Matrix
from ..record.expectations import Expectations, read_expectations
from ..record.parts import SuitePart
from ..record.snapshot import Snapshot
from ..record.staleness import Evidence
from ..system.files import digest


def current_evidence(matrix: Matrix, snapshot: Snapshot | None = None) -> Evidence:
    if matrix.project is None:
        snapshot = snapshot or Snapshot.take()
        return Evidence(snapshot.evidence_key(matrix), read_expectations(snapshot))
    root = matrix.path.absolute().parent
    settings = matrix.project, matrix.packages, *filter(None, [tracked_data(root)])
    # The label keeps the two apart, since the released digest overlooks some edits.
    code, released = digest("declared", code_digest(root), *settings), digest(released_digest(root), *settings)
    part = SuitePart(PROJECT_FEATURE, "The project", (PROJECT_FEATURE,))
    return Evidence(
        code, Expectations({PROJECT_FEATURE: "The project's own tests pass."}, (), parts=(part,)), (released,)
    )
