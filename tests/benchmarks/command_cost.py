"""The CPU seconds of each command that runs no tests, and of `require`. Each is the least of three runs."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRACEBACK = """\
Traceback (most recent call last):
  File "demo.py", line 3, in <module>
    keys = cache.key_cache[0]
AttributeError: 'DynamicCache' object has no attribute 'key_cache'
"""
OLD_CODE = "from transformers import DynamicCache\n\nkeys = DynamicCache().key_cache\n"
REQUIRE = "import kvcompat; kvcompat.require('greedy'{})"


def cpu_seconds(arguments, folder, status):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != status or "Traceback" in done.stderr:
        sys.exit(f"{arguments} ended with {done.returncode}:\n{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_inputs(folder):
    (folder / "error.txt").write_text(TRACEBACK)
    (folder / "log.txt").write_text("step 1 of 1: the loss is 0.25\n" * 150_000 + TRACEBACK)
    (folder / "old.py").write_text(OLD_CODE)
    # `require` reads only the version of transformers.
    (installed := folder / "transformers-4.54.1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: transformers\nVersion: 4.54.1\n")


def main():
    large = str(ROOT / "compat")
    commands = {
        "--help": (["--help"], 0),
        "report": (["report"], 0),
        "report --model": (["report", "--model", "Gemma 3"], 0),
        "report --format table": (["report", "--format", "table"], 0),
        "report --format html": (["report", "--format", "html"], 0),
        "pin": (["pin"], 0),
        "explain, one traceback": (["explain", "error.txt"], 0),
        "explain, a log of 4.5 MB": (["explain", "log.txt"], 0),
        "scan, 3 lines": (["scan", "old.py", "--to", "5.27"], 1),
        "scan --diff, 3 lines": (["scan", "old.py", "--diff", "--keep", "4.44"], 0),
        "scan, kvcompat's own source": (["scan", large, "--to", "5.27"], 1),
    }
    cases = {label: (["-m", "kvcompat", *arguments], status) for label, (arguments, status) in commands.items()}
    cases["require"] = ["-c", REQUIRE.format("")], 0
    cases["require with a model"] = ["-c", REQUIRE.format(", model='llama'")], 0
    cases["Python alone"] = ["-c", "pass"], 0
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        for label, (arguments, status) in cases.items():
            print(f"{label}: {min(cpu_seconds(arguments, scratch, status) for _ in range(3)):.2f} s", flush=True)


if __name__ == "__main__":
    main()
