"""A program that was written against commit 794d400 keeps working. That commit made the files in released/."""

import subprocess
import sys

import interface
import pytest
import typer.main

from kvcompat.cli.commands import app


def test_the_tools_modules_keep_their_names_and_parameters():
    # In a process of its own, so that an old path is the first to import each module.
    assert subprocess.check_output([sys.executable, interface.__file__, "names-tool.txt"], text=True) == "[]\n"


def test_the_commands_keep_their_flags():
    commands = typer.main.get_command(app).commands
    for line in (interface.RELEASED / "flags.txt").read_text().splitlines():
        name, *flags = line.split()
        assert set(flags) <= {flag for parameter in commands[name].params for flag in parameter.opts}


@pytest.mark.parametrize(
    ("new", "is_kept"),
    [
        (lambda a, b=1, *, c: 0, True),
        (lambda a, b=1, c=2, d=3: 0, True),
        (lambda b=1, a=2, *, c: 0, False),
        (lambda a, b, *, c: 0, False),
        (lambda a, b=1, *, c, d: 0, False),
        (lambda a, b=1: 0, False),
        (lambda a, *, b=1, c: 0, False),
    ],
)
def test_a_changed_signature_is_noticed(new, is_kept):
    assert interface.accepts_every_old_call(["a", "b=", "*c"], interface.parameters(new)) is is_kept


def test_an_old_path_is_an_attribute_of_its_package():
    program = (
        "import kvcompat.cli as cli, kvcompat.matrix as m; print(m.config.FORMAT, cli.terminal.WIDTH, cli.commands.OUT)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 100 kvcompat-results\n"
