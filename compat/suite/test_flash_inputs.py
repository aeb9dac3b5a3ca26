"""What stock transformers hands to FlashAttention-2, up to the point where a kernel would start."""

import importlib
import importlib.util

import pytest
import torch

from ..testing.models import cache_keyword, prefilled, tiny_model
from .needs import absent_unless

pytestmark = pytest.mark.feature("flash-inputs")


@pytest.fixture
def wrapper():
    name = "transformers.integrations.flash_attention"
    absent_unless(importlib.util.find_spec(name), "shared FlashAttention-2 wrapper")
    return importlib.import_module(name)


def test_a_decode_step_covers_every_key(wrapper, ids, device):
    model = tiny_model("llama", device=device)
    cache = prefilled(model, ids)
    model.config._attn_implementation = "flash_attention_2"
    longer, position = torch.cat([ids, ids[:, :1]], 1), torch.tensor([12], device=device)
    inputs = model.prepare_inputs_for_generation(
        longer, attention_mask=torch.ones_like(longer), cache_position=position, **{cache_keyword(model): cache}
    )
    assert inputs[cache_keyword(model)] is cache
    # Most releases leave the offsets to the attention layer.
    offsets = inputs.get("cu_seq_lens_k")
    assert offsets is None or offsets.tolist() == [0, 13, 26], f"the key offsets are {offsets.tolist()}"


def test_the_wrapper_passes_on_a_model_without_sinks(wrapper, pairs, device, monkeypatch):
    attention = tiny_model("llama", device=device).model.layers[0].self_attn
    keys, values = (tensor.half() for tensor in pairs[0])
    monkeypatch.setattr(wrapper, "_flash_attention_forward", lambda queries, keys, values, *_, **__: keys - values)
    output, _ = wrapper.flash_attention_forward(attention, keys, keys, values, None)
    assert torch.equal(output, (keys - values).transpose(1, 2))
