"""Checks a released list of names and parameters. It also runs inside a release, where torch is."""

import functools
import importlib
import inspect
import sys
from pathlib import Path

RELEASED = Path(__file__).with_name("released")


def parameters(value):
    """Write each as `name`, `name=` if it is optional, and `*name` if only a keyword gives it."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    stars = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_POSITIONAL: "*[]"}
    stars[inspect.Parameter.VAR_KEYWORD] = "*{}"
    return [stars.get(p.kind, "") + p.name + "=" * (p.default is not p.empty or p.kind in (2, 4)) for p in found]


def accepts_every_old_call(old, new):
    def names(listed):
        return [entry.rstrip("=") for entry in listed if not entry.startswith("*")]

    now = {entry.strip("*="): entry.endswith("=") for entry in new}
    before = {entry.strip("*="): entry.endswith("=") for entry in old}
    keeps_places = names(new)[: len(names(old))] == names(old)
    needs_no_more = all(is_optional or before.get(name) is False for name, is_optional in now.items())
    return keeps_places and before.keys() <= now.keys() and needs_no_more


def broken(listing):
    """List the lines, `MODULE:NAME [PARAMETERS...]`, that no longer hold."""
    lost = []
    for line in (RELEASED / listing).read_text().splitlines():
        path, *old = line.split()
        module, _, name = path.partition(":")
        try:
            value = functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
        except (ImportError, AttributeError):
            lost.append(line)
            continue
        if old and not accepts_every_old_call(old, parameters(value)):
            lost.append(line)
    return lost


if __name__ == "__main__":
    print(broken(sys.argv[1]))
