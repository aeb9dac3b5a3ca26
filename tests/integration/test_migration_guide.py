"""docs/migrating.md, step by step. Each line after a command is part of what that command prints."""

import re
import shlex

import pytest
from sandbox import CHECKOUT, commit_all

GUIDE = (CHECKOUT / "docs" / "migrating.md").read_text()


@pytest.mark.slow
def test_each_step_prints_what_the_guide_says(sandbox):
    sandbox.matrix.unlink()
    for name, text in re.findall(r'(?s)```\w+ title="(.+?)"\n(.*?)```', GUIDE):
        sandbox.write(name, text)
    commit_all(sandbox.folder)
    statuses = []
    for command, printed in re.findall(r"(?s)```console\n\$ kvcompat (.+?)\n(.*?)```", GUIDE):
        done = sandbox(*shlex.split(command))
        statuses.append(done.returncode)
        assert all(line in done.stdout + done.stderr for line in printed.splitlines()), done.stdout + done.stderr
    assert statuses == [1, 0, 0, 0, 0]
    assert "<5.28" in (sandbox.folder / "pyproject.toml").read_text()
