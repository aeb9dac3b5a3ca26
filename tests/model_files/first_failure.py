"""Runs inside a release. `record FOLDER...` saves each model with its logits; `try FOLDER...` writes how it fails."""

import json
import logging
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import torch

from kvcompat import legacy
from kvcompat.architectures.against import recording, transfer
from kvcompat.architectures.flash import kernel_for
from kvcompat.architectures.outcomes import AbsentError
from kvcompat.architectures.sides import StockSide
from kvcompat.architectures.verdicts import CHECKS
from kvcompat.differential.sizes import PLAIN

BASIC = {name: CHECKS[name] for name in ("decode", "greedy", "padding", "beam")}


def kept(folder):
    return folder.with_name(f"{folder.name}.kept")


def failure(folder):
    record, passed = transfer.read_record(kept(folder)), json.loads((kept(folder) / recording.PASSED).read_text())
    try:
        subject = transfer.load(kept(folder), record, trust=True)
        if transfer.difference(subject, record, PLAIN):
            return {"kind": "silent"}
        for name, check in BASIC.items():
            subject.forget()
            if name in passed and check.measure(StockSide(subject)) > check.tolerance:
                return {"kind": "silent"}
    except AbsentError:  # It ran without its cache.
        return {"kind": "silent"}
    except Exception as error:
        frames = [(Path(frame.filename), frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        own = [(path.name, line) for path, line in frames if "transformers_modules" in path.parts]
        return {"kind": "raises", "traceback": traceback.format_exc(), "place": own[-1] if own else None}
    return {"kind": "right"}


def with_repairs(found, folder):
    """What legacy mode has to repair is what causes a silent failure."""
    if found["kind"] != "silent":
        return found
    legacy.enable()
    try:
        earlier = {use.path for use in legacy.uses()}  # Each loading has a folder of its own.
        is_fixed = failure(folder)["kind"] == "right"
        return {**found, "mended": is_fixed, "repairs": [use.name for use in legacy.uses() if use.path not in earlier]}
    finally:
        legacy.disable()


@torch.inference_mode()
@kernel_for("cpu")
def main(action, *folders):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    for folder in map(Path, folders):
        if action == "record":
            with mock.patch.object(recording, "CACHE_CHECKS", BASIC):
                recording.record(folder.name, folder, kept(folder), "cpu", trust=True)
        else:
            (kept(folder) / "failure.json").write_text(json.dumps(with_repairs(failure(folder), folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
