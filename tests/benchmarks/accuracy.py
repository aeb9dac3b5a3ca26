"""Runs `kvcompat range` on each program of compat/suite/legacy_cases, and `kvcompat explain` on its tracebacks."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from packaging.version import Version

from kvcompat.migrate.history.api import load_history

sys.path.insert(0, str(Path(__file__).parents[1]))
from cases import CASES, passes_on

TIMELINE = load_history().timeline


def kvcompat(folder, *arguments):
    done = subprocess.run([sys.executable, "-m", "kvcompat", *arguments], cwd=folder, capture_output=True, text=True)
    return done.stdout or sys.exit(done.stderr)


def raising_segments(segments):
    """Those after the first pass. A program whose own assertion fails was given wrong values and no exception."""
    first = min(Version(segment["releases"][0]) for segment in segments if segment["state"] == "pass")
    later = (segment for segment in segments if segment["state"] != "pass" and Version(segment["releases"][0]) > first)
    return [segment for segment in later if not segment["message"].startswith(("AssertionError", "assert "))]


def main(cases):
    right, explained = [], []
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            program = f"from kvcompat.suite.legacy_cases.{case} import main; main()"
            found = json.loads(kvcompat(folder, "range", "--no-project", "--json", "--", "python", "-c", program))
            expected = set(TIMELINE.members(passes_on(case))) & set(TIMELINE.catalog.last_patches)
            right.append(set(map(Version, found["passes"])) == expected)
            print(f"{case}: {'right' if right[-1] else 'WRONG'}", flush=True)
            named = []
            for segment in raising_segments(found["segments"]):
                changes = json.loads(kvcompat(folder, "explain", "--json", segment["log"]))["changes"]
                named.append(len(changes) == 1 and changes[0]["change"] in CASES[case][1].split())
                if not named[-1]:
                    print(f"  not explained on {segment['releases'][0]}: {segment['message'][:100]}", flush=True)
            explained += [all(named)] if named else []
    print(f"range: right for {sum(right)} of {len(right)}")
    print(f"explain: right on every traceback for {sum(explained)} of the {len(explained)} cases that raise")
    return not all(right)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or CASES))
