"""Where packages come from: uv's own settings, and pip's where uv has none."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from .files import read_text_file, user_path
from .pip_settings import pip_setting
from .tables import parse_toml

DEFAULT_INDEX = "https://pypi.org/simple"

_FOR_PIP_OPTION = {
    "cert": ("SSL_CERT_FILE",),
    "client-cert": ("SSL_CLIENT_CERT",),
    "proxy": ("HTTPS_PROXY", "HTTP_PROXY"),
    "trusted-host": ("UV_INSECURE_HOST",),
}
_PATHS = ("UV_CONFIG_FILE", "UV_CACHE_DIR", "SSL_CERT_FILE", "SSL_CLIENT_CERT")


@dataclass(frozen=True)
class Index:
    url: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.name}={self.url}" if self.name else self.url


@dataclass(frozen=True)
class IndexSettings:
    indexes: list[Index]  # In the order in which uv asks them. Empty under `no-index`.
    find_links: list[str]
    asks_every_index: bool
    is_offline: bool
    variables: dict[str, str]  # These tell uv all of it, in whatever folder it runs.
    uv_config: str


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def read_index_settings() -> IndexSettings:
    variables = {name: str(user_path(os.environ[name]).absolute()) for name in _PATHS if os.environ.get(name)}
    variables |= _connection_from_pip()
    files = {path: read_text_file(path).text for path in _uv_config_files()}
    config = _merged({path: parse_toml(text, path) for path, text in files.items()})

    default = _in_variables("UV_DEFAULT_INDEX", "UV_INDEX_URL")[:1]
    extra = _in_variables("UV_INDEX", "UV_EXTRA_INDEX_URL")
    links = [_located(place, Path.cwd()) for place in os.environ.get("UV_FIND_LINKS", "").split(",") if place]
    strategy = os.environ.get("UV_INDEX_STRATEGY") or config.get("index-strategy", "")
    has_no_index = is_on(config.get("no-index"))
    is_told = default or extra or config["default"] or config["extra"]
    if not (default or config["default"]):
        default = [_index(text) for text in pip_setting("index-url").split()[:1]]
    if not is_told:  # A person who has told uv where to look has not asked for pip's further places too.
        extra = [_index(text) for text in pip_setting("extra-index-url").split()]
        has_no_index |= is_on(pip_setting("no-index"))
        if extra and not strategy:
            strategy = variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip chooses.
    if not (links or config["find-links"]):
        places = [_located(place, Path.cwd()) for place in pip_setting("find-links").split()]
        links = [place for place in places if "://" in place or Path(place).exists()]  # pip passes over the others.

    given = {"UV_DEFAULT_INDEX": " ".join(map(str, default)), "UV_INDEX": " ".join(map(str, extra))}
    variables |= {name: value for name, value in (*given.items(), ("UV_FIND_LINKS", ",".join(links))) if value}
    last = [*default, *config["default"], Index(DEFAULT_INDEX)][0]
    return IndexSettings(
        indexes=[] if has_no_index else [*extra, *config["extra"], last],
        find_links=[*links, *config["find-links"]],
        asks_every_index=strategy.startswith("unsafe"),
        is_offline=is_on(os.environ.get("UV_OFFLINE", config.get("offline"))),
        variables=variables,
        uv_config="\n".join(files.values()),
    )


def _connection_from_pip() -> dict[str, str]:
    variables = {}
    for option, names in _FOR_PIP_OPTION.items():
        value = " ".join(pip_setting(option).split())
        for name in names:
            if value and not (os.environ.get(name) or os.environ.get(name.lower())):
                variables[name] = str(user_path(value).absolute()) if name in _PATHS else value
    return variables


def _located(place: str, folder: Path) -> str:
    return place if "://" in place else str((folder / user_path(place)).resolve())


def _index(text: str) -> Index:
    named = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return _index_at(named[2], Path.cwd(), named[1]) if named else _index_at(text, Path.cwd())


def _index_at(place: str, folder: Path, name: str = "") -> Index:
    return Index(place if "://" in place else Path(_located(place, folder)).as_uri(), name)


def _in_variables(*names: str) -> list[Index]:
    return [_index(text) for name in names for text in os.environ.get(name, "").split()]


def _uv_config_files() -> list[Path]:
    """List the user's and the system's uv.toml; earlier ones win."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [user_path(chosen).absolute()] if user_path(chosen).is_file() else []
    if is_on(os.environ.get("UV_NO_CONFIG")):
        return []
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    folders = [home, *os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep), "/etc"]
    return [path for folder in folders if os.access(path := Path(folder, "uv", "uv.toml"), os.R_OK)]


def _merged(files: Mapping[Path, dict[str, Any]]) -> dict[str, Any]:
    lists: dict[str, list[Any]] = {"default": [], "extra": [], "find-links": []}
    others: dict[str, Any] = {}
    for path, whole in files.items():
        try:
            values = {**whole, **whole.get("pip", {})}
            for entry in values.get("index", []):
                if entry.get("format") == "flat":
                    lists["find-links"].append(_located(entry["url"], path.parent))
                elif entry.get("default") or not entry.get("explicit"):
                    kind = "default" if entry.get("default") else "extra"
                    lists[kind].append(_index_at(entry["url"], path.parent, entry.get("name", "")))
            if "index-url" in values:
                lists["default"].append(_index_at(values["index-url"], path.parent))
            lists["extra"] += [_index_at(url, path.parent) for url in values.get("extra-index-url", [])]
            lists["find-links"] += [_located(place, path.parent) for place in values.get("find-links", [])]
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path}: cannot read its indexes: {error}") from error
        others = {**values, **others}
    return {**others, **lists}
