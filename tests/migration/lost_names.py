"""Runs inside a release: uses each name that it has lost, in legacy mode, and lists those that end in another error."""

import json
import sys
import warnings
from pathlib import Path

import transformers

import kvcompat


def outcome(module, name):
    owner, _, member = name.partition(".")
    program = f"from {module} import {owner} as found\n" + (f"found.{member}" if member else "")
    try:
        exec(program, {"__name__": "old"})
    except kvcompat.legacy.LegacyError:
        return None
    except Exception as error:
        return f"{module}.{name}: {error!r}"
    return None


def main(given, results):
    warnings.simplefilter("ignore")
    kvcompat.legacy.enable()
    names = json.loads(Path(given).read_text())[transformers.__version__]
    plain = [found for module, name in names if (found := outcome(f"transformers.{module}".rstrip("."), name))]
    Path(results, f"{transformers.__version__}.json").write_text(json.dumps({"plain": plain, "tried": len(names)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
