"""Old imports, and old ways to call a stock model and its parts."""

import importlib
import inspect
import sys
from types import MethodType

import pytest
import torch
import transformers
from transformers import cache_utils

from .. import legacy
from ..testing.models import generate, tiny_model, tiny_whisper
from ..testing.oracle import assert_close, assert_generated, uncached_logits
from ..testing.reference import reference_forward
from ..testing.weights import seeded
from .needs import absent_unless, need_class, need_family

pytestmark = [pytest.mark.feature("legacy"), pytest.mark.usefixtures("legacy_mode")]


def test_names_that_moved_can_be_imported():
    from transformers.models.llama.modeling_llama import CrossEntropyLoss, Optional
    from transformers.utils import is_torch_sdpa_available

    assert (CrossEntropyLoss, Optional[int], is_torch_sdpa_available()) == (torch.nn.CrossEntropyLoss, int | None, True)


def test_a_name_that_is_gone_can_be_imported_and_refuses_use():
    from transformers.no_such_module import Helper

    class Mine(Helper):
        pass

    assert not isinstance(3, Helper)
    for use in (Mine, Helper.make, lambda: bool(Helper), lambda: setattr(Helper, "forward", None)):
        with pytest.raises(legacy.LegacyError, match="has no Helper"):
            use()
    legacy.disable()
    assert "transformers.no_such_module" not in sys.modules


def test_a_member_that_is_gone_says_so():
    model = tiny_model()
    absent_unless(not hasattr(model, "greedy_search"), "loss of greedy_search")
    with pytest.raises(legacy.LegacyError, match=r"has no greedy_search.*Call generate"):
        model.greedy_search()


def need_masks_for_each_pass(model):
    """On 4.38 Llama has one mask for every position, and ignores any of four axes that it is given."""
    absent_unless(not hasattr(model.model, "causal_mask"), "mask that is made for each pass")


def attention_of_4_37(self, hidden_states, attention_mask=None, position_ids=None, past_key_value=None, **kwargs):
    rotate, (rows, new, _) = sys.modules[type(self).__module__].apply_rotary_pos_emb, hidden_states.shape
    queries = self.q_proj(hidden_states).view(rows, new, self.num_heads, -1).transpose(1, 2)
    keys, values = (
        project(hidden_states).view(rows, new, self.num_key_value_heads, -1).transpose(1, 2)
        for project in (self.k_proj, self.v_proj)
    )
    total = new + past_key_value.get_usable_length(new, self.layer_idx)
    queries, keys = rotate(queries, keys, *self.rotary_emb(values, seq_len=total), position_ids)
    keys, values = past_key_value.update(keys, values, self.layer_idx)
    scores = queries @ keys.repeat_interleave(2, 1).mT / 8**0.5
    if attention_mask is not None:
        scores = scores + attention_mask[..., :total]
    mixed = scores.softmax(-1) @ values.repeat_interleave(2, 1)
    return self.o_proj(mixed.transpose(1, 2).reshape(rows, new, self.hidden_size)), None, past_key_value


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_copied_forward_gets_its_mask_rotary_module_and_head_counts(attention, ids, padded, device):
    model = tiny_model("llama", attention, device=device)
    need_masks_for_each_pass(model)
    for layer in model.model.layers:
        layer.self_attn.forward = MethodType(attention_of_4_37, layer.self_attn)
    for prompts in (ids, padded):
        assert_generated(tiny_model(device=device), prompts, generate(model, prompts, 3)[0])


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_mask_of_ones(attention, ids, device):
    model, allowed = tiny_model("llama", attention, device=device), torch.ones(12, 12, device=device).tril()
    need_masks_for_each_pass(model)
    legacy.enable(written_for="4.40")
    allowed[6:, 2:5] = 0
    hidden = [(allowed == 0).expand(2, 2, 12, 12)] * 3
    logits = model(ids, attention_mask=allowed.expand(2, 1, 12, 12), use_cache=False).logits
    assert_close(logits, reference_forward("llama", ids, hidden_keys=hidden).logits)


def test_the_old_arguments_of_a_mask_builder(device):
    absent_unless(importlib.util.find_spec("transformers.masking_utils"), "mask builders")
    from transformers.masking_utils import create_causal_mask

    config, hidden, positions = tiny_model().config, torch.zeros(1, 3, 32), torch.arange(3)
    inputs = {"input_embeds": hidden, "attention_mask": None, "cache_position": positions, "past_key_values": None}
    if "position_ids" in inspect.signature(create_causal_mask).parameters:
        inputs["position_ids"] = None
    for mask in (create_causal_mask(config=config, **inputs), create_causal_mask(config, *inputs.values())):
        assert torch.equal(mask[0, 0] == 0, torch.ones(3, 3, dtype=torch.bool).tril())


