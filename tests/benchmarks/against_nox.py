"""Times `kvcompat range`, plain nox with uv, and `tox -p` with tox-uv, one after the other, on the same tests.

All get the same torch, and a uv cache that already holds every download. With --other, a second set of tests runs
through `python -m pytest`.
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
    session.run(*{command!r})
"""


def tox_config(releases, torch, command):
    names = {f"r{release.replace('.', '_')}": release for release in releases}
    lines = [f"env_list = {json.dumps(list(names))}", "[env_run_base]", "skip_install = true"]
    # Like kvcompat, it runs releases side by side, so each gets one thread.
    lines += [f"commands = {json.dumps([command])}", 'pass_env = ["*"]', 'set_env = { OMP_NUM_THREADS = "1" }']
    for name, release in names.items():
        lines += [f"[env.{name}]", f"deps = {json.dumps([torch, f'transformers=={release}', 'pytest'])}"]
    return "\n".join(lines)


def timed(label, command, folder, env, releases):
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode or ("--json" in command and json.loads(done.stdout)["passes"] != releases):
        sys.exit(f"{label} failed:\n{(done.stdout + done.stderr)[-3000:]}")
    print(f"{label}: {seconds:.1f} s", flush=True)
    return seconds


def main(arguments):
    versions, is_other = [text for text in arguments if text != "--other"], "--other" in arguments
    command = ["python", "-m", "pytest", "-q"] if is_other else ["pytest", "-q"]
    tests = Path(__file__).with_name("other_tests.py" if is_other else "small_tests.py")
    releases = [str(release) for release in bundled_matrix().catalog.select(versions)]
    kvcompat, nox, tox = ([sys.executable, "-m", name] for name in ("kvcompat", "nox", "tox"))
    with tempfile.TemporaryDirectory() as scratch:
        env = {**os.environ, "KVCOMPAT_CACHE_DIR": str(Path(scratch, "cache"))}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # It would make every import of the peers slow.

        def new_and_reused(name, new, reused, files):
            folder = Path(scratch, name)
            folder.mkdir()
            shutil.copy(tests, folder / "test_small.py")
            for file, text in files.items():
                (folder / file).write_text(text)
            first = timed(f"{name}, new environments", new, folder, env, releases)
            second = timed(f"{name}, environments re-used", reused, folder, env, releases)
            shutil.rmtree(folder)
            return first, second

        measure = [*kvcompat, "range", *releases, "--json", *["--with=pytest"] * is_other, "--", *command]
        ours = new_and_reused("kvcompat", measure, measure, {})

        ask = [*kvcompat, "exec", releases[-1], "--", "python", "-c", "import torch; print(torch.__version__)"]
        torch = f"torch=={subprocess.check_output(ask, env=env, text=True, stderr=subprocess.DEVNULL).strip()}"
        places = pip_setting("find-links").split()
        env |= {"UV_FIND_LINKS": ",".join(places)} if places else {"UV_TORCH_BACKEND": "cpu"}
        side_by_side = [*tox, "-p", str(os.cpu_count())]
        noxfile = NOXFILE.format(releases=releases, torch=[torch], command=command)
        peers = {
            "nox + uv": (nox, [*nox, "-R"], {"noxfile.py": noxfile}),
            "tox -p + tox-uv": (side_by_side, side_by_side, {"tox.toml": tox_config(releases, torch, command)}),
        }
        for name, peer in peers.items():
            new, reused = (theirs / own for theirs, own in zip(new_and_reused(name, *peer), ours, strict=True))
            print(f"{len(releases)} releases: {new:.1f} times as fast as {name} new, {reused:.1f} re-used", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
