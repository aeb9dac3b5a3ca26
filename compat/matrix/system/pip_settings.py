"""Reads where pip is told to find packages, which uv ignores."""

import configparser
import os
import sys
from pathlib import Path

import platformdirs


def pip_setting(name: str) -> str:
    """Return the value of an option such as `find-links`, or an empty string."""
    if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}"):
        return value
    found = ""
    for path in _config_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            continue  # pip's file is pip's to complain about.
        for section in ("global", "install"):
            for key in (name, name.replace("-", "_")):
                found = parser.get(section, key, fallback=found)
    return found


def _config_files() -> list[Path]:
    """List pip's files; later ones win."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    folders: list[str | Path] = [
        *platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep),
        "/etc",
        Path.home() / ".pip",
        Path.home() / ".config" / "pip",
        platformdirs.user_config_dir("pip"),
        sys.prefix,
    ]
    return [*(Path(folder, "pip.conf") for folder in folders), *([Path(chosen)] if chosen else [])]
