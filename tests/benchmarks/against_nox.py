"""Times kvcompat and a plain noxfile with the uv backend, one after the other, on the same 20 tests.

Both get the same torch, and a uv cache that already holds every download.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kvcompat.matrix.record.config import bundled_matrix
from kvcompat.matrix.system.pip_settings import pip_setting

NOXFILE = """\
import nox

@nox.session(venv_backend="uv")
@nox.parametrize("release", {releases!r})
def tests(session, release):
    session.install(*{torch!r}, f"transformers=={{release}}", "pytest")
    session.run("pytest", "-q")
"""


def timed(label, command, folder, env):
    start = time.perf_counter()
    with (folder / "output.log").open("wb") as log:
        done = subprocess.run(command, cwd=folder, env=env, stdout=log, stderr=log)
    if done.returncode:
        sys.exit(f"{label} failed:\n{(folder / 'output.log').read_text()[-3000:]}")
    seconds = time.perf_counter() - start
    print(f"{label}: {seconds:.0f} s", flush=True)
    return seconds


def main(versions):
    releases = [str(release) for release in bundled_matrix().catalog.select(versions)]
    kvcompat, nox = [sys.executable, "-m", "kvcompat"], [sys.executable, "-m", "nox"]
    with tempfile.TemporaryDirectory() as scratch:
        ours, peer = Path(scratch, "ours"), Path(scratch, "peer")
        env = {**os.environ, "KVCOMPAT_CACHE_DIR": str(Path(scratch, "cache"))}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # It would make every import of the peer's slow.
        for folder in (ours, peer):
            folder.mkdir()
            shutil.copy(Path(__file__).with_name("small_tests.py"), folder / "test_small.py")
        subprocess.run([*kvcompat, "init", *versions], cwd=ours, env=env, check=True, stdout=subprocess.DEVNULL)

        new = timed("kvcompat, new environments", [*kvcompat, "run"], ours, env)
        reused = timed("kvcompat, environments re-used", [*kvcompat, "run", "--fresh", "--write"], ours, env)
        report = json.loads(subprocess.check_output([*kvcompat, "report", "--json"], cwd=ours, env=env))
        assert list(report["measured"][0]["releases"]) == releases

        torch = [f"--find-links={place}" for place in pip_setting("find-links").split()]
        torch = [*(torch or ["--torch-backend=cpu"]), f"torch=={report['measured'][0]['base']['torch']}"]
        (peer / "noxfile.py").write_text(NOXFILE.format(releases=releases, torch=torch))
        peer_new = timed("nox + uv, new environments", nox, peer, env)
        peer_reused = timed("nox + uv, environments re-used", [*nox, "-R"], peer, env)
    print(f"{len(releases)} releases: {peer_new / new:.1f} times faster new, {peer_reused / reused:.1f} re-used")


if __name__ == "__main__":
    main(sys.argv[1:])
