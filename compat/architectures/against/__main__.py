"""Records the models of the runner's orders on this release, or compares this release with such a record."""

import traceback
from pathlib import Path
from typing import Any

from ..__main__ import main


def _check(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from ..catalog import NotInReleaseError
    from ..subject import NoEvidenceError, describe_error
    from .comparing import compared
    from .recording import record

    folder, kept = orders["models"][name], Path(orders["records"][name])
    try:
        if orders["is_recording"]:
            cells = record(name, folder and Path(folder), kept, device, trust=orders["trust"])
        else:
            cells = compared(kept, device, trust=orders["trust"], legacy=orders["legacy"])
        return {"outcome": "passed", "cells": cells}
    except NotInReleaseError as absence:
        return {"outcome": "absent", "detail": str(absence)}
    except Exception as error:
        traceback.print_exc()
        reason = str(error) if isinstance(error, NoEvidenceError) else f"it cannot be loaded: {describe_error(error)}"
        return {"outcome": "not run", "detail": reason}


if __name__ == "__main__":
    main(_check)
