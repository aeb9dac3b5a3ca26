"""Late 5.x releases rename the entries of `layer_types`. A model that looks for the old names builds other layers."""

from typing import Any

from transformers import configuration_utils

from .._inspection.callers import is_old_module, words
from .._inspection.written_for import note_repair, written_for
from .._state.wrapping import wrap


def _remap(stock: Any, layer_types: Any = None, config: Any = None) -> Any:
    is_all_foreign = config is not None and all(
        is_old_module(base.__module__) or not base.__module__.startswith("transformers.models.")
        for base in type(config).__mro__
    )
    if not is_all_foreign or not written_for(type(config)).is_old_config:
        return stock(layer_types, config)
    if (own := getattr(config, "layer_types", None)) is not None and stock(list(own)) != list(own):
        note_repair("layer-type-names", type(config))
    return None


def _validate(stock: Any, config: Any) -> None:
    own = vars(config).get("layer_types")
    if own is None or not written_for(type(config)).is_old_config:
        stock(config)
        return
    vars(config)["layer_types"] = configuration_utils.remap_legacy_layer_types(list(own))
    try:
        stock(config)
    finally:
        vars(config)["layer_types"] = own


def install() -> None:
    if (remap := vars(configuration_utils).get("remap_legacy_layer_types")) is None:
        return
    if "config" in words(remap):  # Before that, `validate` did the renaming.
        wrap(configuration_utils, "remap_legacy_layer_types", _remap)
    wrap(configuration_utils.PretrainedConfig, "validate", _validate)
