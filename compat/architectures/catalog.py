"""The architectures of the installed release, and how each one is fed."""

import copy
import json
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import transformers
from transformers.models.auto import auto_factory, modeling_auto

ModelKind = Literal["causal", "encoder-decoder", "vision-language"]

# Marks the decoder of an encoder-decoder, used alone.
DECODER_ALONE = ":causal"

# A run of every architecture takes these from the many that read images or sound. Any other can be named.
_COMMON = (
    "aya_vision", "gemma3", "gemma4", "glm4v", "idefics3", "internvl", "llava", "mistral3", "moonshine",
    "qwen2_5_vl", "qwen2_vl", "qwen3_5", "qwen3_vl", "qwen3_vl_moe", "smolvlm", "speech_to_text", "whisper",
)  # fmt: skip
_TASKS: dict[str, tuple[ModelKind, str]] = {
    "CAUSAL_LM": ("causal", "AutoModelForCausalLM"),
    "SEQ_TO_SEQ_CAUSAL_LM": ("encoder-decoder", "AutoModelForSeq2SeqLM"),
    "SPEECH_SEQ_2_SEQ": ("encoder-decoder", "AutoModelForSpeechSeq2Seq"),
    "IMAGE_TEXT_TO_TEXT": ("vision-language", "AutoModelForImageTextToText"),
    "VISION_2_SEQ": ("vision-language", "AutoModelForVision2Seq"),
}
_MAKING_SOUND = ("musicgen", "musicgen_melody")  # They are listed as causal language models.
# A type that joins any two models has no defaults.
_PARTS: dict[str, dict[str, Any]] = {
    "encoder-decoder": {
        "encoder": {"model_type": "bert"},
        "decoder": {"model_type": "bert", "is_decoder": True, "add_cross_attention": True},
    }
}
# These would load weights in another form, or fetch a kernel.
_NOT_ARCHITECTURE = ("quantization_config", "attn_implementation", "_attn_implementation", "torch_dtype", "dtype")


class NotInReleaseError(LookupError):
    """This release has no such model."""


@dataclass(frozen=True)
class Architecture:
    kind: ModelKind
    config_class: Any
    model_class: Any
    settings: dict[str, Any] = field(default_factory=dict)  # A user's config.json; empty for the defaults.

    def configured(self, settings: dict[str, Any]) -> Any:
        return self.config_class(**copy.deepcopy(settings))  # Some classes edit their arguments.

    @cached_property
    def full_size(self) -> Any:
        """The configuration before shrinking. It is only for reading."""
        return self.configured(self.settings)


@cache
def _classes(task: str) -> dict[str, Any]:
    return dict(getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES", {}))


def _tasks_of(model_type: str) -> list[str]:
    return [task for task in _TASKS if model_type in _classes(task) and model_type not in _MAKING_SOUND]


def all_names() -> list[str]:
    causal, translating = set(_classes("CAUSAL_LM")), set(_classes("SEQ_TO_SEQ_CAUSAL_LM"))
    names = set(filter(_tasks_of, (*causal, *translating, *_COMMON)))
    halves = {name for name in causal if any(_TASKS[task][0] == "encoder-decoder" for task in _tasks_of(name))}
    return sorted(names | {name + DECODER_ALONE for name in halves})


def of_type(name: str, settings: dict[str, Any] | None = None) -> Architecture:
    model_type = name.removesuffix(DECODER_ALONE)
    tasks = _tasks_of(model_type)
    if name != model_type:
        tasks = [task for task in tasks if task == "CAUSAL_LM"]
    if not tasks:
        raise NotInReleaseError(f"this release has no {model_type} model that generates text")
    declared = (settings or {}).get("architectures") or ()
    by_kind = {_TASKS[task][0]: task for task in reversed(tasks)}
    usual = by_kind.get("encoder-decoder") or (model_type in _COMMON and by_kind.get("vision-language")) or tasks[0]
    task = next((task for task in tasks if _classes(task)[model_type] in declared), usual)
    config_class = transformers.CONFIG_MAPPING[model_type]
    model_class = getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING")[config_class]
    settings = settings or _PARTS.get(model_type, {})
    if model_class.config_class is getattr(config_class, "sub_configs", {}).get("text_config", ...):
        config_class, settings = model_class.config_class, settings.get("text_config", settings)
    return Architecture(_TASKS[task][0], config_class, model_class, settings)


def of_folder(folder: Path, *, trust_remote_code: bool) -> Architecture:
    saved = json.loads((folder / "config.json").read_bytes(), object_hook=_special_float)
    settings = {name: value for name, value in saved.items() if name not in _NOT_ARCHITECTURE}
    own_code = settings.pop("auto_map", None) or {}
    for kind, auto_class in _TASKS.values() if trust_remote_code else ():
        if auto_class in own_code:
            from transformers.dynamic_module_utils import get_class_from_dynamic_module

            model_class = get_class_from_dynamic_module(own_code[auto_class], str(folder))
            # As AutoModel does from 4.45, for code written when every model had generate.
            model_class = getattr(auto_factory, "add_generation_mixin_to_remote_model", lambda same: same)(model_class)
            return Architecture(kind, _own_config(model_class, own_code, folder), model_class, settings)
    return of_type(str(settings.get("model_type")), settings)


def _special_float(entry: dict[str, Any]) -> Any:
    """From 5.0 a saved configuration writes infinity so."""
    return float(entry["__float__"]) if entry.keys() == {"__float__"} else entry


def _own_config(model_class: Any, own_code: dict[str, str], folder: Path) -> Any:
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    if getattr(model_class, "config_class", None) is None:
        return get_class_from_dynamic_module(own_code["AutoConfig"], str(folder))
    return model_class.config_class
