"""The settings, other than its defaults, that a configuration class offers and checkpoints use."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import transformers

from ..differential.sizes import HEAD_SIZE, TRAINED_LENGTH, WINDOW
from .lengths import renews_its_keys
from .shrinking import ORIGINAL_LIMIT, layer_kinds, rope_kind, rope_setting, text_config, with_text_settings
from .subject import Subject

_FLAG = re.compile(r"(?=.*att(n|ention)).*(scal|upcast|temperature).*|alibi")
_NOT_OF_SCALING = re.compile(r"rope_theta|partial_rotary_factor|mrope_.*|interleaved|llama_4_.*")
_DERIVED = {"sliding_window": "layer_types", "rope_scaling": "rope_parameters"}  # The class makes one from the other.
_FACTOR = 4.0
_OF_ATTENTION = ("decode", "continuation", "greedy", "padding", "default-attention", "padded-batch")
_OF_LENGTH = ("after-longer-call", "long-context")


class Variant(NamedTuple):
    name: str  # Such as rope_type=yarn.
    spellings: list[dict[str, Any]]  # Releases write the same thing in several ways.
    checks: tuple[str, ...]
    # Releases are compared under eager attention, so with "eager" one model serves for that and for the checks.
    attention: str | None = None


def variants_of(subject: Subject) -> Iterator[Variant]:
    config = text_config(subject.model.config)
    state = config.to_dict()
    yield from _rope_scalings(state, subject.model)
    yield from _other_window(state, config)
    for name, value in state.items():
        if type(value) is bool and _FLAG.fullmatch(name):
            yield Variant(f"{name}={json.dumps(not value)}", [{name: not value}], _OF_ATTENTION)


def varied(subject: Subject, variant: Variant) -> Subject | None:
    """Build the variant in the first spelling that runs. Give None if the configuration class rejects them all."""
    errors = []
    for spelling in variant.spellings:
        settings = with_text_settings(
            subject.settings, spelling, [_DERIVED[name] for name in spelling.keys() & _DERIVED]
        )
        try:
            built = subject.rebuilt(settings, variant.attention)
            built.right  # noqa: B018
        except Exception as error:
            with suppress(Exception):
                subject.architecture.configured(settings)
                errors.append(error)
        else:
            return built
    if errors:
        raise errors[0]
    return None


def _rope_scalings(state: dict[str, Any], model: Any) -> Iterator[Variant]:
    if (name := rope_setting(state)) not in state:
        return
    tables = state[name] or {}
    # Where each kind of layer has a table, checkpoints scale the layers that see the whole sequence.
    inner = next((kind for kind in ("full_attention", *tables) if isinstance(tables.get(kind), dict)), None)
    rope = tables[inner] if inner else tables
    kept = {key: value for key, value in rope.items() if _NOT_OF_SCALING.fullmatch(key)}
    if rope_kind(rope) == "proportional":  # It alone reads this factor as a share of the frequencies.
        kept.pop("partial_rotary_factor", None)
    if "llama_4_scaling_beta" in kept:
        kept[ORIGINAL_LIMIT] = TRAINED_LENGTH
    known = getattr(getattr(transformers, "modeling_rope_utils", None), "ROPE_INIT_FUNCTIONS", ("linear", "dynamic"))
    for kind in sorted({*known, "longrope"} - {"default", rope_kind(rope)}):
        spellings = []
        for table, beside in _scalings(kind, state, model):
            table = {**kept, **table}
            spellings.append({**beside, name: {**tables, inner: table}} if inner else {**beside, "rope_scaling": table})
        if renews_its_keys(model):  # It masks that pass in its own way, so the attention matters.
            yield Variant(f"rope_type={kind}", spellings, _OF_LENGTH)
        else:
            yield Variant(f"rope_type={kind}", spellings, _OF_LENGTH if kind == "dynamic" else (), "eager")


def _frequencies(model: Any) -> int:
    sizes = [table.numel() for name, table in model.named_buffers() if "inv_freq" in name and "vis" not in name]
    return sizes[-1] if sizes else HEAD_SIZE // 2


def _scalings(kind: str, state: dict[str, Any], model: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Give RoPE's table, and the settings beside it, as real checkpoints have them."""
    longest, trained = int(_FACTOR * TRAINED_LENGTH), {ORIGINAL_LIMIT: TRAINED_LENGTH}
    table: dict[str, Any] = {"factor": _FACTOR}
    beside: dict[str, Any] = {"max_position_embeddings": TRAINED_LENGTH if kind == "dynamic" else longest}
    if kind == "yarn" and "qk_rope_head_dim" in state:  # Latent attention takes its own scale from this table.
        table |= {**trained, "mscale": 1.0, "mscale_all_dim": 1.0}
    elif kind == "yarn":
        table[ORIGINAL_LIMIT] = longest
    elif kind == "llama3":
        table |= {**trained, "low_freq_factor": 1.0, "high_freq_factor": _FACTOR}
    elif kind == "longrope":
        short = [1 + step / 16 for step in range(_frequencies(model))]
        # Two different lists would make the cached keys wrong at the limit, unless the model renews them.
        factors = {
            "short_factor": short,
            "long_factor": [8 * x - 7 for x in short] if renews_its_keys(model) else short,
        }
        if ORIGINAL_LIMIT in state:
            yield from (({"type": name, **factors}, beside | trained) for name in (kind, "su"))
            return
        table |= {**factors, **trained, "short_mscale": 1.1, "long_mscale": 1.2}
        beside |= trained  # Up to 4.57 it is read only here.
    yield {"type": kind, "rope_type": kind, **table}, beside
    if table.keys() == {"factor"}:  # Up to 4.42 the table has exactly two entries.
        yield {"type": kind, **table}, beside


def _other_window(state: dict[str, Any], config: Any) -> Iterator[Variant]:
    if "sliding_window" not in state:
        return
    has_switch = "use_sliding_window" in state
    checks = (*_OF_ATTENTION, "assisted", "static", "window")
    if not (state["use_sliding_window"] if has_switch else state["sliding_window"] == WINDOW):
        on = {"sliding_window": WINDOW, **({"use_sliding_window": True} if has_switch else {})}
        yield Variant("sliding_window=on", [on], checks)
    # A model that alternates two kinds of layers is not meant to run with one.
    elif len(layer_kinds(config)) < 2 and state.get("cache_implementation") != "hybrid":
        off = {"sliding_window": WINDOW, "use_sliding_window": False} if has_switch else {"sliding_window": None}
        yield Variant("sliding_window=off", [off], checks)
