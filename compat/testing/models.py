"""Tiny models that compute the same function on every release."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from ..shims import dynamic_cache
from . import weights
from .weights import EXPERTS, HIDDEN, INTERMEDIATE, weight


def tiny_model(family: str, attention: str = "eager", *, device: str = "cpu", window: int | None = None) -> Any:
    experts = {"num_local_experts": EXPERTS, "num_experts_per_tok": weights.ACTIVE_EXPERTS}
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
        **({"sliding_window": window} if family in ("mistral", "mixtral") else {}),
        **(experts if family == "mixtral" else {}),
    )
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        parameter.copy_(_values(family, name, parameter.shape))
    return model.to(device)


def _values(family: str, name: str, shape: tuple[int, ...]) -> Tensor:
    # From 5.0 Mixtral calls `block_sparse_moe` `mlp`, and stacks its experts into two tensors.
    if family == "mixtral":
        name = name.replace(".mlp.", ".block_sparse_moe.")
    owner, _, last = name.rpartition(".")

    def stacked(matrix: str, rows: int, columns: int) -> Tensor:
        return torch.stack([weight(family, f"{owner}.{i}.{matrix}.weight", rows, columns) for i in range(EXPERTS)])

    if last == "gate_up_proj":
        return torch.cat([stacked("w1", INTERMEDIATE, HIDDEN), stacked("w3", INTERMEDIATE, HIDDEN)], dim=1)
    if last == "down_proj":
        return stacked("w2", HIDDEN, INTERMEDIATE)
    return weight(family, name, *shape)


def _cache_keyword(model: Any) -> str:
    # From 5.24 the argument and the output field are `cache`, and the old name warns.
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def stock_forward(model: Any, ids: Tensor, cache: Any, **inputs: Any) -> tuple[Tensor, Any]:
    """Return the logits, and whatever the model hands back as its cache."""
    keyword = _cache_keyword(model)
    output = model(input_ids=ids, use_cache=True, **{keyword: cache}, **inputs)
    return output.logits, getattr(output, keyword)


def forward(model: Any, ids: Tensor, cache: Any, **inputs: Any) -> tuple[Tensor, Any]:
    """Return the logits, and the cache to go on with."""
    logits, returned = stock_forward(model, ids, cache, **inputs)
    # Llama on 4.38-4.40 updates a copy and returns it as a tuple; `in-place-update` records that.
    return logits, cache if returned is cache else dynamic_cache(returned, config=model.config)


def prefilled(model: Any, ids: Tensor) -> Any:
    return forward(model, ids, dynamic_cache(config=model.config))[1]


def generate(model: Any, ids: Tensor, tokens: int, cache: Any = None, **options: Any) -> tuple[Any, Any]:
    """Return the output of `generate`, with scores, and its cache. PAD tokens are masked."""
    keyword = _cache_keyword(model)
    if cache is not None:
        options[keyword] = cache
    output = model.generate(
        ids,
        attention_mask=(ids != weights.PAD).long(),
        max_new_tokens=tokens,
        do_sample=False,
        return_dict_in_generate=True,
        output_scores=True,
        **options,
    )
    return output, getattr(output, keyword)
