"""Measures what each release costs once torch is there: `nox -s benchmarks [-- VERSIONS]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kvcompat.matrix.record.config import load_matrix


def megabytes(folder):
    """Count hard-linked files once, so that a file in uv's cache and in an environment is one."""
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / 1e6


def prepare(release, cache, uv_cache, *command):
    start = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", "kvcompat", "exec", str(release), "--", *(command or ["true"])],
        env={**os.environ, "KVCOMPAT_CACHE_DIR": str(cache), "UV_CACHE_DIR": str(uv_cache)},
        cwd=cache.parent,  # In the checkout pytest would read its pyproject.toml.
        check=True,
        capture_output=True,
    )
    return time.monotonic() - start


def main():
    catalog = load_matrix().catalog
    first, *further = catalog.select(sys.argv[1:]) if sys.argv[1:] else catalog.last_patches[::6]
    figures = {"downloading, s": [], "from uv's cache, s": [], "already built, s": [], "disk with uv's cache, MB": []}
    with tempfile.TemporaryDirectory() as name:
        cold, warm = Path(name, "cold"), Path(name, "warm")
        uv_cache, use = cold / "uv", ("pytest", "--pyargs", "kvcompat.suite", "-k", "test_prefill")
        prepare(first, cold, uv_cache, *use)
        prepare(first, warm, uv_cache)
        for release in further:
            before = megabytes(cold)
            times = [prepare(release, cache, uv_cache) for cache in (cold, warm, warm)]
            prepare(release, cold, uv_cache, *use)  # Bytecode is part of the cost.
            row = [*times, megabytes(cold) - before]
            print(release, *(f"{value:.1f}" for value in row), flush=True)
            for values, value in zip(figures.values(), row, strict=True):
                values.append(value)
    for label, values in figures.items():
        print(f"{label}: mean {statistics.mean(values):.1f}, most {max(values):.1f}")


if __name__ == "__main__":
    main()
