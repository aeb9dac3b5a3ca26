"""Starts the recorder of `kvcompat diff`, which a project must be able to use without declaring kvcompat."""

import importlib.util
import os
import sys
from pathlib import Path


def start_recorder() -> None:
    if not (orders := os.environ.get("KVCOMPAT_DIFF")):
        return
    code, name = Path(__file__).parents[2], "kvcompat"
    if str(code) not in sys.path:
        name = "kvcompat_bundled"
        spec = importlib.util.spec_from_file_location(name, code / "kvcompat" / "__init__.py")
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{name}.differential.start").start(orders)
