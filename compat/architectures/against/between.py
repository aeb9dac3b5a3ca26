"""Does one step of a comparison of two releases: the earlier saves a checkpoint, and the later loads it."""

from pathlib import Path
from typing import Any

from ..__main__ import main


def _step(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from ..tasks import subject_of
    from . import transfer

    task = orders["models"][name]
    kept, own_code = Path(task["kept"]), Path(task["folder"]) if task["folder"] and task["trust"] else None
    if task["step"] == "save":
        transfer.save(subject_of(task, device, is_compared=True).eager, kept, own_code, "eager")
        return {}
    record = transfer.read_record(kept)
    try:
        subject = transfer.load(kept, record, "eager", trust=own_code is not None)
    except MemoryError:
        raise
    except Exception as error:
        return _raising(error, kept) | {"agreeing": []}
    changes: list[dict[str, Any]] = []
    agreeing = []
    for inputs in record.passes:
        try:
            found = transfer.difference(subject, record, inputs)
        except MemoryError:
            raise
        except Exception as error:
            changes.append(_raising(error, kept))
            continue
        if found:
            changes.append({"module": found.module, "detail": f"off by {found.error:.2g} on {inputs}"})
        else:
            agreeing.append(inputs)
    return next(iter(changes), {"module": "", "detail": ""}) | {"agreeing": agreeing}


def _raising(error: Exception, kept: Path) -> dict[str, Any]:
    from ..subject import describe_error

    return {"module": "", "detail": f"the checkpoint raises {describe_error(error)}".replace(str(kept), "")}


if __name__ == "__main__":
    main(_step)
