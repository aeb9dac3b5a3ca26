"""Records the models of the runner's orders on this release, or compares this release with such a record."""

from pathlib import Path
from typing import Any

from ..__main__ import main


def _check(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from .comparing import compared
    from .recording import record

    folder, kept = orders["models"][name], Path(orders["records"][name])
    if orders["is_recording"]:
        return {"results": record(name, folder and Path(folder), kept, device, trust=orders["trust"])}
    return {"results": compared(kept, trust=orders["trust"], legacy=orders["legacy"])}


if __name__ == "__main__":
    main(_check)
