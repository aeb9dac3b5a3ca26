"""Puts matrix.toml into the wheel, so that the command works outside a checkout."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithMatrix(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_file("matrix.toml", str(Path(self.build_lib, "kvcompat", "matrix.toml")))


setup(cmdclass={"build_py": BuildWithMatrix})
