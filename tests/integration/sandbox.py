"""A project folder with its own copy of kvcompat, whose suite and shims a test may replace."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

from kvcompat.matrix.record.config import PACKAGE_FOLDER

CHECKOUT = PACKAGE_FOLDER.parent

MATRIX = """\
format = 1
[releases]
versions = ["4.54.0", "4.54.1", "4.56.2", "5.0.0"]
[extras]
transformers = ["one"]
"""


class Sandbox:
    def __init__(self, folder, cache):
        self.folder, self.cache = folder / "a project", cache
        self.package = folder / "code" / "kvcompat"
        shutil.copytree(PACKAGE_FOLDER, self.package)  # With its bytecode, which saves a second at each start.
        shutil.copytree(CHECKOUT / "examples", self.package / "examples")
        shutil.copy(CHECKOUT / "matrix.toml", self.package.parent)
        self.matrix = self.write("matrix.toml", MATRIX)
        self.env = {**os.environ, "KVCOMPAT_CACHE_DIR": str(cache), "KVCOMPAT_JOBS": "1"}
        self.env["PYTHONPATH"] = str(self.package.parent)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def add_packages(self, releases, *requirements):
        table = f'[[packages]]\nreleases = "{releases}"\ninstall = {json.dumps(requirements)}\n'
        self.matrix.write_text(self.matrix.read_text() + table)

    def set_suite(self, bugs="", **bodies):
        """Replace the suite with one test for each keyword, which is also the test's feature."""
        suite = self.package / "suite"
        for path in [*suite.glob("test_*.py"), *suite.glob("*bugs.toml")]:
            path.unlink()
        source = "import ctypes, os, subprocess, time, pathlib, pytest\n"
        for name, body in bodies.items():
            source += f"@pytest.mark.feature({name!r})\ndef test_{name}():\n{textwrap.indent(body, '    ')}\n"
        # The path makes this suite unlike any other test's, so no result is shared by accident.
        (suite / "test_it.py").write_text(f"{source}FOLDER = {str(self.folder)!r}\n")
        (suite / "features.toml").write_text("".join(f'{name} = ""\n' for name in bodies))
        (suite / "upstream_bugs.toml").write_text(bugs)

    def start(self, *arguments, **env):
        # Like the installed command, this keeps the working folder off sys.path.
        launcher = self.package.parent / "launch.py"
        launcher.write_text("from kvcompat.cli import main\nraise SystemExit(main())\n")
        return subprocess.Popen(
            [sys.executable, launcher, *arguments],
            cwd=self.folder,
            env={**self.env, **env},
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def __call__(self, *arguments, **env):
        return finish(self.start(*arguments, **env))

    def run(self, *arguments, **env):
        """Run one release and return its result, with the exit status checked against it."""
        done = self("run", "--json", *arguments, **env)
        (result,) = json.loads(done.stdout)["results"]
        assert done.returncode == result["status"]
        return result

    def python(self, release, program, *options, **env):
        done = self("exec", release, *options, "--", "python", "-c", textwrap.dedent(program), **env)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=900)
    finally:
        process.kill()
    assert "kvcompat/cli/" not in stderr, f"a traceback:\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def wait_for(condition, what):
    deadline = time.monotonic() + 600
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return found


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True).strip()


def commit_all(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "commit")
    return git(folder, "rev-parse", "HEAD")


def make_wheel(folder, name, version, files, headers=""):
    """Build a small package, for tests of the installer that need a particular shape of one."""
    info = f"{name}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{path},sha256={_hash(text)},{len(text)}\n" for path, text in files.items())
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in {**files, f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}.items():
            wheel.writestr(member, text)
    return path


def _hash(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
