"""Makes a configuration tiny by rules on the names of its settings, and keeps what shapes its cache."""

import copy
import inspect
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from transformers import PretrainedConfig

from ..differential.sizes import HEAD_SIZE, HEADS, LENGTH_LIMIT, TRAINED_LENGTH, VOCABULARY, Measure, rule_for

PAD, START = 0, 1
TEXT_TOKENS = range(3, 100)  # Special tokens are moved above these.

_DEPTH = re.compile(
    r"((de|en)coder_)?(n|num)_((hidden|decoder|encoder|transformer)_)?(layers?|blocks)|(de|en)coder_(num_)?layers|depth"
)

ORIGINAL_LIMIT = "original_max_position_embeddings"

_BY_LAYER = "per_layer_config"
_LEFT_OUT = object()
_IMAGE_SIZES = {"image_size": 16, "patch_size": 4, "window_size": 16, "num_position_embeddings": 16}

_QWEN_TOKENS = {"image_token_id": 127, "video_token_id": 126, "vision_start_token_id": 125, "vision_end_token_id": 124}

# What no rule gives: layers of every kind where the defaults have only one, and settings that have no default.
_EXCEPTIONS: dict[str, dict[str, Any]] = {
    "bamba": {"attn_layer_indices": [1]},
    "cohere_compass_text": {"rope_parameters": {"full_attention": None}},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 10000.0, "clip_qkv": 2.0}},
    "dory": {
        **{"num_hidden_layers": 4, "n_input_layers": 1, "n_recurrent_layers": 2, "n_output_layers": 1},
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "num_hidden_layers": 2},
    "lfm2": {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
    "mamba2": {"num_heads": 8},
    # Their checkpoints fuse queries, keys and values, and loading splits them into equal parts.
    "nemotron3_5_transcribe_asr_audio": {"num_key_value_heads": HEADS},
    "nemotron3_5_transcribe_word_timestamp": {"num_key_value_heads": HEADS},
    "nemotron3_diarization_audio": {"num_key_value_heads": HEADS},
    "qwen2_vl": _QWEN_TOKENS,
    "qwen2_5_vl": _QWEN_TOKENS,
    "qwen4_exp_text": {
        **{"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16},
        **{"indexer_budget": 64, "indexer_compress_ratio": 2},
    },
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"]},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128},
    "xmod": {"default_language": "en_XX"},
}


class Strategy(NamedTuple):
    """Settings depend on each other in ways that no configuration states, so several ways are tried."""

    fills_gaps: bool = False  # A size that is None gets a value.
    has_no_groups: bool = False  # There are as many key heads as heads.
    keeps_head_size: bool = False  # RoPE's sections and factors may be tied to it.
    has_sections: bool = False  # RoPE has three axes, as for images.
    leaves_derived: bool = False  # What the constructor does not name, it works out itself.
    layers: int = 2


_STRATEGIES = (
    Strategy(),
    Strategy(fills_gaps=True),
    Strategy(has_no_groups=True),
    Strategy(has_sections=True),
    Strategy(leaves_derived=True),
    Strategy(keeps_head_size=True),
    Strategy(fills_gaps=True, keeps_head_size=True, layers=4),
    Strategy(fills_gaps=True, has_no_groups=True, layers=4),
)


def tiny_settings(full: Any, settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Give arguments for the class of `full`, most likely to work first. `settings` are the user's, if any."""
    for strategy in _STRATEGIES:
        yield _merged(settings, _changes(full, strategy))


def is_never_reached(state: dict[str, Any]) -> bool:
    """Tell whether the sliding window is as long as the longest sequence."""
    longest, rope = state.get("max_position_embeddings") or math.inf, state.get(rope_setting(state)) or {}
    scaled = (rope.get(ORIGINAL_LIMIT) or longest) * (rope.get("factor") or 1)
    return bool((state.get("sliding_window") or 0) >= max(longest, scaled))


def with_text_settings(
    settings: dict[str, Any], changes: dict[str, Any], without: Sequence[str] = ()
) -> dict[str, Any]:
    settings = copy.deepcopy(settings)
    part = settings.get("text_config") or settings
    for name in without:
        part.pop(name, None)
    part |= changes
    return settings


def text_config(config: Any) -> Any:
    return getattr(config, "text_config", None) or config


def layer_kinds(config: Any) -> set[str]:
    config = text_config(config)
    return set(getattr(config, "layer_types", None) or getattr(config, "layers_block_type", None) or ())


def _merged(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = copy.deepcopy(settings)
    if isinstance(old := merged.get("rope_scaling"), dict) and "rope_parameters" in changes.keys() - merged.keys():
        # 5.x has made this table from the user's, which is the one to shrink.
        new = (changes := dict(changes)).pop("rope_parameters")
        new = new.get("full_attention") or new
        old |= {name: new[name] for name in (ORIGINAL_LIMIT, "mrope_section") if name in new}
    for name, value in changes.items():
        is_part = isinstance(value, dict) and isinstance(merged.get(name), dict) and name != _BY_LAYER
        merged[name] = _merged(merged[name], value) if is_part else value
    return {name: value for name, value in merged.items() if value is not _LEFT_OUT}


def _changes(config: Any, strategy: Strategy, path: str = "") -> dict[str, Any]:
    state = config.to_dict()
    depths = {name: value for name, value in state.items() if _DEPTH.fullmatch(name) and type(value) is int}
    per_layer = {name: value for name, value in state.items() if _is_per_layer(name, value, depths)}
    kept = _kept_layers(per_layer, strategy.layers)
    changes: dict[str, Any] = {}
    if state.get("num_kv_shared_layers"):  # Each of the last layers reads the keys of an earlier one of its kind.
        changes["num_kv_shared_layers"], kept = len(kept), kept * 2
    changes |= {name: len(kept) for name, depth in depths.items() if depth > 0}
    if state.get("is_encoder_decoder"):
        changes |= _encoder_depth(depths, len(kept))
    special = iter(range(VOCABULARY - 1, TEXT_TOKENS.stop, -1))
    for name, value in state.items():
        if isinstance(part := _part(config, name), PretrainedConfig):
            changes[name] = _merged(_own_settings(part), _changes(part, strategy, f"{path}.{name}"))
        elif name == _BY_LAYER and value:
            own = {int(layer): settings for layer, settings in value.items()}
            changes[name] = {new: _all_shrunk(own[old], strategy) for new, old in enumerate(kept) if old in own}
        elif name in per_layer:
            changes[name] = [_shrunk(name, value[layer], strategy) for layer in kept]
        elif re.fullmatch(r".*_token_(id|index)|pad_index", name) and type(value) is int:
            if (token := _token(name)) is not None or value >= TEXT_TOKENS.start:
                changes[name] = next(special, TEXT_TOKENS.stop) if token is None else token
        elif "vision" in path and name in _IMAGE_SIZES:
            changes[name] = _IMAGE_SIZES[name]
        elif name not in changes and (small := _shrunk(name, value, strategy)) != value:
            changes[name] = small
    # Some releases apply a window that is switched off. Only the check `window` is to see that.
    if "sliding_window" in changes and (state.get("use_sliding_window") is False or is_never_reached(state)):
        changes["sliding_window"] = LENGTH_LIMIT
    changes |= _tied_sizes(state, changes, strategy)
    changes |= _layer_indices(state, changes, kept)
    if "vision" not in path:
        changes |= _rope_sections(state, strategy)
        changes |= _rope_limits(state, changes)
    if not path and not getattr(config, "is_encoder_decoder", False) and "is_decoder" in state:
        changes["is_decoder"] = True
    if strategy.leaves_derived:
        arguments = {"is_decoder", *inspect.signature(type(config)).parameters}
        changes |= {name: _LEFT_OUT for name in state if name not in arguments and type(state[name]) is int}
    changes |= _EXCEPTIONS.get(config.model_type, {})
    return {name: value for name, value in changes.items() if not _is_derived(config, name)}


def _encoder_depth(depths: dict[str, int], layers: int) -> dict[str, int]:
    """Where the halves differ in depth they still do, since a cache may be built for the wrong one."""
    for encoder, decoder in (("encoder_layers", "decoder_layers"), ("num_layers", "num_decoder_layers")):
        if depths.get(encoder) and depths.get(decoder) and depths[encoder] != depths[decoder]:
            return {encoder: layers + (1 if depths[encoder] > depths[decoder] else -1)}
    return {}


def _part(config: Any, name: str) -> Any:
    """By default a model may lack the part that reads images."""
    part, usual = vars(config).get(name), getattr(config, "sub_configs", {}).get(name)
    if part is None and name == "vision_config" and isinstance(usual, type) and issubclass(usual, PretrainedConfig):
        return usual()
    return part


def _own_settings(part: Any) -> dict[str, Any]:
    """A parent's defaults may give its part other settings than the part's own defaults."""
    try:
        usual = type(part)().to_dict()
    except Exception:  # Some parts have no defaults.
        usual = {}
    own = {name: value for name, value in part.to_dict().items() if usual.get(name, ...) != value}
    own = {name: value for name, value in own.items() if not _is_derived(part, name)}
    return {**own, "model_type": part.model_type} if part.model_type else own


def _is_derived(config: Any, name: str) -> bool:
    found = getattr(type(config), name, None)
    return isinstance(found, property) and found.fset is None


def _token(name: str) -> int | None:
    if "pad" in name and "image" not in name:
        return PAD
    return START if name.startswith(("bos", "eos", "decoder_start", "forced")) else None


def _all_shrunk(settings: dict[str, Any], strategy: Strategy) -> dict[str, Any]:
    return {name: _shrunk(name, value, strategy) for name, value in settings.items()} | _tied_sizes(
        settings, {}, strategy
    )


def _shrunk(name: str, value: Any, strategy: Strategy) -> Any:
    if re.fullmatch(r"use_\w+_kernels", name):  # They come from other packages, and need a GPU.
        return False
    if (rule := rule_for(name)) is None:
        return value
    if value is None and strategy.fills_gaps and re.search("expert|group|key_value_heads|^head_dim", name):
        return rule.size
    if rule.measure is Measure.CAP and type(value) is float:
        return min(value, float(rule.size))
    return min(value, rule.size) if type(value) is int else value


def _is_per_layer(name: str, value: Any, depths: dict[str, int]) -> bool:
    if not isinstance(value, list) or len(value) <= 2:
        return False
    return len(value) in depths.values() or name in ("layer_types", "layers_block_type")


def _kept_layers(per_layer: dict[str, list[Any]], least: int) -> list[int]:
    """Choose the first layer of each kind, or for a `least` of 4 the first two, and then the first others."""
    kinds = [values for values in per_layer.values() if len(set(map(str, values))) <= min(4, len(values) - 1)]
    rows = list(map(str, zip(*kinds, strict=False)))
    firsts = {layer for layer, row in enumerate(rows) if rows[:layer].count(row) < least // 2}
    others = [layer for layer in range(least + len(firsts)) if layer not in firsts]
    return sorted([*firsts, *others[: max(least - len(firsts), 0)]])


def _layer_indices(state: dict[str, Any], changes: dict[str, Any], kept: list[int]) -> dict[str, Any]:
    """Renumber the lists that name layers."""
    renumbered = {}
    for name, value in state.items():
        if not isinstance(value, list) or not all(type(layer) is int for layer in value):
            continue
        if "source_layers" in name:
            renumbered[name] = [kept.index(value[old] if value[old] in kept else old) for old in kept]
        elif name not in changes and re.search(r"layer_(ids|indices|idx)|_idxs|_indexes|_layers$", name):
            renumbered[name] = [kept.index(layer) for layer in value if layer in kept]
            if value and not renumbered[name]:
                renumbered[name] = [len(kept) - 1]
    return renumbered


def rope_setting(state: dict[str, Any]) -> str:
    return "rope_parameters" if "rope_parameters" in state else "rope_scaling"


def rope_kind(rope: dict[str, Any]) -> str:
    return str(rope.get("rope_type") or rope.get("type") or "default")


def _rope_limits(state: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Lower the length past which RoPE is scaled. Its ratio to the longest length stays, since that sets the scale."""
    name, longest = rope_setting(state), state.get("max_position_embeddings")
    rope = copy.deepcopy(changes.get(name) or state.get(name) or {})
    tables = [table for table in (rope, *rope.values()) if isinstance(table, dict)]
    scaled = [table for table in tables if rope_kind(table) not in ("default", "mrope")]
    originals = [table[ORIGINAL_LIMIT] for table in (state, *scaled) if table.get(ORIGINAL_LIMIT)]
    if not (longest and scaled and (originals or any(rope_kind(table) == "dynamic" for table in scaled))):
        return {ORIGINAL_LIMIT: LENGTH_LIMIT} if state.get(ORIGINAL_LIMIT) else {}
    limits: dict[str, Any] = {"max_position_embeddings": TRAINED_LENGTH * longest // [*originals, longest][0]}
    for table in scaled:
        if table.get(ORIGINAL_LIMIT):
            table[ORIGINAL_LIMIT], limits[name] = TRAINED_LENGTH, rope
    return limits | ({ORIGINAL_LIMIT: TRAINED_LENGTH} if state.get(ORIGINAL_LIMIT) else {})


def _rope_sections(state: dict[str, Any], strategy: Strategy) -> dict[str, Any]:
    name = rope_setting(state)
    rope = state.get(name) or {}
    if name not in state or strategy.keeps_head_size or not (strategy.has_sections or "mrope_section" in rope):
        return {}
    pairs = int(HEAD_SIZE * (rope.get("partial_rotary_factor") or state.get("partial_rotary_factor") or 1)) // 2
    third = (pairs + 1) // 3
    return {name: {"rope_type": "default", **rope, "mrope_section": [pairs - 2 * third, third, third]}}


def _tied_sizes(state: dict[str, Any], changes: dict[str, Any], strategy: Strategy) -> dict[str, Any]:
    tied: dict[str, Any] = {}
    if strategy.has_no_groups or "kv_lora_rank" in state:
        tied |= {name: HEADS for name in state if name.endswith(("num_key_value_heads", "num_kv_heads"))}
    if "qk_rope_head_dim" in state and state.get("head_dim") == state["qk_rope_head_dim"]:
        tied["head_dim"] = changes.get("qk_rope_head_dim")
    width, heads = state.get("hidden_size"), state.get("num_attention_heads")
    if strategy.keeps_head_size and type(width) is int and type(heads) is int:
        size = state.get("head_dim") or width // heads
        tied |= {"head_dim": size, "hidden_size": 2 * size, "num_attention_heads": 2, "num_key_value_heads": 2}
        tied |= {name: 2 * size for name, value in state.items() if value == width and name in changes}
    return {name: value for name, value in tied.items() if name in state}
