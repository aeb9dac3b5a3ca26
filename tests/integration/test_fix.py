"""After `scan --fix`, a pinned program gives the logits that the original gives on its pin."""

import json
from pathlib import Path

import pytest

PINNED = Path(__file__).parents[1] / "pinned"


@pytest.mark.parametrize(
    ("pin", "later"),
    [
        ("4.37.2", ["5.27.1"]),
        ("4.44.2", ["5.27.1"]),
        pytest.param("4.37.2", ["4.38.2", "4.43.4", "4.50.3", "4.54.1", "4.57.6", "5.4.0"], marks=pytest.mark.slow),
        pytest.param("4.44.2", ["4.46.3", "4.50.3", "4.54.1", "4.57.6", "5.4.0"], marks=pytest.mark.slow),
    ],
)
def test_the_logits_stay_those_of_the_pin(sandbox, pin, later):
    def logits(release):
        done = sandbox("exec", release, "--", "python", "program/it.py")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    sandbox.write("program/it.py", (PINNED / f"for_4_{pin.split('.')[1]}.py").read_text())
    sandbox.write("program/tiny.py", (PINNED / "tiny.py").read_text())
    right = logits(pin)
    done = sandbox("scan", "program", "--fix", "--keep", pin)
    assert done.returncode == 0, done.stdout
    for release in (pin, *later):
        assert logits(release) == {case: pytest.approx(own, abs=1e-4) for case, own in right.items()}, release
