"""Keeps tiny weights away from the user's checkpoints. What would replace one is kept elsewhere."""

import builtins
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..importing import when_imported
from ..session import Session
from ..trace import Event, is_checkpoint, is_weights
from ..wrapping import around, on_each_subclass

_SMALL_SUFFIXES = (".json", ".txt", ".model", ".jinja", ".tiktoken", ".py")


def _is_the_users(session: Session, path: Path) -> bool:
    """Tell whether this file, or a part of a checkpoint in this folder, is older than the command."""
    with suppress(OSError):
        parts = [part for part in path.iterdir() if is_checkpoint(part)] if path.is_dir() else [path]
        return any(part.stat().st_ctime < session.orders.started for part in parts)
    return False


def _elsewhere(session: Session, path: Path) -> Path:
    return Path(session.folder, f"files-{session.orders.run}", *path.resolve().parts[1:])


def for_reading(session: Session, name: Any) -> Any:
    if isinstance(name, (str, os.PathLike)):
        copy = _elsewhere(session, Path(name))
        if copy.is_file() or (copy.is_dir() and any(part.name.endswith("config.json") for part in copy.iterdir())):
            return str(copy)
    return name


def for_writing(session: Session, name: Any) -> Any:
    if not isinstance(name, (str, os.PathLike)) or Path(name).resolve().is_relative_to(session.folder):
        return name
    if not _is_the_users(session, Path(name)):
        session.tell(Event.WROTE, str(Path(name).absolute()))
        return name
    session.tell(Event.NOTE, f"{name} was left as it was, and the program read its own copy afterwards.")
    path = Path(name)
    (copy := _elsewhere(session, path)).parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        _copy_small_files(path, copy)
    return str(copy)


def _copy_small_files(source: Path, target: Path) -> None:
    """From now on the program reads the whole checkpoint from there, its tokenizer too."""
    target.mkdir(exist_ok=True)
    for file in source.iterdir():
        is_wanted = file.suffix in _SMALL_SUFFIXES and not file.name.endswith(".index.json") and file.is_file()
        if is_wanted and not (target / file.name).exists():
            shutil.copyfile(file, target / file.name)


def _redirect(
    session: Session, owner: Any, name: str, place: tuple[int, str], to: Callable[[Session, Any], Any]
) -> None:
    """`place` is the position and the keyword of the path among the arguments."""
    position, keyword = place

    @around(owner, name)
    def redirected(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        args = tuple(to(session, value) if index == position else value for index, value in enumerate(args))
        return stock(*args, **{key: to(session, value) if key == keyword else value for key, value in kwargs.items()})


def install(session: Session) -> None:
    def on_safetensors(module: Any) -> None:
        _redirect(session, module, "save_file", (1, "filename"), for_writing)
        around(module, "load_file")(lambda stock, filename, *args, **kwargs: stock(for_reading(session, filename)))

    def on_peft(module: Any) -> None:
        _redirect(session, module.PeftModel, "save_pretrained", (1, "save_directory"), for_writing)
        _redirect(session, module.PeftModel, "from_pretrained", (2, "model_id"), for_reading)

    def on_hub(module: Any) -> None:
        for name in ("create_repo", "create_commit"):
            around(module.HfApi, name)(refuse_upload)
            setattr(module, name, getattr(module.api, name))

    def refuse_upload(*_: Any, **__: Any) -> None:
        raise PermissionError("with --tiny, kvcompat lets nothing be uploaded to the Hub")

    _redirect(session, torch, "save", (1, "f"), for_writing)
    around(torch, "load")(
        lambda stock, f, map_location=None, *args, **kwargs: stock(for_reading(session, f), "cpu", *args, **kwargs)
    )
    when_imported("safetensors.torch", on_safetensors)
    when_imported("peft.peft_model", on_peft)
    when_imported("huggingface_hub.hf_api", on_hub)
    when_imported("transformers.utils.hub", lambda hub: _redirect_subclasses(session, hub.PushToHubMixin))

    @around(builtins, "open")
    def open_(stock: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, (str, os.PathLike)) and is_weights(Path(file)):
            file = (for_writing if "w" in mode else for_reading)(session, file)
        return stock(file, mode, *args, **kwargs)

    sys.addaudithook(lambda event, arguments: _refuse_other_writes(session, event, arguments))


def _redirect_subclasses(session: Session, base: Any) -> None:
    """Models, configurations, tokenizers and processors all derive from it."""

    def redirect(cls: Any) -> None:
        if "save_pretrained" in vars(cls):
            _redirect(session, cls, "save_pretrained", (1, "save_directory"), for_writing)
        if "from_pretrained" in vars(cls):
            _redirect(session, cls, "from_pretrained", (1, "pretrained_model_name_or_path"), for_reading)

    on_each_subclass(base, redirect)


def _refuse_other_writes(session: Session, event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        names = arguments[:1] if arguments[2] & (os.O_WRONLY | os.O_RDWR) else ()
    elif event in ("os.remove", "os.rename", "os.truncate", "shutil.rmtree"):
        is_in_other_folder = event == "os.remove" and arguments[1] not in (None, -1)  # rmtree, which was asked before.
        names = () if is_in_other_folder else arguments[: 2 if event == "os.rename" else 1]
    else:
        return
    for target in (Path(os.fsdecode(name)) for name in names if not isinstance(name, int)):
        for path in target.rglob("*") if event != "open" and target.is_dir() else [target]:
            is_ours = not is_checkpoint(path) or path.resolve().is_relative_to(session.folder)
            if not is_ours and _is_the_users(session, path):
                raise PermissionError(f"with --tiny, kvcompat does not let the program change your checkpoint {path}")
