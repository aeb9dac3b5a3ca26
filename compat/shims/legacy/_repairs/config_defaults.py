"""Every configuration had these attributes until 5.0, which also drops the settings of `generate` that it is given."""

import copy
import functools
import sys
from types import FrameType
from typing import Any

import torch
from transformers import GenerationConfig, PretrainedConfig

from .._inspection.callers import is_old, reader
from .._inspection.instructions import has_fallback, spells_out, would_crash_without
from .._inspection.written_for import note_repair, written_for
from .._state.mode import MODE
from .._state.wrapping import wrap
from .rope_settings import old_rope_setting

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["is_decoder", "add_cross_attention", "tie_encoder_decoder", "torchscript", "use_bfloat16"], False),
    **dict.fromkeys(["bos_token_id", "pad_token_id", "eos_token_id", "sep_token_id", "decoder_start_token_id"]),
    **dict.fromkeys(["cross_attention_hidden_size", "finetuning_task", "task_specific_params", "prefix"]),
    "tokenizer_class": None,
    "pruned_heads": {},
}
_GONE_FROM_GENERATE = ("forced_decoder_ids", "return_legacy_cache")
# Only old code may see them, since generate refuses a configuration that shows one.
_DROPPED = "_kvcompat_dropped"


def _generation_defaults() -> dict[str, Any]:
    defaults: dict[str, Any] = GenerationConfig._get_default_generation_params()
    return defaults


@functools.cache
def _defaults() -> dict[str, Any]:
    return {**_DEFAULTS, **_generation_defaults()}


def _is_needed(config: Any, name: str, frame: FrameType) -> bool:
    """transformers' own code still takes some of them for granted."""
    is_old_at_either_end = is_old(frame) or written_for(type(config)).is_old_config
    return is_old_at_either_end and spells_out(frame, name) and not has_fallback(frame)


def _missing_for_generate(settings: Any, name: str) -> Any:
    if (
        name in _GONE_FROM_GENERATE
        and not torch.compiler.is_compiling()
        and would_crash_without(sys._getframe(1), name)
    ):
        return None
    raise AttributeError(f"{type(settings).__name__!r} object has no attribute {name!r}")


def _missing(config: Any, name: str) -> Any:
    if torch.compiler.is_compiling():
        raise AttributeError(name)
    frame = reader()
    if (setting := old_rope_setting(config, name, frame)) is not None:
        return setting
    if name in (dropped := vars(config).get(_DROPPED, ())) and is_old(frame):
        MODE.note_repair("config-attributes", frame)
        return dropped[name]
    if name in _defaults() and _is_needed(config, name, frame):
        MODE.note_repair("config-attributes", frame)
        return copy.copy(_defaults()[name])
    raise AttributeError(f"{type(config).__name__!r} object has no attribute {name!r}")


def _construct(stock: Any, config: Any, *args: Any, **kwargs: Any) -> None:
    stock(config, *args, **kwargs)
    if not written_for(type(config)).is_old_config:
        return
    dropped = {name: kwargs[name] for name in _generation_defaults() if name in kwargs and name not in vars(config)}
    if dropped:
        vars(config)[_DROPPED] = dropped
    if not hasattr(config, "tie_word_embeddings"):
        note_repair("tied-by-default", type(config))
        config.tie_word_embeddings = True


def _to_dict(stock: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
    settings = stock(config, *args, **kwargs)
    return {**settings.pop(_DROPPED, {}), **settings}


def install() -> None:
    MODE.patch(GenerationConfig, "__getattr__", _missing_for_generate)
    if hasattr(PretrainedConfig, "standardize_rope_params"):
        MODE.patch(PretrainedConfig, "__getattr__", _missing)
        wrap(
            PretrainedConfig, "__post_init__" if hasattr(PretrainedConfig, "__post_init__") else "__init__", _construct
        )
        wrap(PretrainedConfig, "to_dict", _to_dict)
