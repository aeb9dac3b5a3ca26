"""Reads the figures that the long checks must reach from the pages that state them, so that each has one home."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def _numbers(page, pattern):
    found = re.search(pattern, (DOCS / page).read_text())
    assert found, f"docs/{page} no longer has the figure {pattern}"
    return list(map(int, found.groups()))


def places_found():
    """How many labelled places `scan` finds, in each folder of tests/labelled."""
    patterns = r"Finds (\d+) of the \d+ places", r"\(\.\./tests/labelled/held-out\).*\| (\d+) of \d+ \|\n"
    developed_on, held_out = (_numbers("scan.md", pattern)[0] for pattern in patterns)
    return {"developed-on": developed_on, "held-out": held_out}


def files_flagged():
    """In how many modeling files `scan` flags the first failure, and in how many of those that fail silently."""
    return _numbers("scan.md", r"first failure in (\d+) of .* in (\d+) of the \d+ that fail silently")


def files_right(sets):
    """How many modeling files are right, by set and minor. The table has a row for each set, in order."""
    table = re.search(r"(?m)^\| Files \|.*\n(\|.*\n)+", (DOCS / "legacy.md").read_text())[0]
    minors, _, *rows = (line.replace("|", " ").split()[1:] for line in re.sub(r"(?m)^\|[^|]*", "x", table).splitlines())
    return {
        (name, minor): int(count)
        for name, row in zip(sets, rows, strict=True)
        for minor, count in zip(minors, row, strict=True)
    }


def falls_short(what, measured, documented):
    print(f"{what}: {measured}, and the docs say {documented}")
    return measured < documented
