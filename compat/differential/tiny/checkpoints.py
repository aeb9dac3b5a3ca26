"""Makes a tiny checkpoint in place of the one that the program names. The real `from_pretrained` loads it."""

import copy
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..importing import when_imported
from ..results import fingerprint
from ..running import inside
from ..session import Session
from ..trace import WEIGHT_SUFFIXES, Event, is_weights
from ..wrapping import around
from . import files
from .configs import MARK

_SOURCE = ("revision", "token", "subfolder", "local_files_only")
_DROPPED = (
    *_SOURCE,
    *("cache_dir", "device_map", "max_memory", "low_cpu_mem_usage", "offload_folder", "tp_plan", "use_kernels"),
    *("quantization_config", "load_in_8bit", "load_in_4bit", "use_safetensors", "variant"),
)
_QUERIES_AND_KEYS = re.compile(r"\b([qk]_(proj|lin)|qkv_proj|c_attn|query|key|query_key_value|W_pack)\b")
_TELLING = ("model_type", "architectures", "hidden_size", "d_model", "n_embd", "num_hidden_layers", "vocab_size")

_sources: dict[str, dict[Path, int]] = {}


def install(session: Session, base: Any) -> None:
    @around(base, "from_pretrained")
    def from_pretrained(stock: Callable[..., Any], cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        name, *rest = args or [kwargs.pop("pretrained_model_name_or_path", None)]
        if name is None:
            return stock(cls, name, *rest, **kwargs)
        folder = _checkpoint(session, cls, files.for_reading(session, name), rest, kwargs)
        result = stock(cls, str(folder), *rest, **{key: kwargs[key] for key in kwargs.keys() - set(_DROPPED)})
        model = result[0] if isinstance(result, tuple) else result
        model.name_or_path = model.config.name_or_path = str(name)  # Programs load the tokenizer by it.
        return result

    when_imported("huggingface_hub._snapshot_download", _leave_out_weights)


def _leave_out_weights(module: Any) -> None:
    @around(module, "snapshot_download")
    def snapshot_download(stock: Callable[..., Any], *args: Any, ignore_patterns: Any = None, **kwargs: Any) -> Any:
        given = [ignore_patterns] if isinstance(ignore_patterns, str) else ignore_patterns or []
        return stock(*args, ignore_patterns=[*given, *(f"*{suffix}" for suffix in WEIGHT_SUFFIXES)], **kwargs)


def _checkpoint(session: Session, cls: Any, name: Any, rest: list[Any], kwargs: dict[str, Any]) -> Path:
    source, local = {key: kwargs[key] for key in _SOURCE if key in kwargs}, Path(name, kwargs.get("subfolder") or "")
    with suppress(OSError, ValueError):
        if MARK in json.loads((local / "config.json").read_bytes()) and any(map(is_weights, local.iterdir())):
            return local  # The program has saved it.
    settings = sys.modules["transformers.configuration_utils"].PretrainedConfig.get_config_dict(name, **source)[0]
    # Not by its name, since a folder may have another path in each run.
    kind = fingerprint(*map(settings.get, _TELLING))
    sources = _sources.setdefault(kind, {})
    folder = session.folder / f"tiny-{fingerprint(kind, sources.setdefault(local, len(sources)))}"
    if not folder.exists():
        if not session.is_recording:
            session.tell(Event.UNMATCHED_WEIGHTS, f"the old side did not load {name}")
        made = Path(tempfile.mkdtemp(dir=session.folder))
        with inside("building", "hidden"), torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.manual_seed(int(folder.name[-8:], 16))
            _draw(cls, settings, kwargs.get("config"), rest).save_pretrained(made)
        _as_published(made, name, settings, source)
        with suppress(OSError):  # Another process has been quicker.
            made.rename(folder)
    return folder


def _draw(cls: Any, settings: dict[str, Any], given: Any, rest: list[Any]) -> Any:
    """Build the class that was published, so that a head which the program adds is still new."""
    transformers = sys.modules["transformers"]
    published = getattr(transformers, (settings.get("architectures") or ["-"])[0], None)
    is_stock = any(base.__module__.startswith("transformers.models.") for base in cls.__mro__)
    if is_stock and published and published.config_class.model_type == settings.get("model_type"):
        model = published(published.config_class.from_dict(copy.deepcopy(settings)))
    else:
        config_class = type(given) if hasattr(given, "to_dict") else cls.config_class
        model = cls(config_class.from_dict(copy.deepcopy(settings)), *rest)
    for name, weight in model.named_parameters():
        # At the usual scale attention is nearly uniform, and a wrong cache barely shows.
        if weight.ndim == 2 and _QUERIES_AND_KEYS.search(name):
            weight.data.normal_(0, min(weight.shape[-1], getattr(model.config, "hidden_size", 1 << 30)) ** -0.5)
    model.generation_config = transformers.GenerationConfig()  # Saving refuses some that are published.
    return model


def _as_published(folder: Path, name: Any, settings: dict[str, Any], source: dict[str, Any]) -> None:
    """Each release must read the settings in its own way, and not as the old one rewrote them."""
    (folder / "config.json").write_text(json.dumps(settings))
    (folder / "generation_config.json").unlink(missing_ok=True)
    with suppress(OSError):
        if found := sys.modules["transformers"].utils.cached_file(name, "generation_config.json", **source):
            shutil.copyfile(found, folder / "generation_config.json")
