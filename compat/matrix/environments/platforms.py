"""Names the platform of a run without running a test, as the suite's canary would."""

import json
from pathlib import Path

from ..record.config import PACKAGE_FOLDER
from ..record.support import Platform
from ..system.processes import Children, environment_without
from .shared_torch import SharedTorch

_ASK = """
import json, runpy, sys, torch
print(json.dumps(runpy.run_path(sys.argv[1])["describe_base"](torch, sys.argv[2])))
"""


def predict_platform(torch: SharedTorch, device: str, children: Children, *, is_suite: bool) -> Platform:
    python, version = "{}.{}".format(*torch.interpreter.minor), torch.versions["torch"]
    # Only torch itself knows the card, and the build that its metadata leaves out, such as +cu130.
    if device == "cuda" or (is_suite and "+" not in version):
        command: list[str | Path] = [
            torch.interpreter.executable,
            "-c",
            _ASK,
            PACKAGE_FOLDER / "suite/canary.py",
            device,
        ]
        done = children.run(command, cwd=Path("/"), env=environment_without("PYTHON"))
        if not done.returncode:
            return Platform(python, **json.loads(done.stdout.splitlines()[-1]))
    return Platform(python, version, device, "reference kernel" if is_suite and device == "cpu" else "none")
