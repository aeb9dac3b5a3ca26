"""The commands keep the flags that commit dbe5d97 had."""

from pathlib import Path

from kvcompat.cli.commands.root import COMMANDS, load_command


def test_the_commands_keep_their_flags():
    commands = {name: load_command(name) for name in COMMANDS}
    for line in (Path(__file__).with_name("released") / "flags.txt").read_text().splitlines():
        name, *flags = line.split()
        assert set(flags) <= {flag for parameter in commands[name].params for flag in parameter.opts}
