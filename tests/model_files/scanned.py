"""Counts the corpus's files that fail on 5.27, and in which `scan` flags the cause of the first failure.

python scanned.py [FOLDER]     With a folder, the runs are kept there and used again.
It exits 1 below the figures in docs/scan.md.
"""

import ast
import collections
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from corpus import CORPUS, KVCOMPAT, make_folder, package_of
from packaging.version import Version

from kvcompat.migrate.explain.explanation import explain_text
from kvcompat.migrate.history.api import load_history
from kvcompat.migrate.scan.scanner import scan_paths

sys.path.insert(0, str(Path(__file__).parents[1]))
from documented import falls_short, files_flagged

TIMELINE, TARGET = load_history().timeline, Version("5.27.1")


def inside(release, action, folders):
    script = Path(__file__).with_name("first_failure.py")
    modules = {"HF_MODULES_CACHE": str(folders[0].parent / f"modules-{action}")}
    subprocess.run(
        [*KVCOMPAT, "exec", release, "--", "python", script, action, *folders], check=True, env=os.environ | modules
    )


def failures(top):
    by_release, folders = collections.defaultdict(dict), []
    for sets in CORPUS["sets"].values():
        for old, text in sets.items():
            by_release[old] |= {top / old / entry: entry for entry in text.split()}
    for old, entries in by_release.items():
        folders += entries
        if new := [folder for folder in entries if not Path(f"{folder}.kept").exists()]:
            package = package_of(old)
            for folder in new:
                make_folder(package, entries[folder], folder)
            inside(old, "record", new)
    if untried := [folder for folder in folders if not Path(f"{folder}.kept/failure.json").exists()]:
        inside(str(TARGET), "try", untried)
    return {folder: json.loads(Path(f"{folder}.kept/failure.json").read_text()) for folder in folders}


def statement_at(path, line):
    spans = [
        range(node.lineno, node.end_lineno + 1)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.stmt) and not hasattr(node, "body")
    ]
    return next((span for span in spans if line in span), [line])


def is_flagged(folder, failure):
    """An exception may come from far away, as where a class lists its tied weights. Then `explain` names the cause."""
    findings = scan_paths([folder], TIMELINE.only(TARGET)).findings
    if failure["kind"] == "silent":
        silent = {found.advice.change for found in findings if found.silent & TIMELINE.only(TARGET)} - {""}
        return failure["mended"] and any(f"the repair {change}" in failure["repairs"] for change in silent)
    if failure["place"]:
        name, line = failure["place"]
        lines = statement_at(folder / name, line)
        if any(
            found.path.name == name and at in lines for found in findings for at in (found.line, *found.other_lines)
        ):
            return True
    causes = {explained.advice.change for explained in explain_text(failure["traceback"])[0]} - {""}
    return any(found.advice.change in causes for found in findings)


def main(top):
    counts = collections.Counter()
    for folder, failure in failures(top.resolve()).items():
        if failure["kind"] != "right":
            counts[failure["kind"], flagged := is_flagged(folder, failure)] += 1
            if not flagged:
                print("missed:", folder.parent.name, folder.name, failure.get("traceback", "silent").splitlines()[-1])
    for kind in ("raises", "silent"):
        print(f"{kind}: {counts[kind, True]} of {counts[kind, True] + counts[kind, False]} flagged")
    in_all, silent = files_flagged()
    is_short = falls_short("files flagged", counts["raises", True] + counts["silent", True], in_all)
    return falls_short("silent files flagged", counts["silent", True], silent) or is_short


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(*sys.argv[1:2] or [scratch])))
