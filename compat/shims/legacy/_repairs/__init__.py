"""Repairs that patch transformers while legacy mode is on, one in each module.

Each notes its use under the name of its entry in changes.toml.
"""

from .._call_repairs import built_halves, embedding_scale, own_outputs
from . import (
    attention_attributes,
    backend_choice,
    config_defaults,
    default_dtype,
    flash_flag,
    flash_members,
    fp32_names,
    generate_cache,
    generation_defaults,
    generation_mixin,
    initial_positions,
    initialised_again,
    kept_mask,
    layer_types,
    logits_warper,
    mask_builders,
    mask_device,
    model_methods,
    output_capture,
    package_check,
    post_init,
    removed_members,
    renamed_weights,
    reordering,
    rope_settings,
    rope_table,
    rotary_positions,
    rotary_tables,
    shared_attention,
    tied_weights,
    unsaved_buffers,
)

# Of two that wrap one function, the later runs first.
_IN_ORDER = (
    *(package_check, mask_builders, output_capture, rope_table, rotary_positions),
    *(config_defaults, rope_settings, layer_types),
    *(unsaved_buffers, initialised_again, tied_weights, post_init, fp32_names, flash_flag),
    *(renamed_weights, model_methods, shared_attention, attention_attributes, rotary_tables),
    *(generation_mixin, generate_cache, kept_mask, reordering, logits_warper, initial_positions),
    *(mask_device, own_outputs, flash_members, embedding_scale, default_dtype, built_halves),
    *(generation_defaults, backend_choice, removed_members),
)


def install() -> None:
    for repair in _IN_ORDER:
        repair.install()
