"""Early 5.x releases convert a checkpoint by its `model_type`, also for a foreign class that wants it as it is."""

from typing import Any

from transformers import modeling_utils

from .._inspection.callers import is_old_module, words
from .._inspection.written_for import note_repair, written_for
from .._state.wrapping import wrap


def _conversions(stock: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    conversions = stock(model, *args, **kwargs)
    if not written_for(type(model)).is_foreign:
        return conversions
    parts = (type(part) for part in model.modules())
    if any(not is_old_module(kind.__module__) and kind.__module__.startswith("transformers.models.") for kind in parts):
        return conversions
    of_type = [found.source_patterns for found in get_checkpoint_conversion_mapping(model.config.model_type) or ()]
    kept = [found for found in conversions if found.source_patterns not in of_type]
    if len(kept) < len(conversions):
        note_repair("converted-checkpoint", type(model))
    return kept


def install() -> None:
    stock = vars(modeling_utils).get("get_model_conversion_mapping")
    if stock is not None and "is_custom_code" not in words(stock):
        wrap(modeling_utils, "get_model_conversion_mapping", _conversions)
