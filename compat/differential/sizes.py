"""Tells by its name what a setting of a configuration measures, and how small it can be."""

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

VOCABULARY, WINDOW, LENGTH_LIMIT = 128, 8, 256
TRAINED_LENGTH = 40  # Past this, RoPE and attention are scaled. Only the long sequence goes so far.
WIDTH, HEADS, HEAD_SIZE = 64, 4, 16
# Releases are compared on these. A fingerprint has a few numbers for each in turn, which are zeros if the pass raises.
COMPARED_INPUTS = PLAIN, PADDED, LONG = "a short sequence", "a padded batch", "a long sequence"
NUMBERS_FOR_AN_INPUT = 3


class Measure(Enum):
    WIDTH = auto()  # Of the hidden states or a head, or tied to those.
    INNER_WIDTH = auto()  # Inside an MLP, and tied to nothing.
    HEADS = auto()
    WINDOW = auto()
    LENGTH_LIMIT = auto()
    CAP = auto()  # A bound on scores or activations, which small ones would never reach.
    OTHER = auto()


class Rule(NamedTuple):
    measure: Measure
    size: int


# The first pattern that matches a whole name decides.
_RULES = {
    r".*vocab(_size.*)?": Rule(Measure.OTHER, VOCABULARY),
    r"(n|num|mamba_n|num_expert)_groups?|topk_group|(n|num)_shared_experts": Rule(Measure.OTHER, 1),
    r"first_k_dense_replace|num_dense_layers": Rule(Measure.OTHER, 1),
    # Every expert is always chosen, since rounding could tip a choice between them.
    r"(.*_)?(num|n)_(\w+_)?experts|.*experts_per_tok(en)?|moe_(top_?)?k|top_k_experts|zero_expert_num": Rule(
        Measure.OTHER, 2
    ),
    r".*(key_value|kv|kv_n|num_key)_heads|index_num_heads|o_groups|multi_query_group_num|num_query_groups": Rule(
        Measure.OTHER, 2
    ),
    r".*_(layer_period|attention_interval|window_pattern|sparse_step|layer_interval|every_n_layers)": Rule(
        Measure.OTHER, 2
    ),
    r".*_layer_offset|max_window_layers": Rule(Measure.OTHER, 1),
    r"(n_)?mamba_(n_|num_)?heads": Rule(Measure.OTHER, 8),
    r"qk_(rope|nope)_head_dim|rotary_dim": Rule(Measure.WIDTH, 8),
    r".*(d_state|state_size|state_dim)|(mamba_)?chunk_size|laurel_rank": Rule(Measure.OTHER, 8),
    r".*head_(dim|size)|d_kv|.*d_head|dim_head|kv_channels|.*lora_rank|hidden_size_per_layer_input": Rule(
        Measure.WIDTH, HEAD_SIZE
    ),
    r".*heads?|num_attention_heads_\w+": Rule(Measure.HEADS, HEADS),
    r"sliding_window(_size)?|(attention_)?window_size|attention_chunk_size": Rule(Measure.WINDOW, WINDOW),
    r"max_(position_embeddings|seq_len|sequence_length|target_positions)|n_positions|n_ctx|seq_length": Rule(
        Measure.LENGTH_LIMIT, LENGTH_LIMIT
    ),
    r"floor_scale|log_scaling_n_floor": Rule(Measure.LENGTH_LIMIT, TRAINED_LENGTH),
    r".*soft_?cap(ping)?|clip_qkv|swiglu_limit": Rule(Measure.CAP, 2),
    r"query_pre_attn_scalar": Rule(Measure.OTHER, 24),  # Near the size of a head, and not equal to it.
    r"mm_tokens_per_image|num_global_tokens": Rule(Measure.OTHER, 4),
    r"attention_window|block_size|max_source_positions": Rule(Measure.OTHER, 32),
    r"mamba_d_ssm": Rule(Measure.WIDTH, 2 * WIDTH),
    r".*(intermediate|ffn|ffn_hidden)_(size|dim)(_\w+)?|d_ff|n_inner|dim_ff|dff": Rule(Measure.INNER_WIDTH, WIDTH),
    r".*(hidden|embedding)_(size|dim)(_\w+)?|.*(embed|emb|proj|projection|expert|model)_dim"
    r"|d_(model|inner)|n_(embd|embed)|dim|lru_width": Rule(Measure.WIDTH, WIDTH),
}


@cache
def rule_for(name: str) -> Rule | None:
    return next((rule for pattern, rule in _RULES.items() if re.fullmatch(pattern, name)), None)
