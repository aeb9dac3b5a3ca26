"""Checks the models of the runner's orders, and measures which settings of each config.json this release uses."""

from pathlib import Path
from typing import Any

from ..__main__ import check_type, main


def _check(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from ..catalog import of_folder
    from ..subject import tiny_subject
    from ..verdicts import check_model
    from .settings import measure_settings

    if not (folder := orders["models"][name]):
        return check_type(name, orders, device)
    architecture = of_folder(Path(folder), trust_remote_code=orders["trust"])
    results = {} if orders["settings_only"] else check_model(tiny_subject(architecture, device))
    return {"results": results, "settings": measure_settings(tiny_subject(architecture, "cpu"))}


if __name__ == "__main__":
    main(_check)
