"""Finds the errors that legacy mode has been seen to mend. As a script it writes them to explain/covered.json."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from advice_forms import EXAMPLES
from inside import run_inside

from kvcompat.migrate.explain.covered import PATH, form_of
from kvcompat.migrate.explain.explanation import explain_text
from kvcompat.migrate.history.api import load_history


def last_working(change):
    return next(map(str, reversed(load_history().timeline.members(change.works))), None)


ORDERS = {
    name: {"before": example.before, "after": example.after, "written_for": last_working(example.change)}
    for name, example in EXAMPLES.items()
}


def errors_in(replayed):
    """Yield each error's change and form, and whether legacy mode made the example right."""
    for found in replayed["changes"].values():
        for explained in explain_text(found["before"].get("traceback", ""))[0]:
            if explained.advice.legacy in ("covers", "untested"):
                yield explained.advice.change, form_of(str(explained.failure)), found["legacy"]["outcome"] == "right"


def main():
    with tempfile.TemporaryDirectory() as folder:
        results = run_inside(Path(folder), "replay.py", {"changes": ORDERS, "cases": []})
    seen = [(*error, str(release)) for release, replayed in results.items() for error in errors_in(replayed)]
    not_mended, covered = {(change, form) for change, form, is_fixed, _ in seen if not is_fixed}, {}
    for change, form, _, release in seen:
        if (change, form) not in not_mended:
            covered.setdefault(change, {})[form] = release
    PATH.write_text(json.dumps(covered, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
