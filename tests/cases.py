"""The programs in compat/suite/legacy_cases: the minors on which each passes with no shim, and what breaks it."""

from kvcompat.matrix.releases import Span
from kvcompat.migrate.history.api import load_history

CASES = {
    "attention_returns_cache": ("4.37..4.47", "attention-result"),
    "base_cache_subclass": ("4.37..4.53", "cache-init"),
    "cache_position_hook": ("4.38..5.3", "cache-position"),
    "cache_processor": ("4.54..4.55", "cache-processor"),
    "cache_subscript": ("4.37..4.57", "cache-subscript"),
    "crop_zero": ("4.42..5.13", "crop-zero"),
    "ctor_from_pairs": ("4.50..4.53 4.56..", "cache-from-pairs"),
    "custom_layer_abstract_methods": ("4.56..5.12", "layer-methods"),
    "empty_cache_not_none": ("4.37..4.41 5.0", "empty-cache"),
    "extract_past_from_model_output": ("4.37..4.41", "extract-past"),
    "forward_without_cache_position": ("4.37 5.4..5.23", "fixed-forward"),
    "get_max_length": ("4.37..4.48", "get-max-length"),
    "get_usable_length": ("4.37..4.53", "get-usable-length"),
    "hybrid_cache": ("4.42..4.57", "hybrid-cache"),
    "key_cache_append": ("4.37..4.53", "key-cache-list"),
    "key_cache_item_write": ("4.37..4.55", "key-cache"),
    "key_cache_read": ("4.37..4.55", "key-cache"),
    "layer_without_position_embeddings": ("4.37..4.47", "position-embeddings"),
    "legacy_cache_roundtrip": ("4.37..4.57", "legacy-cache"),
    "llama_flash_attention2": ("4.37..4.47", "attention-classes"),
    "past_key_value_kwarg_hook": ("4.37..4.55", "keyword-past-key-value"),
    "past_key_values_kwarg_hook": ("4.56..5.23", "keyword-past-key-values"),
    "pickled_old_cache": ("4.39..4.53", "old-state"),
    "quantized_cache_config": ("4.42..4.55", "quantized-config"),
    "quantized_key_cache": ("4.42..4.53", "quantized-store quantized-config"),
    "rotary_seq_len": ("4.37", "rotary-seq-len"),
    "seen_tokens": ("4.37..4.53", "seen-tokens"),
    "sliding_window_cache": ("4.42..4.57 5.5..", "sliding-window-cache"),
    "static_cache_batch_size_kwarg": ("4.45..4.50 4.54..", "static-batch-size"),
    "static_cache_positional_ctor": ("4.38..4.53", "static-positional"),
    "subclass_assigns_key_cache": ("4.37..4.53", "own-key-cache"),
    "tuple_as_past": ("4.37..4.47", "tuple-as-past"),
    "update_causal_mask_override": ("4.38..4.52", "update-causal-mask"),
}


def passes_on(case):
    return load_history().timeline.spanning(map(Span.parse, CASES[case][0].split()))
