"""What `scan` reads, and how it prints."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BROKEN = "from transformers import DynamicCache  # é\n\nDynamicCache().key_cache\n"


def write(name, data=BROKEN):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)


def places(output):
    return [(found["path"], found["line"]) for found in json.loads(output.out)["findings"]]


@pytest.mark.parametrize(
    "data",
    [
        BROKEN.encode("utf-8-sig"),
        BROKEN.encode("utf-16"),
        BROKEN.encode("cp1252"),
        BROKEN.replace("\n", "\r\n").encode(),
        BROKEN.replace("\n", "\r").encode(),
        BROKEN.replace("\n\n", "\n\f\n").encode(),
        ("# coding: latin-1\n" + BROKEN.replace("# é\n", "; é = 1")).encode("latin-1"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(project, data):
    write("it.py", data)
    assert places(project("scan", "it.py", "--json")) == [("it.py", 3)]


def test_bad_files_are_reported_and_the_rest_are_scanned(project):
    write("a.py", "def (:\n")
    write("b.ipynb", "{}")
    write("c.py", b"\0")
    write("d.py", "x = " + "f(" * 500 + ")" * 500)
    write("e.py", "#" * 5_000_001)
    assert project("scan", ".").status == 2, "a file that was not read is no clean result"
    write("z.py")
    output = project("scan", ".", "--json")
    assert (output.status, places(output)) == (1, [("z.py", 3)])
    assert [entry["path"] for entry in json.loads(output.out)["unread"]] == ["a.py", "b.ipynb", "c.py", "d.py", "e.py"]


def test_environments_and_ignored_files_are_skipped_unless_named(project):
    for name in ("env/lib/it.py", ".hidden/it.py", "out/it.py", "src/made.py", "src/keep/made.py", "src/it.py"):
        write(name)
    write("env/pyvenv.cfg", "")
    write(".git/HEAD", "")
    write(".gitignore", "/out/\r\nmade.py\r\n")
    write("src/keep/.gitignore", "!made.py")
    assert places(project("scan", ".", "--json")) == [("src/it.py", 3), ("src/keep/made.py", 3)]
    assert places(project("scan", "src", "--json")) == [("src/it.py", 3), ("src/keep/made.py", 3)]
    assert places(project("scan", "out", "src/made.py", "--json")) == [("out/it.py", 3), ("src/made.py", 3)]


def test_a_notebook(project):
    cells = [
        ("markdown", "cache.key_cache"),
        ("code", ["%pip install \\\n", " it\n", "from transformers import DynamicCache\n", "c = DynamicCache()"]),
        ("code", "%%bash\nls -l |"),
        ("code", "if"),
        ("code", "%%time\nfiles = !ls\n%time c[0]"),
    ]
    write("it.ipynb", json.dumps({"cells": [{"cell_type": kind, "source": text} for kind, text in cells]}))
    result = json.loads(project("scan", "it.ipynb", "--json").out)
    assert [(found["cell"], found["line"], found["change"]) for found in result["findings"]] == [
        (5, 3, "cache-subscript")
    ]
    assert [entry["reason"].partition(":")[0] for entry in result["unread"]] == ["cell 4, line 1"]


def test_text_gives_the_place_the_releases_and_the_fix(project):
    write("it.py")
    first, second, third = project("scan", "it.py").out.splitlines()[:3]
    assert first.startswith("it.py:3: crash: DynamicCache.key_cache: ")
    assert second == "  Works on 4.37 to 4.55; crashes on 4.56 and later."
    assert "kvcompat.view(cache)" in third


def test_a_clean_scan_claims_nothing(project):
    write("it.py", "x = 1")
    output = project("scan", "it.py")
    assert (output.status, output.out.strip().partition(". ")[0]) == (0, "Files: 1; findings: 0")
    assert "cannot show that code is compatible" in output.out


def test_a_files_name_stays_text_in_annotations_and_sarif(project):
    name = "a,b\n::error::50% #1.py"
    write(name)
    (line,) = project("scan", ".", "--format", "github").out.splitlines()
    assert line.startswith("::error file=a%2Cb%0A%3A\\%3Aerror%3A%3A50%25 #1.py,line=3,title=DynamicCache.key_cache::")
    assert len(project("scan", ".").out.splitlines()) == 6
    (run,) = json.loads(project("scan", ".", "--format", "sarif").out)["runs"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [run["results"][0]["ruleId"]] == ["key-cache"]
    assert run["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%2Cb%0A%3A%3Aerror%3A%3A50%25%20%231.py"},
        "region": {"startLine": 3},
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere.py", "no such file"),
        ("empty", "no Python file"),
        ("it.py --to 4.1", "covers 4.37.0 to"),
        ("it.py --to main", "kvcompat range main"),
        ("it.py --to latest", "is not a version"),
    ],
)
def test_bad_usage(project, arguments, message):
    write("it.py")
    Path("empty").mkdir()
    output = project("scan", *arguments.split())
    assert (output.status, message in output.err) == (2, True)


def test_nothing_is_imported_or_run(project):
    write("torch.py", "raise SystemExit(9)")
    write("it.py", f"open('ran', 'w')\n{BROKEN}")
    done = subprocess.run([sys.executable, "-m", "kvcompat", "scan", "it.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout[:8], Path("ran").exists()) == (1, "it.py:4:", False)


def test_a_link_to_code_is_followed_once_and_another_is_named(project):
    write("../outside/it.py")
    write("../data/weights.bin", "")
    for name, target in {"a": "../outside", "b": "../outside", "data": "../data", "loop": "."}.items():
        Path(name).symlink_to(target)
    output = project("scan", ".", "--json")
    assert places(output) == [("a/it.py", 3)]
    assert [unresolved_use["path"] for unresolved_use in json.loads(output.out)["unresolved"]] == ["data", "loop"]


def test_github_gets_paths_from_the_top_of_the_repository(project, monkeypatch):
    Path(".git").mkdir()
    write("other/it.py")
    Path("here").mkdir()
    monkeypatch.chdir("here")
    line = project("scan", "../other", "--format", "github").out
    assert line.startswith("::error file=other/it.py,line=3,title=DynamicCache.key_cache::other/it.py:3: ")
    (run,) = json.loads(project("scan", "../other", "--format", "sarif").out)["runs"]
    assert run["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"] == {"uri": "other/it.py"}
    assert {"fullDescription", "help"} <= run["tool"]["driver"]["rules"][0].keys()


@pytest.mark.parametrize(
    ("language", "cell", "findings"),
    [
        ("python", "pip install x\ncd ..", 1),
        ("python", "  x = 1\n  y = 2", 1),
        ("python", "%%writefile a.yml\n- a: [", 1),
        ("R", "x <- c(1, 2) %>% sum", 0),
    ],
)
def test_what_jupyter_runs_is_read(project, language, cell, findings):
    cells = [{"cell_type": "code", "source": text} for text in (cell, BROKEN)]
    write("it.ipynb", json.dumps({"cells": cells, "metadata": {"kernelspec": {"language": language}}}))
    result = json.loads(project("scan", "it.ipynb", "--json").out)
    assert (result["unread"], len(result["findings"])) == ([], findings)


def test_a_release_after_the_history_is_scanned_as_its_last_and_that_is_said(project):
    write("it.py")
    output = project("scan", "it.py", "--to", "9.1", "--json")
    assert places(output) == [("it.py", 3)]
    assert (
        f"9.1 is newer than the API history, so it is scanned as {json.loads(output.out)['known_up_to']}" in output.err
    )
