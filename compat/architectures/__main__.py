"""Checks the models that the runner's orders name, and writes each start and result to its journal at once."""

import gc
import json
import logging
import os
import resource
import runpy
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..suite.canary import examine
from ..suite.watching import cuda_error, die_with, write_event
from .outcomes import UNREADABLE_CONFIG, UPSTREAM_BUG, BrokenModelError, InconclusiveError, UnreadableConfigError

# Beyond this an allocation fails, and costs one model. CUDA reserves far more address space than it uses.
MAX_DATA_BYTES = 4 << 30
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

# From a model's name, the orders and the device to its results, and whatever else the journal should have.
Check = Callable[[str, dict[str, Any], str], dict[str, Any]]


def main(check: Check) -> None:
    orders, device = json.loads(Path(os.environ["KVCOMPAT_ORDERS"]).read_text()), os.environ["KVCOMPAT_DEVICE"]
    threading.Thread(target=die_with, args=(orders["supervisor"], os.getppid()), daemon=True).start()
    journal = os.open(orders["journal"], os.O_WRONLY | os.O_APPEND)
    gc.disable()
    if orders["emulator"]:
        runpy.run_path(orders["emulator"], run_name="__main__")
    write_event(journal, "ready", **(process := examine()))
    if not process["error"]:
        _settle(device)
        _check_all(check, orders, journal, device)
    sys.stdout.flush()
    os._exit(0)  # Taking torch apart costs a second.


def _settle(device: str) -> None:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.compiler.set_stance("force_eager")  # generate may compile the model, which takes minutes.
    if device == "cpu":
        with suppress(ValueError, OSError):  # A lower limit is already in force.
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))


def _check_all(check: Check, orders: dict[str, Any], journal: int, device: str) -> None:
    from .catalog import all_names
    from .flash import kernel_for

    names = [name for name in orders["models"] or all_names() if name not in orders["reused"]]
    names = names[orders["worker"] :: orders["workers"]]
    write_event(journal, "plan", tests=dict.fromkeys(names))
    with kernel_for(device), sys.modules["torch"].inference_mode():
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.freeze()
        gc.enable()
        for name in (name for name in names if name not in orders["finished"]):
            write_event(journal, "start", test=name)
            outcome = _outcome(check, name, orders, device)
            if ruin := cuda_error():
                write_event(journal, "finish", test=name, outcome="crash", detail=ruin)
                return
            write_event(journal, "finish", test=name, **outcome)


def _outcome(check: Check, name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from .catalog import NotInReleaseError
    from .subject import describe_error

    try:
        return {"outcome": "passed", **check(name, orders, device)}
    except NotInReleaseError as absence:
        return {"outcome": "absent", "detail": str(absence)}
    except BrokenModelError as bug:
        return {"outcome": UPSTREAM_BUG, "detail": str(bug)}
    except Exception as error:
        traceback.print_exc()
        reason = str(error) if isinstance(error, InconclusiveError) else f"it cannot be loaded: {describe_error(error)}"
        cause = UNREADABLE_CONFIG if isinstance(error, UnreadableConfigError) else ""
        return {"outcome": "not run", "detail": reason, "cause": cause}


def check_type(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from .catalog import of_type
    from .measuring import measure
    from .subject import tiny_subject

    return measure(tiny_subject(of_type(name), device), with_variants=True)


if __name__ == "__main__":
    main(check_type)
