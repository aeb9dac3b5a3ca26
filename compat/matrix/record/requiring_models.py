"""What `require` says of one model, from the results of `kvcompat models` that ship with kvcompat."""

from typing import Any, NamedTuple

from packaging.version import Version

from ..releases import Release
from ..states import State
from ..system.tables import suggestion
from .models import CHECKS, DECODER_ALONE, Cell, similar_model
from .models_file import shipped_table
from .snapshot import models_code

_MATRIX_NAMES = {"left-padding": "padding"}
# A shim is the portable way to do these, so it is enough that the shim is right. The rest is the model's own doing.
_DONE_BY_SHIMS = ("static", "quantized", "reorder", "reset", "copy", "truncate", "eviction", "compress")


class Answer(NamedTuple):
    refusal: str = ""
    doubt: str = ""


def answer(feature: str, model: Any, installed: str, release: Version | None) -> Answer:
    check, table = _MATRIX_NAMES.get(feature, feature), shipped_table()
    if check not in CHECKS:
        raise ValueError(f"unknown check {feature!r} for a model; {suggestion(check, CHECKS)}")
    name, is_stock = _name_of(model)
    if name.endswith(DECODER_ALONE) and name not in table.rows:
        name = name.removesuffix(DECODER_ALONE)
    unknown = f"`{check}` has not been measured for {name} on transformers {installed}"
    if not is_stock or name not in table.models:
        hint = similar_model(name, table) if isinstance(model, str) else "measure it with `kvcompat models --model`"
        return Answer(doubt=f"{unknown}; {hint}")
    verdicts = {found: _verdict(check, row[check]) for found, row in table.by_release(name).items()}
    if release is None or release not in verdicts:
        return Answer(doubt=f"{unknown}; run: kvcompat models {installed} --model {name}")
    state, reason = verdicts[release]
    if not state.is_evidence:
        return Answer(doubt=f"{unknown}: {reason}")
    if not state.is_accepted:
        good = [found for found, (other, _) in verdicts.items() if other.is_accepted]
        start = f"`{check}` does not work for {name} on transformers {installed}"
        return Answer(refusal=f"{start}: {reason}. {_nearest(release, good)}")
    is_current = all(origin.code == models_code() for origin in table.of_model(name) if origin.release == release)
    return Answer() if is_current else Answer(doubt=f"{unknown} with this code of kvcompat")


def _name_of(model: Any) -> tuple[str, bool]:
    """Also tell whether it runs on transformers' own code. Code from the Hub may reuse a stock model's type."""
    if isinstance(model, str):
        return model.strip().lower(), True
    config = getattr(model, "config", model)
    if not isinstance(name := getattr(config, "model_type", None), str):
        raise TypeError(f"model must be a model, a configuration or a model type, not {type(model).__name__}")
    is_stock = not any(type(part).__module__.startswith("transformers_modules") for part in (model, config))
    return name if getattr(config, "is_encoder_decoder", False) else name + DECODER_ALONE, is_stock


def _verdict(check: str, cell: Cell) -> tuple[State, str]:
    if cell.shimmed is State.FAIL:
        return cell.shimmed, f"{cell.shimmed_reason} through the shims"
    if check in _DONE_BY_SHIMS and not (cell.shimmed is State.ABSENT and cell.stock.is_accepted):
        return cell.shimmed, cell.shimmed_reason
    if check not in _DONE_BY_SHIMS and cell.shimmed.is_accepted:
        return (
            cell.stock,
            f"{cell.stock_reason} in stock transformers; with kvcompat's cache_for and forward it is right",
        )
    return cell.stock, cell.stock_reason


def _nearest(release: Version, good: list[Release]) -> str:
    versions = [found for found in good if isinstance(found, Version)]
    nearest = [
        *[found for found in versions if found < release][-1:],
        *[found for found in versions if found > release][:1],
    ]
    return f"Nearest releases with it: {', '.join(map(str, nearest))}." if nearest else "No measured release has it."
