"""Every configuration had these attributes until 5.0, which also drops the settings of `generate` that it is given."""

import copy
from typing import Any

from transformers import GenerationConfig, PretrainedConfig

from .._callers import reader
from .._instructions import would_crash_without
from .._mode import MODE
from .._wrapping import wrap
from .._written_for import note_repair, written_for
from .rope_settings import old_rope_setting

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["is_decoder", "add_cross_attention", "tie_encoder_decoder", "torchscript", "use_bfloat16"], False),
    **dict.fromkeys(["bos_token_id", "pad_token_id", "eos_token_id", "sep_token_id", "decoder_start_token_id"]),
    **dict.fromkeys(["cross_attention_hidden_size", "finetuning_task", "task_specific_params", "prefix"]),
    "tokenizer_class": None,
    "pruned_heads": {},
}
# Only old code may see them, since generate refuses a configuration that shows one.
_DROPPED = "_kvcompat_dropped"


def _generation_defaults() -> dict[str, Any]:
    defaults: dict[str, Any] = GenerationConfig._get_default_generation_params()
    return defaults


def _missing(config: Any, name: str) -> Any:
    if not name.startswith("_") and (frame := reader()) is not None:
        if (setting := old_rope_setting(config, name, frame)) is not None:
            return setting
        dropped = vars(config).get(_DROPPED, {})
        known = {**_DEFAULTS, **_generation_defaults(), **dropped}
        if name in dropped or (name in known and would_crash_without(frame, name)):
            MODE.note_repair("config-attributes", frame)
            return copy.copy(known[name])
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
    if hasattr(PretrainedConfig, "standardize_rope_params"):
        MODE.patch(PretrainedConfig, "__getattr__", _missing)
        wrap(
            PretrainedConfig, "__post_init__" if hasattr(PretrainedConfig, "__post_init__") else "__init__", _construct
        )
        wrap(PretrainedConfig, "to_dict", _to_dict)
