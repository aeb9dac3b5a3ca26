"""Saves a tiny checkpoint of a model, with the checks that it passes on this release."""

import json
from pathlib import Path

from ..catalog import of_folder, of_type
from ..outcomes import Kind, StoredResult, stored_result
from ..sides import StockSide
from ..subject import run_controls, tiny_subject
from ..verdicts import CACHE_CHECKS, attempt
from .transfer import load, read_record, save

PASSED = "passed.json"


def record(name: str, folder: Path | None, kept: Path, device: str, *, trust: bool) -> dict[str, StoredResult]:
    built = tiny_subject(of_folder(folder, trust_remote_code=trust) if folder else of_type(name), device)
    run_controls(built)
    save(built, kept, folder if trust else None)
    subject = load(kept, read_record(kept), trust=trust)
    outcomes = {name: attempt(check, StockSide(subject)) for name, check in CACHE_CHECKS.items()}
    (kept / PASSED).write_text(json.dumps([name for name, found in outcomes.items() if found.kind is Kind.CORRECT]))
    return {check: stored_result(outcome, outcome) for check, outcome in outcomes.items()}
