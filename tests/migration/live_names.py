"""Runs inside a release: imports each surveyed module, and lists where the history says something else."""

import importlib
import inspect
import json
import sys
import warnings
from pathlib import Path

import transformers


def find(module, name):
    try:
        found = importlib.import_module(f"transformers.{module}".rstrip("."))
    except ModuleNotFoundError as error:
        if not error.name.startswith("transformers"):
            raise
        return False, None
    for part in name.split(".") if name else ():
        if not hasattr(found, part):
            return False, None
        found = getattr(found, part)
    return True, found


def main(expected, results):
    warnings.simplefilter("ignore")
    wrong, claims = [], json.loads(Path(expected).read_text())[transformers.__version__]
    for module, name, exists, parameters in claims:
        is_there, found = find(module, name)
        if is_there != exists:
            wrong.append(f"{module}:{name} is {'there' if is_there else 'missing'}")
        elif parameters is not None:
            # A function that kernels may replace is wrapped in a Module.
            live = inspect.signature(getattr(found, "forward", found)).parameters.values()
            names = [p.name for p in live if p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in ("self", "cls")]
            if names != parameters:
                wrong.append(f"{module}:{name} takes {names}")
    Path(results, f"{transformers.__version__}.json").write_text(json.dumps({"checked": len(claims), "wrong": wrong}))


if __name__ == "__main__":
    main(*sys.argv[1:])
