"""Checks the models of the runner's orders, and measures which settings of each config.json this release uses."""

from pathlib import Path
from typing import Any

from ..__main__ import check_type, main


def _check(name: str, orders: dict[str, Any], device: str) -> dict[str, Any]:
    from ..catalog import of_folder
    from ..measuring import measure
    from ..subject import tiny_subject
    from .settings import measure_settings

    if not (folder := orders["models"][name]):
        return check_type(name, orders, device)
    architecture = of_folder(Path(folder), trust_remote_code=orders["trust"])
    found = {} if orders["settings_only"] else measure(tiny_subject(architecture, device), with_variants=False)
    return {**found, "settings": measure_settings(tiny_subject(architecture, "cpu"))}


if __name__ == "__main__":
    main(_check)
