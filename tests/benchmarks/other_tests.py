"""A second set of a project's tests, on other models and through the Auto classes."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

IDS = torch.arange(3, 15).view(2, 6)
SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
OWN_SIZES = {"gpt2": {}, "mistral": {"intermediate_size": 64, "num_key_value_heads": 2}}


@pytest.fixture(scope="module", params=OWN_SIZES)
def model(request):
    torch.manual_seed(0)
    config = AutoConfig.for_model(request.param, **SIZES, **OWN_SIZES[request.param], initializer_range=0.3)
    return AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


@pytest.mark.parametrize("beams", [1, 2, 3])
def test_generate_is_the_same_without_a_cache(model, beams):
    options = {"max_new_tokens": 4, "num_beams": beams, "do_sample": False, "pad_token_id": 0, "eos_token_id": 63}
    options["attention_mask"] = torch.ones_like(IDS)
    assert torch.equal(model.generate(IDS, **options), model.generate(IDS, use_cache=False, **options))


def test_a_saved_model_gives_the_same_logits(model, tmp_path):
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(tmp_path)(IDS).logits, model(IDS).logits)
