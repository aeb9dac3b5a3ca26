"""Choices that belong to the machine and not to the project."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from ..errors import InputError
from .files import user_path
from .tables import suggestion

DEVICES = ("cpu", "cuda")
FORK_CHOICES = ("auto", "never")
MAX_JOBS = 256
DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True)
class Settings:
    cache_dir: Path
    torch_from: str | None
    main: str | None
    device: str
    jobs: int
    timeout: float
    fork: bool = True
    require_flash_attn: bool = False
    emulator: Path | None = None  # A program that makes torch act as if it had a GPU.


def read_settings(**flags: str | None) -> Settings:
    """Take each setting from its flag, or else its KVCOMPAT_ variable, or else the default."""

    def given(name: str) -> tuple[str, str | None]:
        if (flag := flags.get(name)) is not None:
            option = f"--{name.replace('_', '-')}"
            if not flag.strip():  # An unset shell variable must not select the default.
                raise InputError(f"{option} is empty")
            return option, flag.strip()
        variable = f"KVCOMPAT_{name.upper()}"
        return variable, os.environ.get(variable, "").strip() or None

    cache_dir = given("cache_dir")[1] or platformdirs.user_cache_dir("kvcompat")
    settings = Settings(
        cache_dir=user_path(cache_dir).resolve(),
        torch_from=given("torch_from")[1],
        main=given("main")[1],
        device=_device(*given("device")),
        jobs=_jobs(*given("jobs")),
        timeout=_timeout(*given("timeout")),
        fork=_fork(*given("fork")),
        require_flash_attn=_switch(*given("require_flash_attn")),
        emulator=_emulator(*given("emulator")),
    )
    if settings.device != "cuda" and flags.get("require_flash_attn"):
        raise InputError("--require-flash-attn needs --device cuda")
    if settings.device != "cuda":
        return replace(settings, require_flash_attn=False, emulator=None)
    return settings


def _switch(source: str, text: str | None) -> bool:
    if (choice := (text or "0").lower()) not in ("0", "1", "false", "true"):
        raise InputError(f"{source} must be 1 or 0, not {text!r}")
    return choice in ("1", "true")


def _emulator(source: str, text: str | None) -> Path | None:
    if text and not user_path(text).exists():
        raise InputError(f"{source}: there is no {text}")
    return user_path(text).resolve() if text else None


def _device(source: str, text: str | None) -> str:
    device = "cpu" if text is None else text.lower()
    if device not in DEVICES:
        raise InputError(f"{source}: unknown device {text!r}; {suggestion(device, DEVICES)}")
    return device


def _fork(source: str, text: str | None) -> bool:
    choice = "auto" if text is None else text.lower()
    if choice not in FORK_CHOICES:
        raise InputError(f"{source}: unknown choice {text!r}; {suggestion(choice, FORK_CHOICES)}")
    return choice == "auto"


def _jobs(source: str, text: str | None) -> int:
    if text is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return min(cores or 1, MAX_JOBS)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_JOBS):
        raise InputError(f"{source} must be a whole number from 1 to {MAX_JOBS}, not {text!r}")
    return int(text)


def _timeout(source: str, text: str | None) -> float:
    try:
        seconds = DEFAULT_TIMEOUT if text is None else float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"{source} must be a positive number of seconds, not {text!r}")
    return seconds
