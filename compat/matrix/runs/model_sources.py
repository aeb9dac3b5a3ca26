"""Turns what `--model` names into a model type, or into a folder with a config.json."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..downstream.project import read_code
from ..errors import InputError
from ..record.models_file import read_json
from ..system.files import digest, user_path

CONFIG = "config.json"
MAX_CONFIG_BYTES = 10_000_000
_TYPE = re.compile(r"[a-z0-9][\w.-]*(:causal)?", re.ASCII)
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[\w][\w.-]*", re.ASCII)

Fetch = Callable[[str], Path]


@dataclass(frozen=True)
class ModelSource:
    name: str
    folder: Path | None = None
    model_type: str = ""
    has_own_code: bool = False
    code_from: tuple[str, ...] = ()  # Other repositories that its `auto_map` names.
    saved_by: str = ""  # The release of transformers that wrote its configuration.
    commits: str = ""  # Of those repositories, once they are fetched.

    WITH_CODE = "code:"

    @property
    def is_a_type(self) -> bool:
        return self.name == self.model_type

    def content(self, *, trust: bool) -> str:
        """Name its configuration, and its code if that runs."""
        if self.folder is None:
            return ""
        config = read_json(self.folder / CONFIG, MAX_CONFIG_BYTES)
        if not (trust and self.has_own_code):
            return digest(config)
        return self.WITH_CODE + digest(
            config, self.commits, {path.name: read_code(path) for path in self.folder.glob("*.py")}
        )


def find_source(text: str, fetch: Fetch | None = None) -> ModelSource:
    """Without `fetch` a Hub name stays a name."""
    text = text.strip()
    path = user_path(text)
    folder = path.parent if path.name == CONFIG and path.is_file() else path
    # A project's own package may be called `llama`.
    is_path = not _TYPE.fullmatch(text.lower()) or (folder / CONFIG).exists()
    if text and is_path and folder.is_dir():
        return _of_folder(text if "/" in text or text.startswith(".") else f"./{text}", folder.absolute())
    if _TYPE.fullmatch(text.lower()):
        return ModelSource(text.lower(), model_type=text.lower())
    if _HUB_NAME.fullmatch(text) and not path.exists():
        return _of_folder(text, fetch(text)) if fetch else ModelSource(text)
    raise InputError(f"--model takes a model type, a folder with a {CONFIG} or a Hub name, and {text!r} is none")


def _of_folder(name: str, folder: Path) -> ModelSource:
    config: Any = read_json(folder / CONFIG, MAX_CONFIG_BYTES)
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        raise InputError(f"the {CONFIG} of {name} names no `model_type`")
    own_code = config.get("auto_map") or {}
    if not isinstance(own_code, dict):
        raise InputError(f"`auto_map` in the {CONFIG} of {name} must be an object")
    has_own_code = any(key.startswith("AutoModel") for key in own_code)
    classes = [str(value) for key, value in own_code.items() if key.startswith(("AutoModel", "AutoConfig"))]
    repositories = sorted({place.partition("--")[0] for place in classes if "--" in place})
    saved_by = str(config.get("transformers_version"))
    return ModelSource(name, folder, config["model_type"], has_own_code, tuple(repositories), saved_by)
