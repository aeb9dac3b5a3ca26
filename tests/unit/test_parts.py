"""Which edits make which results stale. integration/test_stale_results.py runs each part with only its own files."""

import ast
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from kvcompat.matrix.record.config import bundled_matrix
from kvcompat.matrix.record.expectations import read_expectations
from kvcompat.matrix.record.source_bundle import SourceBundle
from kvcompat.matrix.runs.journal import Journal
from kvcompat.matrix.runs.verdicts import judge
from kvcompat.matrix.system.tables import parse_toml

BUNDLE, MATRIX = SourceBundle.take(), bundled_matrix()
FILES, EXPECTATIONS = BUNDLE.files, read_expectations(BUNDLE.files)
EVERY_PART = {part.name for part in EXPECTATIONS.parts}


def staled(changes):
    before, after = (set(SourceBundle(files).results_key(MATRIX).split()) for files in (FILES, FILES | changes))
    return {key.partition(":")[0] for key in before - after}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("shims/_view/view.py", EVERY_PART),
        ("shims/_a_new_module.py", EVERY_PART),
        ("suite/test_something_new.py", EVERY_PART),
        ("suite/conftest.py", EVERY_PART),
        ("shims/legacy/_caches/methods.py", {"legacy", "files"}),
        ("shims/_attention/hooks.py", {"hooks", "legacy"}),
        ("shims/fa2/contract.py", {"flash", "hooks", "legacy", "models"}),
        ("shims/_models/passes.py", {"models", "hooks", "legacy"}),
        ("examples/snapkv.py", {"hooks"}),
        ("suite/test_write.py", {"view"}),
    ],
)
def test_code_makes_stale_the_parts_that_reach_it_and_prose_none(name, parts):
    assert staled({name: FILES.get(name, "") + "\nx = 1\n"}) == parts
    assert name not in FILES or staled({name: FILES[name] + '\n# Why.\n"""More words."""\n'}) == set()


@pytest.mark.parametrize(
    ("name", "old", "new", "parts"),
    [
        ("flash_bugs", '"4.37..4.48"', '"4.37..4.49"', {"flash"}),
        ("upstream_bugs", "the cache stayed empty", "it stayed empty", {"decoding"}),
        ("upstream_bugs", '"*[llama-*"', '"*[llama-sdpa*"', {"decoding"}),
        ("upstream_bugs", "Llama updates a copy", "Llama changes a copy", set()),
        ("features", "Rolling back", "Going back", set()),
        ("features", 'hqq caches.", absent = "all"', 'hqq caches.", absent = "any"', {"hooks"}),
        ("parts", "Dynamic caches", "Growing caches", set()),
        ("parts", '"examples/*",', "", EVERY_PART - {"hooks"}),
    ],
)
def test_the_tables_count_apart_from_their_prose(name, old, new, parts):
    text = FILES[f"suite/{name}.toml"]
    assert old in text
    assert staled({f"suite/{name}.toml": text.replace(old, new, 1)}) == parts


def test_the_table_of_parts_names_each_feature_once_and_only_files_that_exist():
    table = parse_toml(FILES["suite/parts.toml"], Path("parts.toml")).values()
    assert sorted(feature for part in table for feature in part["features"]) == sorted(EXPECTATIONS.features)
    patterns = [pattern for part in table for pattern in part["files"]]
    assert [pattern for pattern in patterns if not any(fnmatchcase(name, pattern) for name in FILES)] == []
    tests = [name for name in FILES if name.startswith("suite/test_")]
    assert [name for name in tests if not any(fnmatchcase(name, pattern) for pattern in patterns)] == []


def test_a_test_in_a_file_that_its_part_does_not_list_fails():
    planned = {"test_write.py::test_it": "write", "test_legacy_models.py::test_it": "write"}
    journal = Journal(Path(), planned=planned, outcomes={test: {"outcome": "passed", "detail": ""} for test in planned})
    verdicts = judge(journal, EXPECTATIONS, MATRIX.catalog.versions[0], filtered=True)
    assert [verdict.state for verdict in verdicts] == ["pass", "fail"]


def file_of(parts):
    candidates = ["/".join(parts) + ".py", "/".join([*parts, "__init__.py"])]
    return next((name for name in candidates if name in FILES), None)


def lazy_exports(name):
    """A package names for type checkers what it loads on first use."""
    blocks = [node for node in ast.parse(FILES[name]).body if isinstance(node, ast.If)] * name.endswith("__init__.py")
    return [found for block in blocks if ast.unparse(block.test) == "TYPE_CHECKING" for found in block.body]


def imported(name, node, only=None):
    """List the files that an import statement in the file `name` runs."""
    if isinstance(node, ast.Import):
        assert not any(alias.name.startswith("kvcompat") for alias in node.names), f"{name}: import names from it"
        return
    path = (node.module or "").split(".") if node.module else []
    if node.level:
        path = [*name.split("/")[: -node.level], *path]
    elif path.pop(0) != "kvcompat":
        return
    yield from filter(None, (file_of(path[:length]) for length in range(len(path) + 1)))
    for alias in node.names:
        if only in (None, alias.name) and (home := file_of(path)):
            yield from filter(None, [file_of([*path, alias.name])])
            for export in lazy_exports(home):
                if (home, export.lineno) != (name, node.lineno) and alias.name in [a.name for a in export.names]:
                    yield from imported(home, export, only=alias.name)


def reached_from(name):
    tree = ast.parse(FILES[name])
    lazy = {node.lineno for node in lazy_exports(name)}
    # A fixture imports only for the tests that ask for it.
    for node in tree.body if name == "suite/conftest.py" else ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom) and node.lineno not in lazy:
            yield from imported(name, node)


def test_no_file_imports_beyond_the_parts_that_it_belongs_to():
    reached = {name: set(reached_from(name)) for name in FILES if name.endswith(".py")}
    assert "shims/_attention/hooks.py" in reached["suite/test_compress.py"]
    assert "testing/cache_check.py" in reached["suite/test_check_cache.py"]
    beyond = [
        (part.name, name, other)
        for part in EXPECTATIONS.parts
        for name in part.files
        for other in reached.get(name, set()) - part.files
    ]
    assert beyond == []
