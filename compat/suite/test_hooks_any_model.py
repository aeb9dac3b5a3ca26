"""The hooks on architectures that they know only by probing. `kvcompat models` tries many more."""

import functools
import inspect
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from .. import UnsupportedCacheError, cache_for, compress, forward, on_attention, replace_attention, view
from ..testing.models import stock_forward
from ..testing.oracle import assert_close
from ..testing.weights import seeded
from .needs import need_family
from .policies import shared

pytestmark = pytest.mark.feature("hooks-any-model")

_USUAL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 32}
_GROUPED = {**_USUAL, "num_key_value_heads": 2}
_MIXED = {**_GROUPED, "head_dim": 8, "sliding_window": 6}  # The first layer slides.
_SIZES = {
    "phi": {**_USUAL, "partial_rotary_factor": 0.5},
    "opt": {**_USUAL, "ffn_dim": 32, "word_embed_proj_dim": 32},  # It learns its positions.
    "gemma2": {**_MIXED, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 3},
    "gpt_oss": {**_MIXED, "num_local_experts": 2, "num_experts_per_tok": 2},  # It has sinks.
    "deepseek_v3": {**_USUAL, "num_key_value_heads": 4, "first_k_dense_replace": 2, "q_lora_rank": 8},
    "bloom": {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4},
}


@functools.cache
def tiny(kind, device):
    need_family(kind)
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=64, pad_token_id=0, bos_token_id=1, eos_token_id=2, **_SIZES[kind])
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        if weight.ndim == 2 or "sinks" in name:
            weight.copy_(seeded(name, *weight.shape) / (weight.shape[1] ** 0.5 if weight.ndim == 2 else 1))
    return model.to(device)


def is_refused(model):
    """Say from the source whether the release lets the hooks in, and check that they agree."""
    source = inspect.getsource(sys.modules[type(model).__module__])
    is_reachable = "ALL_ATTENTION_FUNCTIONS" in source and "HybridCache(" not in source
    if not is_reachable:
        with pytest.raises(UnsupportedCacheError, match=r"attention interface|HybridCache|tuples"):
            compress(model, shared)
    return not is_reachable


def with_tokens_masked(model, ids, layers):
    """One pass with no cache, in which from token 8 these layers see only what `shared` keeps of the first 8."""
    columns = torch.arange(12, device=ids.device)
    is_gone = torch.isin(columns, ids.new_tensor([1, 3, 4, 6])) & (columns >= 8)[:, None]

    def hide(attention, args, kwargs):
        return args, {**kwargs, "attention_mask": kwargs["attention_mask"][..., :12].masked_fill(is_gone, -1e9)}

    attentions = [part for part in model.modules() if type(part).__name__.endswith("Attention")]
    handles = [attentions[layer].register_forward_pre_hook(hide, with_kwargs=True) for layer in layers]
    try:
        return model(ids, use_cache=False).logits
    finally:
        for handle in handles:
            handle.remove()


@pytest.mark.parametrize(("kind", "layers"), [("phi", [0, 1]), ("opt", [0, 1]), ("gemma2", [1]), ("gpt_oss", [1])])
def test_full_layers_evict_and_others_go_on_beyond_their_window(kind, layers, ids, device):
    model = tiny(kind, device)
    if is_refused(model):
        return
    cache, right = cache_for(model), with_tokens_masked(model, ids, layers)
    with compress(model, shared):
        logits = [forward(model, cache, chunk).logits for chunk in ids.split([8, 1, 3], 1)]
    assert_close(torch.cat(logits, 1), right)
    assert [view(cache).stored_tokens(layer) for layer in layers] == [8] * len(layers)
    assert (right - model(ids, use_cache=False).logits).abs().max() > 0.05


@pytest.mark.parametrize("kind", ["gemma2", "gpt_oss"])
def test_weights_under_soft_caps_and_sinks(kind, ids, device):
    model, steps = tiny(kind, device), []
    if is_refused(model):
        return
    right = model(ids, use_cache=False, output_attentions=True)
    with on_attention(model, steps.append):
        model(ids, use_cache=False)
    for step, weights in zip(steps, right.attentions, strict=True):
        assert_close(step.weights(), weights, "weights")
    with replace_attention(model, lambda step: step.weights() @ step.values.repeat_interleave(2, 1)):
        assert_close(model(ids, use_cache=False).logits, right.logits)
    refusal = pytest.raises(UnsupportedCacheError, match=r"step\.(softcap|sinks), which attend would leave out")
    with replace_attention(model, lambda step: step.queries), refusal:
        model(ids, use_cache=False)


def test_an_eviction_under_a_model_that_the_block_does_not_cover(ids, device):
    model = tiny("phi", device)
    if is_refused(model):
        return
    cache, places = cache_for(model), torch.arange(12, device=ids.device)[None]
    with compress(model.model, shared):
        stock_forward(model, ids[:, :8], cache)
        with pytest.raises(UnsupportedCacheError, match=r"give compress\(\) this model"):
            stock_forward(model, ids[:, 8:], cache, position_ids=places[:, 8:])


def test_attention_that_is_out_of_reach_is_refused_at_once(device):
    assert is_refused(tiny("bloom", device))


def test_latent_attention_is_refused_at_once(device):
    """Older releases cache the expanded keys, which are ordinary ones."""
    model = tiny("deepseek_v3", device)
    forward(model, cache := cache_for(model), torch.ones(1, 3, dtype=torch.long, device=device))
    if view(cache)[0][0].shape[1] == 4:
        with compress(model, lambda step: [2]):
            forward(model, cache := cache_for(model), torch.ones(1, 3, dtype=torch.long, device=device))
        assert view(cache).stored_tokens(0) == 1
    else:
        with pytest.raises(UnsupportedCacheError, match="latent attention"):
            compress(model, shared)
