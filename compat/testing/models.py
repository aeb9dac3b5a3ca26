"""Tiny models that compute the same function on every release."""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from ..shims import dynamic_cache
from ..shims._find import model_keyword
from . import weights
from .families import FAMILY, traits_of
from .weights import EXPERTS, HIDDEN, INTERMEDIATE, weight

FLASH = "flash_attention_2"
FAMILIES = tuple(FAMILY)


def tiny_model(
    family: str = "llama", attention: str = "eager", *, device: str = "cpu", window: int | None = None
) -> Any:
    """Make a model of three layers. It is in float32, or in float16 for FlashAttention-2."""
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {', '.join(FAMILIES)}, not {family!r}")
    traits = FAMILY[family]
    if window is not None and not traits.has_window:
        raise ValueError(f"the tiny {family} has no sliding window")
    options: dict[str, Any] = dict.fromkeys(traits.head_size_options, weights.HEAD_DIM)
    if traits.has_window:
        options["sliding_window"] = window
    if traits.has_experts:
        options |= {"num_local_experts": EXPERTS, "num_experts_per_tok": EXPERTS}
    if traits.layer_types:
        options["layer_types"] = list(traits.layer_types)
    config = AutoConfig.for_model(
        family,
        vocab_size=weights.VOCABULARY,
        hidden_size=HIDDEN,
        intermediate_size=INTERMEDIATE,
        num_hidden_layers=weights.LAYERS,
        num_attention_heads=weights.HEADS,
        num_key_value_heads=weights.KV_HEADS,
        max_position_embeddings=64,
        rope_theta=weights.ROPE_THETA,
        rms_norm_eps=weights.NORM_EPSILON,
        tie_word_embeddings=False,
        pad_token_id=weights.PAD,
        bos_token_id=None,
        eos_token_id=None,
        **options,
    )
    model = _with_weights(AutoModelForCausalLM.from_config(config, attn_implementation=attention), family, device)
    return model.half() if attention == FLASH else model


def tiny_whisper(*, device: str = "cpu") -> Any:
    """Whisper was the first encoder-decoder to take a Cache. It hears 8 channels of 10 frames."""
    sizes = {"layers": weights.LAYERS, "attention_heads": weights.HEADS, "ffn_dim": INTERMEDIATE}
    config = AutoConfig.for_model(
        "whisper",
        vocab_size=weights.VOCABULARY,
        d_model=HIDDEN,
        num_mel_bins=8,
        max_source_positions=5,
        max_target_positions=64,
        **{f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], weights.PAD),
    )
    return _with_weights(AutoModel.from_config(config, attn_implementation="eager"), "whisper", device)


def _with_weights(model: Any, family: str, device: str) -> Any:
    model.eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.copy_(_values(family, name, parameter.shape))
    return model.to(device)


def _values(family: str, name: str, shape: tuple[int, ...]) -> Tensor:
    # From 5.0 Mixtral calls `block_sparse_moe` `mlp`, and stacks its experts into two tensors.
    if traits_of(family).has_experts:
        name = name.replace(".mlp.", ".block_sparse_moe.")
    owner, _, last = name.rpartition(".")

    def stacked(matrix: str, rows: int, columns: int) -> Tensor:
        return torch.stack([weight(family, f"{owner}.{i}.{matrix}.weight", rows, columns) for i in range(EXPERTS)])

    if last == "gate_up_proj":
        return torch.cat([stacked("w1", INTERMEDIATE, HIDDEN), stacked("w3", INTERMEDIATE, HIDDEN)], dim=1)
    if last == "down_proj":
        return stacked("w2", HIDDEN, INTERMEDIATE)
    return weight(family, name, *shape)


def cache_keyword(model: Any) -> str:
    """Name the model's argument for the cache, which is also the field of its output."""
    return model_keyword(inspect.signature(model.forward).parameters)


def stock_forward(model: Any, ids: Tensor, cache: Any, **inputs: Any) -> tuple[Tensor, Any]:
    """Return the logits, and whatever the model hands back as its cache."""
    keyword = cache_keyword(model)
    output = model(input_ids=ids, use_cache=True, **{keyword: cache}, **inputs)
    return output.logits, getattr(output, keyword)


def forward(model: Any, ids: Tensor, cache: Any, **inputs: Any) -> tuple[Tensor, Any]:
    """Return the logits, and the cache to go on with."""
    logits, returned = stock_forward(model, ids, cache, **inputs)
    # Llama on 4.38-4.40 updates a copy and returns it as a tuple; `in-place-update` records that.
    return logits, cache if returned is cache else dynamic_cache(returned, config=model.config)


def decode(model: Any, ids: Tensor, cache: Any, ends: Sequence[int], start: int = 0) -> Tensor:
    """Run a hand-written loop over the chunks of `ids` that stop at `ends`. PAD tokens are masked."""
    mask = (ids != weights.PAD).long()
    positions, chunks = (mask.cumsum(1) - 1).clamp(min=0), []
    for first, stop in itertools.pairwise([start, *ends]):
        inputs = {} if mask.all() else {"attention_mask": mask[:, :stop], "position_ids": positions[:, first:stop]}
        chunks.append(stock_forward(model, ids[:, first:stop], cache, **inputs)[0])
    return torch.cat(chunks, 1)


def prefilled(model: Any, ids: Tensor) -> Any:
    return forward(model, ids, dynamic_cache(config=model.config))[1]


def generate(model: Any, ids: Tensor, tokens: int, cache: Any = None, **options: Any) -> tuple[Any, Any]:
    """Return the output of `generate`, with scores, and its cache. PAD tokens are masked."""
    keyword = cache_keyword(model)
    if cache is not None:
        options[keyword] = cache
    output = model.generate(
        ids,
        attention_mask=(ids != weights.PAD).long(),
        max_new_tokens=tokens,
        do_sample=False,
        return_dict_in_generate=True,
        output_scores=True,
        **({"disable_compile": True} if hasattr(model.generation_config, "disable_compile") else {}),
        **options,
    )
    return output, getattr(output, keyword)


def generate_real_tokens(model: Any, ids: Tensor, tokens: int, cache: Any = None, **options: Any) -> tuple[Any, Any]:
    """The same, but it never chooses PAD, which a later call or an oracle would take for padding."""
    return generate(model, ids, tokens, cache, bad_words_ids=[[weights.PAD]], **options)
