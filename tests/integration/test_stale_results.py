"""An edit reruns the parts that it can affect, and each part can do without the files outside its key."""

import json
import shutil

import pytest
from sandbox import CHECKOUT

from kvcompat.matrix.record.config import bundled_matrix, load_matrix
from kvcompat.matrix.record.expectations import read_expectations
from kvcompat.matrix.record.results import RECORDED
from kvcompat.matrix.record.source_bundle import SourceBundle

PARTS = """\
[first]
title = "First"
features = ["one"]
files = ["suite/test_one.py", "shims/legacy/*"]

[second]
title = "Second"
features = ["two"]
files = ["suite/test_two.py"]
"""


def append(sandbox, name, text):
    with (sandbox.package / name).open("a") as file:
        file.write(text)


@pytest.fixture
def ran(sandbox):
    """Two parts of one test each. The function gives the tests that ran since it was last called."""
    sandbox.set_suite(one="pass", two="pass")
    suite, trace = sandbox.package / "suite", sandbox.write("trace", "")
    (suite / "test_it.py").unlink()
    (suite / "parts.toml").write_text(PARTS)
    for name in ("one", "two"):
        body = f"with open({str(trace)!r}, 'a') as trace: trace.write('{name} ')"
        (suite / f"test_{name}.py").write_text(
            f"import pytest\n@pytest.mark.feature('{name}')\ndef test_it():\n    {body}\n"
        )

    def since():
        found = trace.read_text().split()
        trace.write_text("")
        return found

    return since


def test_stored_outcomes_are_reused_part_by_part(sandbox, ran):
    assert (sandbox.run("4.54")["features"], ran()) == ({"one": "pass", "two": "pass"}, ["one", "two"])
    append(sandbox, "shims/_find.py", "# A comment.\n")
    assert (sandbox.run("4.54")["reused"], ran()) == (True, [])
    append(sandbox, "shims/legacy/_state/mode.py", "CHANGED = True\n")
    assert (sandbox.run("4.54")["features"], ran()) == ({"one": "pass", "two": "pass"}, ["one"])
    # The second part does not list legacy mode, so it is not there.
    append(sandbox, "suite/test_two.py", "    import kvcompat.shims.legacy\n")
    assert (sandbox.run("4.54")["features"], ran()) == ({"one": "pass", "two": "fail"}, ["two"])


def test_stale_reruns_a_matrix_with_no_stored_outcomes(sandbox, ran):
    sandbox.matrix.write_text(sandbox.matrix.read_text().replace('"4.54.0", "4.54.1", "4.56.2", "5.0.0"', '"4.54.1"'))
    sandbox.write("pyproject.toml", '[project]\nname = "a"\n')
    assert [sandbox(*line.split()).returncode for line in ("run --write", "pin --write")] == [0, 0]
    append(sandbox, "shims/_find.py", "# A comment.\n")
    assert (sandbox("pin", "--check").returncode, ran()) == (0, ["one", "two"])
    assert (sandbox.run("--stale", "--fresh")["features"], ran()) == ({"one": "pass", "two": "pass"}, [])

    append(sandbox, "suite/test_two.py", "    pytest.skip('absent: it has gone')\n")
    checked = sandbox("pin", "--check")
    assert (checked.returncode, "the results for second" in checked.stderr) == (1, True)
    assert (sandbox(*checked.stderr.partition("Run: kvcompat")[2].split(), "--fresh").returncode, ran()) == (0, ["two"])
    (block,) = load_matrix(sandbox.matrix).measured
    assert list(block.results.values()) == [{"one": "pass", "two": "absent"}]
    assert sandbox("pin", "--check").returncode == 0


@pytest.mark.slow
def test_each_real_part_gives_its_recorded_results_with_only_its_own_files(sandbox):
    release, matrix = "5.27.1", bundled_matrix()
    sandbox.add_packages(release, "hqq==0.2.8.post1")
    shutil.copy(CHECKOUT / "matrix.toml", sandbox.package)
    platform = sandbox.run(release, "--", "test_find_cache.py")["base"]
    sandbox.matrix.write_text(sandbox.matrix.read_text().replace('"5.0.0"', f'"{release}"'))
    written, parts = sandbox.matrix.read_text(), read_expectations(SourceBundle.take().files).parts
    code = SourceBundle.take().results_key(load_matrix(sandbox.matrix))
    on_every_release = max(matrix.measured, key=lambda measured: len(measured.results))
    recorded = on_every_release.results[matrix.catalog.select([release])[0]]
    # quanto is left out, since it takes a minute to compile.
    expected = {**recorded, "quantized-quanto": "not run"}
    for part in parts:
        header = {**platform, "code": code.replace(f"{part.name}:", f"{part.name}:0"), "releases": [release]}
        lines = ["[[measured]]", *(f"{key} = {json.dumps(value)}" for key, value in header.items())]
        lines += ["[measured.features]", *(f'{name} = {{ pass = ["{release}"] }}' for name in recorded)]
        sandbox.matrix.write_text(written + "\n".join(lines))
        result = sandbox.run(release, "--stale", "--fresh")
        tested = {verdict["feature"] for verdict in result["verdicts"] if verdict["test"] != RECORDED}
        assert {name: result["features"][name] for name in tested} == {name: expected[name] for name in part.features}
        assert result["status"] == 0


def test_a_test_in_another_parts_file_is_never_dropped(sandbox, ran):
    assert sandbox.run("4.54")["status"] == 0
    append(sandbox, "suite/test_two.py", "@pytest.mark.feature('one')\ndef test_stray(): pass\n")
    for _ in range(2):
        result = sandbox.run("4.54")
        failed = [verdict["test"] for verdict in result["verdicts"] if verdict["state"] == "fail"]
        assert (result["status"], failed) == (1, ["test_two.py::test_stray"])