def test_a_model_with_masks_of_its_own_keeps_every_token(ids, device):
    need_class("DynamicSlidingWindowLayer")

    class Own(transformers.PreTrainedModel):
        def forward(self, input_ids, past_key_values):
            keys = input_ids[:, None, :, None].float()
            return past_key_values.update(keys, keys, 0)[0]

    config = tiny_model("mistral", window=4).config
    model, cache = Own(type(config)(**config.to_dict())), cache_utils.DynamicCache(config=config)
    model(ids[:, :8], past_key_values=cache)
    assert torch.equal(model(ids[:, 8:], past_key_values=cache)[:, 0, :, 0], ids.float())
    cache = cache_utils.DynamicCache(config=config)
    cache.update(*[seeded("keys", 2, 1, 8, 1)] * 2, 0)
    with pytest.raises(legacy.LegacyError, match="makes its own masks"):
        model(ids, past_key_values=cache)


def test_the_warpers_are_applied_once():
    model, settings = tiny_model(), transformers.GenerationConfig(do_sample=True, temperature=0.5, top_k=3)
    absent_unless(not hasattr(model, "_get_logits_warper"), "loss of _get_logits_warper")
    steps = [*model._get_logits_processor(settings, 1, None, None, []), *model._get_logits_warper(settings)]
    scores = transformers.LogitsProcessorList(steps)(torch.zeros(1, 1, dtype=torch.long), torch.arange(5.0)[None])
    assert scores.tolist() == [[-torch.inf, -torch.inf, 4, 6, 8]]


def test_whisper_attention_returns_the_half_that_it_used(device):
    whole = need_class("EncoderDecoderCache")(cache_utils.DynamicCache(), cache_utils.DynamicCache())
    attention = tiny_whisper(device=device).decoder.layers[0].self_attn
    _, _, half = attention(hidden_states=seeded("frames", 1, 3, 32).to(device), past_key_value=whole)
    assert half is whole.self_attention_cache


def test_a_prefill_can_be_traced(ids, device):
    class Prefill(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = tiny_model(device=device)

        def forward(self, tokens):
            return self.model(tokens, attention_mask=torch.ones_like(tokens), use_cache=True, return_dict=False)

    model = tiny_model(device=device)
    try:
        torch.jit.trace(lambda tokens: model(tokens, torch.ones_like(tokens), use_cache=False).logits, ids)
    except (RuntimeError, IndexError):
        absent_unless(False, "masks that can be traced")
    logits, layers = torch.jit.trace(Prefill(), ids.flip(1), check_trace=False)(ids)
    right = reference_forward("llama", ids)
    assert_close(logits, right.logits)
    assert_close(layers[2][0], right.layers[2][0], "keys")


def test_the_cache_class_of_a_hybrid_model(ids, device):
    need_family("lfm2")
    from transformers.models.lfm2.modeling_lfm2 import Lfm2HybridConvCache

    model = tiny_model("lfm2", device=device)
    cache, positions = Lfm2HybridConvCache(model.config, 2, torch.float32, device), torch.arange(12, device=device)
    model(ids[:, :11], past_key_values=cache, use_cache=True, cache_position=positions[:11])
    logits = model(ids[:, 11:], past_key_values=cache, use_cache=True, cache_position=positions[11:]).logits
    assert_close(logits, uncached_logits(model, ids)[:, 11:])


def test_old_code_reads_the_rope_settings_of_a_stock_configuration():
    plain = transformers.LlamaConfig(rope_theta=123.0)
    both = {"rope_type": "linear"} if importlib.util.find_spec("transformers.modeling_rope_utils") else {}
    scaled = transformers.LlamaConfig(rope_theta=123.0, rope_scaling={"type": "linear", "factor": 2.0, **both})
    assert (getattr(plain, "rope_theta", 1e4), plain.rope_scaling) == (123.0, None)
    assert (scaled.rope_scaling["type"], scaled.rope_scaling["factor"]) == ("linear", 2.0)
    plain.rope_scaling = {"type": "linear", "factor": 4.0}
    assert (plain.rope_theta, plain.rope_scaling["factor"]) == (123.0, 4.0)


def test_an_assigned_rope_theta_reaches_the_model():
    config = tiny_model().config
    config.rope_theta = 16.0
    rotary = next(part for part in transformers.LlamaModel(config).modules() if hasattr(part, "inv_freq"))
    assert rotary.inv_freq.tolist() == [1, 0.5, 0.25, 0.125]
