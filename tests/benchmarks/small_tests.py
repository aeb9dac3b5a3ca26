"""Twenty tests such as a downstream project has, which pass on every release with no shim."""

import pytest
import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

IDS = torch.arange(3, 15)[None]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3)
    return LlamaForCausalLM(config).eval().requires_grad_(False)


@pytest.mark.parametrize("length", range(1, 9))
def test_update(length):
    cache, keys = DynamicCache(), torch.randn(1, 2, length + 1, 4)
    cache.update(keys[:, :, :1], -keys[:, :, :1], 0)
    assert torch.equal(cache.update(keys[:, :, 1:], -keys[:, :, 1:], 0)[1], -keys)


@pytest.mark.parametrize("length", range(2, 10))
def test_decode(model, length):
    past = model(IDS[:, :length], use_cache=True).past_key_values
    step = model(IDS[:, length : length + 1], past_key_values=past, use_cache=True).logits[:, -1]
    torch.testing.assert_close(step, model(IDS[:, : length + 1]).logits[:, -1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("length", range(4, 8))
def test_generate(model, length):
    expected = IDS[:, :length]
    for _ in range(3):
        expected = torch.cat([expected, model(expected).logits[:, -1:].argmax(-1)], 1)
    options = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0, "eos_token_id": 64}
    assert model.generate(IDS[:, :length], **options).tolist() == expected.tolist()
