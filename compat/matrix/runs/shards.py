"""Splits a run between machines, and joins what they measured."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..errors import InputError, PinError
from ..record.results import Result, require_plain_types, result_from_json
from ..releases import Release, compact, exact_release
from ..system.files import digest, write_atomically

FORMAT = 1
MAX_SHARDS = 256
MAX_BYTES = 500_000_000

_Dealt = TypeVar("_Dealt")


@dataclass(frozen=True)
class Shard:
    index: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*(\d{1,3})\s*/\s*(\d{1,3})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
            raise InputError(f"--shard takes I/N, with I from 1 to N and N at most {MAX_SHARDS}, not {text!r}")
        return cls(int(found[1]), int(found[2]))

    def choose(self, releases: Sequence[_Dealt]) -> list[_Dealt]:
        # Neighbours cost about the same, so dealing them out evens the load.
        return list(releases[self.index - 1 :: self.count])

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"


@dataclass(frozen=True)
class Part:
    """What one shard of a run measured."""

    shard: Shard
    releases: tuple[Release, ...]  # Of the whole run.
    device: str
    code: str
    results: Sequence[Result]

    @property
    def platforms(self) -> tuple[str, ...]:
        """Empty if no release gave a result."""
        return tuple(sorted({str(result.platform) for result in self.results if result.platform}))

    @property
    def name(self) -> str:
        """Differs between runs and platforms, so that their files can share a folder."""
        return f"{self.shard.index}-of-{self.shard.count}-{digest(self.releases, self.device, self.platforms)[:8]}"


def save_part(part: Part, folder: Path) -> None:
    stored = {
        "format": FORMAT,
        "shard": str(part.shard),
        "releases": list(map(str, part.releases)),
        "device": part.device,
        "code": part.code,
        "results": [result.to_json() for result in part.results],
    }
    write_atomically(folder / f"shard-{part.name}.json", json.dumps(stored).encode())


def _load_part(path: Path) -> Part:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise InputError(f"{path} has format {stored['format']}, and this kvcompat reads format {FORMAT}")
        releases, results = (
            tuple(map(exact_release, stored["releases"])),
            list(map(result_from_json, stored["results"])),
        )
        part = Part(Shard.parse(stored["shard"]), releases, stored["device"], stored["code"], results)
        require_plain_types(part)
        if not {result.release for result in results} <= set(releases):
            raise ValueError("a result belongs to another run")
        return part
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a whole result file of `kvcompat run`") from error


def load_parts(folders: Sequence[Path], code: str) -> list[Part]:
    """Read the shards in these folders, at any depth. Every run among them must be whole, and of this code."""
    parts = []
    for folder in folders:
        paths = sorted(folder.rglob("shard-*.json"))
        if not paths:
            raise PinError(f"{folder} holds no results of `kvcompat run --shard`, so a shard is missing")
        for path in paths:
            part = _load_part(path)
            if {part.code, *(result.code for result in part.results if not result.error)} - {code}:
                raise InputError(
                    f"{path} was measured with other code or packages; run that shard again from this checkout"
                )
            if any(result.filtered for result in part.results):
                raise InputError(f"{path} comes from a filtered run, which never feeds the matrix")
            if reasons := [result.why_unrecordable for result in part.results if result.why_unrecordable]:
                raise InputError(f"{path} never feeds the matrix: {reasons[0]}")
            parts.append(part)
    runs: dict[object, list[Part]] = defaultdict(list)
    for part in parts:
        runs[part.releases, part.shard.count, part.device].append(part)
    return [part for run in runs.values() for part in _whole(run)]


def _whole(run: Sequence[Part]) -> list[Part]:
    """Return the parts that count. If one shard ran on two platforms, every shard must have."""
    count, releases = run[0].shard.count, run[0].releases
    platforms = {
        index: {part.platforms for part in run if part.shard.index == index and part.platforms}
        for index in range(1, count + 1)
    }
    wanted = max(1, *map(len, platforms.values()))
    short = {index for index, found in platforms.items() if len(found) < wanted}
    # A try that gave no result stands for its shard only until that has been run again.
    run = [part for part in run if part.platforms or part.shard.index in short]
    if missing := sorted(short - {part.shard.index for part in run if not part.platforms}):
        raise PinError(f"these shards are missing: {', '.join(f'{index}/{count}' for index in missing)}")
    for part in run:
        if lost := set(part.shard.choose(releases)) - {result.release for result in part.results}:
            raise PinError(f"shard {part.shard} was interrupted before {', '.join(compact(lost, releases))}")
    return list(run)
