"""One module for each repair. Each notes its use under the name of its entry in migrate/changes.toml."""

import importlib

# The others are called from the wrappers of forwards. Of two that wrap one function, the later runs first.
_PATCHING = (
    *("package_check", "mask_builders", "output_capture", "rope_table", "rotary_positions"),
    *("config_defaults", "rope_settings", "layer_types"),
    *("unsaved_buffers", "initialised_again", "tied_weights", "post_init", "fp32_names", "flash_flag"),
    *("renamed_weights", "model_methods", "shared_attention", "attention_attributes", "rotary_tables"),
    *("generation_mixin", "generate_cache", "kept_mask", "reordering", "logits_warper", "initial_positions"),
    *("mask_device", "own_outputs", "flash_members", "embedding_scale", "default_dtype", "built_halves"),
    *("generation_defaults", "removed_members"),
)


def install() -> None:
    for name in _PATCHING:
        importlib.import_module(f"{__name__}.{name}").install()
