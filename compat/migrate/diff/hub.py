"""Gives a program a Hub cache of its own, which starts with links to all that the user's has."""

import os
import shutil
from pathlib import Path

_NAMES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")


def variables_for_own_cache(folder: Path) -> dict[str, str]:
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    users = Path(next(filter(None, map(os.environ.get, _NAMES)), Path(home, "hub"))).expanduser().absolute()

    def link(source: str, target: str) -> None:
        if Path(source).parent.name == "blobs":  # These never change.
            Path(target).symlink_to(source)
        else:
            shutil.copyfile(source, target)

    if users.is_dir():
        shutil.copytree(users, folder, True, shutil.ignore_patterns(".locks", "*.incomplete"), link)
    old_names = [name for name in ("TRANSFORMERS_CACHE",) if name in os.environ]
    return dict.fromkeys([*_NAMES, *old_names], str(folder))
