"""Measures the CPU time and the memory that `kvcompat diff` adds to two plain runs, on SmolLM2-135M-Instruct."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASES = "4.57", "5.27"
CASES = {"48 new tokens": (16, 48), "a prompt of 1,024": (1024, 48), "480 new tokens": (16, 480)}
PROGRAM = """
import resource, sys, torch
from transformers import AutoModelForCausalLM

prompt, new = map(int, sys.argv[1:])
model = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", torch_dtype=torch.float32)
model.generate(torch.arange(100, 100 + prompt)[None], min_new_tokens=new, max_new_tokens=new, do_sample=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, file=open("peaks", "a"))
"""


def measure(folder, *commands):
    """Give the CPU seconds of kvcompat and all that it starts, and the largest process's megabytes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for command in commands:
        # Without forking, every process is waited for, and so counted.
        variables = {**os.environ, "KVCOMPAT_FORK": "never", "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [sys.executable, "-m", "kvcompat", *command], cwd=folder, env=variables, check=True, capture_output=True
        )
    peaks = folder / "peaks"
    megabytes = max(map(int, peaks.read_text().split())) / 1024
    peaks.unlink()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, megabytes


with tempfile.TemporaryDirectory() as name:
    (folder := Path(name)).joinpath("program.py").write_text(PROGRAM)
    measure(folder, ["diff", *RELEASES, "--", "python", "program.py", "1", "1"])  # This installs and downloads.
    for case, sizes in CASES.items():
        command = ["--", "python", "program.py", *map(str, sizes)]
        plain = measure(folder, *(["exec", release, "--no-project", *command] for release in RELEASES))
        compared = measure(folder, ["diff", *RELEASES, *command])
        ratios = (
            f"{a:.1f} -> {b:.1f} {unit} ({b / a - 1:+.0%})"
            for a, b, unit in zip(plain, compared, ("s", "MB"), strict=True)
        )
        print(f"{case}: {', '.join(ratios)}", flush=True)
