"""Does one step of a comparison of two releases: the earlier saves a checkpoint, and the later loads it."""

from pathlib import Path
from typing import Any

from ..__main__ import main


def _step(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from ..subject import describe_error
    from ..variants import subject_of
    from . import transfer

    task = orders["models"][name]
    kept, own_code = Path(task["kept"]), Path(task["folder"]) if task["folder"] and task["trust"] else None
    if task["step"] == "save":
        transfer.save(subject_of(task, device, is_compared=True).eager, kept, own_code, "eager")
        return {}
    record = transfer.read_record(kept)
    try:
        found = transfer.difference(transfer.load(kept, "eager", trust=own_code is not None), record)
    except MemoryError:
        raise
    except Exception as error:
        return {"module": "", "detail": f"the checkpoint raises {describe_error(error)}".replace(str(kept), "")}
    if found is None:
        return {"module": "", "detail": ""}
    return {"module": found.module, "detail": f"off by {found.error:.2g} on {found.inputs}"}


if __name__ == "__main__":
    main(_step)
