"""Until 4.42 the class for FlashAttention-2 had methods that call the kernel."""

from typing import Any

import torch
from torch import Tensor

from .._errors import unsupported


def _packed(mask: Tensor) -> tuple[Tensor, Tensor, int]:
    """Give the places of a batch's real tokens, where each row starts among them, and the length of the longest."""
    lengths = mask.sum(-1, dtype=torch.int32)
    starts = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return mask.flatten().nonzero().flatten(), starts, int(lengths.max())


def upad_input(
    attention: Any, queries: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor, query_length: int
) -> tuple[Any, ...]:
    # Only the families with a window cut their mask to the keys.
    if attention_mask.shape[1] != keys.shape[1] and not hasattr(attention.config, "sliding_window"):
        raise unsupported(
            attention,
            f"the mask has {attention_mask.shape[1]} columns for {keys.shape[1]} keys, "
            "so after an eviction it does not show which are padding; use an unpadded batch",
        )
    of_keys = attention_mask[:, -keys.shape[1] :]
    of_queries = of_keys[:, -query_length:] if query_length > 1 else torch.ones_like(of_keys[:, -1:])
    (query_places, *query_lengths), (key_places, *key_lengths) = _packed(of_queries), _packed(of_keys)
    packed = queries.flatten(0, 1)[query_places], keys.flatten(0, 1)[key_places], values.flatten(0, 1)[key_places]
    return *packed, query_places, *zip(query_lengths, key_lengths, strict=True)


def flash_attention(
    attention: Any,
    query_states: Tensor,
    key_states: Tensor,
    value_states: Tensor,
    attention_mask: Tensor | None,
    query_length: int,
    dropout: float = 0.0,
    softmax_scale: float | None = None,
    use_sliding_windows: bool = False,
) -> Any:
    """Call flash-attn as the method `_flash_attention_forward` did. Tensors are [batch, tokens, heads, head_dim]."""
    import flash_attn  # type: ignore[import-not-found]

    options = {"dropout_p": dropout, "softmax_scale": softmax_scale, "causal": attention.is_causal}
    if use_sliding_windows:
        options["window_size"] = (attention.config.sliding_window,) * 2
    if attention_mask is None:
        return flash_attn.flash_attn_func(query_states, key_states, value_states, **options)
    *packed, places, starts, longest = upad_input(
        attention, query_states, key_states, value_states, attention_mask, query_length
    )
    attended = flash_attn.flash_attn_varlen_func(*packed, *starts, *longest, **options)
    padded = attended.new_zeros(len(query_states) * query_length, *attended.shape[1:]).index_copy(0, places, attended)
    return padded.unflatten(0, (len(query_states), query_length))
