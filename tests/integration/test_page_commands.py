"""The commands that the HTML page offers run, and give the result that it shows."""

import json
import re
import shlex

import pytest

from kvcompat.matrix.record.config import bundled_path


@pytest.mark.slow
def test_the_commands_for_a_feature_and_for_a_model(sandbox):
    for name in ("matrix.toml", "models.json"):
        sandbox.write(name, bundled_path().with_name(name).read_text())
    page = sandbox("report", "--format", "html").stdout
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    index = data["releases"].index("5.4.0")

    def run(command, name):
        words = shlex.split(command.format(release="5.4.0", name=name))
        done = sandbox(words[1], "--json", *words[2:])
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def shown(runs):
        return next(value for first, last, value in runs if first <= index <= last)

    platform, model = data["platforms"][0], data["models"]["qwen3_next"]
    measured = run(platform["command"], "reset")["results"][0]["features"]["reset"]
    assert measured == data["states"][shown(platform["states"]["reset"])]["value"]
    cells = [cell["stock"] for cell in run(model["command"], "")["cells"]]
    row = [data["results"][number][0] for number in data["rows"][shown(model["rows"])]]
    assert cells[: len(row) - 1] == row[:-1]  # The last check needs other releases.
