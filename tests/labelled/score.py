"""Scores `scan` on libraries from PyPI. A model listed the places that break in each, without seeing scan's output.

python score.py [developed-on|held-out]     It exits 1 below the figures in docs/scan.md.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import tomlkit
from packaging.version import Version
from uv import find_uv_bin

from kvcompat.migrate.history.api import load_history
from kvcompat.migrate.scan.scanner import scan_paths

sys.path.insert(0, str(Path(__file__).parents[1]))
from documented import falls_short, places_found

TARGET = load_history().timeline.only(Version("5.27.1"))


def score(labels, folder):
    """Return how many of the labelled places are found."""
    install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", folder, labels["requirement"]], check=True)
    flagged = [
        {(found.path.relative_to(folder).as_posix(), line) for line in (found.line, *found.other_lines)}
        for found in scan_paths([folder], TARGET).findings
    ]
    sites = [(site["area"], {(site["file"], line) for line in site["lines"]}) for site in labels["sites"]]
    parts = []
    for area in ("model", "other"):
        hits = [any(lines & found for found in flagged) for kind, lines in sites if kind == area]
        parts.append(f"{sum(hits)} of {len(hits)} places in {area} code")
    unlisted = sorted(min(found) for found in flagged if not any(lines & found for _, lines in sites))
    print(f"{labels['requirement']}: {', '.join(parts)}; {len(unlisted)} of {len(flagged)} findings are elsewhere")
    for file, line in unlisted:
        print(f"  {file}:{line}")
    return sum(any(lines & found for found in flagged) for _, lines in sites)


def main(groups):
    is_short = False
    for group in groups:
        found = 0
        for path in sorted(Path(__file__).with_name(group).glob("*.toml")):
            with tempfile.TemporaryDirectory() as scratch:
                found += score(tomlkit.loads(path.read_text()).unwrap(), Path(scratch))
        is_short |= falls_short(f"places found, {group}", found, places_found()[group])
    return is_short


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or places_found()))
