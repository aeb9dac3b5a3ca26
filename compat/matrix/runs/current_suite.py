"""What a matrix.toml measures: kvcompat's suite, or else the tests of the project that it belongs to."""

from ..record.config import PROJECT_FEATURE, Matrix
from ..record.expectations import Expectations, read_expectations
from ..record.parts import SuitePart
from ..record.source_bundle import SourceBundle
from ..record.staleness import Suite
from ..system.files import digest


def current_suite(matrix: Matrix, bundle: SourceBundle | None = None) -> Suite:
    if matrix.project is None:
        bundle = bundle or SourceBundle.take()
        return Suite(bundle.results_key(matrix), read_expectations(bundle.files))
    from ..downstream.project import code_digest, tracked_data  # `report` and `pin` start faster without it.

    root = matrix.path.absolute().parent
    settings = matrix.project, matrix.packages, *filter(None, [tracked_data(root)])
    code = digest("declared", code_digest(root), *settings)  # Users' files hold this key, so its form is fixed.
    part = SuitePart(PROJECT_FEATURE, "The project", (PROJECT_FEATURE,))
    return Suite(code, Expectations({PROJECT_FEATURE: "The project's own tests pass."}, (), parts=(part,)))
