"""Puts the measured support and the examples into the wheel, so that the command works outside a checkout."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithMatrix(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            for name in ("matrix.toml", "models.json"):
                self.copy_file(name, str(Path(self.build_lib, "kvcompat", name)))
            examples = Path(self.build_lib, "kvcompat", "examples")
            examples.mkdir(exist_ok=True)
            for path in Path("examples").glob("*.py"):
                self.copy_file(str(path), str(examples))


setup(cmdclass={"build_py": BuildWithMatrix})
