"""Libraries that patch the attention class of one backend, as SnapKV, KVCache-Factory and LongLM do."""

import functools
import importlib
import sys
from types import MethodType

import pytest
import torch
import transformers
from transformers.cache_utils import DynamicCache

from ..testing.eviction import evicted_logits
from ..testing.models import generate, tiny_model
from ..testing.oracle import assert_close, assert_generated, uncached_logits
from ..testing.weights import HEAD_DIM
from .needs import absent_unless

pytestmark = pytest.mark.feature("legacy")

FLASH, HALF_PRECISION = "flash_attention_2", 0.05


@pytest.fixture
def library(legacy_mode):
    name = f"{__package__}.legacy_cases._patching_library"
    sys.modules.pop(name, None)  # What it imports depends on legacy mode.
    return importlib.import_module(name)


@pytest.fixture
def patch(legacy_mode):
    """It is undone before legacy mode ends."""
    with pytest.MonkeyPatch.context() as patch:
        yield patch


def assert_evicts(model, library, prompts, tolerance):
    def keep_the_end(step):
        return list(range(step.keys.shape[2]))[-library.KEPT :] if step.is_prefill else None

    for prompt in prompts:
        output, length = generate(model, prompt, 3)[0], prompt.shape[1]
        whole = output.sequences[:, :-1]
        is_real = torch.cat([prompt != 0, torch.ones_like(whole[:, length:]).bool()], 1)
        right = evicted_logits(model.config.model_type, whole, [length, length + 2], keep_the_end, is_real)
        assert_close(torch.stack(output.scores, 1).float(), right[:, length - 1 :], tolerance=tolerance)


@pytest.mark.parametrize("family", ["llama", "mistral"])
@torch.no_grad()
def test_a_patch_of_the_flash_class_with_a_helper_for_tuples(family, library, patch, flash_calls, ids, padded):
    from transformers.models.llama.modeling_llama import LlamaFlashAttention2
    from transformers.models.mistral.modeling_mistral import MistralFlashAttention2

    plain = tiny_model(family, "sdpa", device=ids.device)
    right = uncached_logits(plain, ids)
    flash_class = {"llama": LlamaFlashAttention2, "mistral": MistralFlashAttention2}[family]
    patch.setattr(flash_class, "forward", library.flash_forward)
    assert_close(uncached_logits(plain, ids), right)
    patch.setattr(type(plain), "prepare_inputs_for_generation", library.prepare_with_tuples)
    model = tiny_model(family, FLASH, device=ids.device)
    assert [isinstance(one.model.layers[0].self_attn, flash_class) for one in (model, plain)] == [True, False]
    assert_evicts(model, library, [ids[:1], ids[1:, :9], padded], HALF_PRECISION)


@torch.no_grad()
def test_a_mask_goes_on_counting_after_an_eviction(library, patch, ids, padded):
    absent_unless(hasattr(DynamicCache, "crop"), "generate that makes a cache object")
    model = tiny_model("llama", "eager", device=ids.device)
    patch.setattr(type(model.model.layers[0].self_attn), "forward", library.eager_forward)
    patch.setattr(type(model), "prepare_inputs_for_generation", library.prepare_with_positions)
    assert_evicts(model, library, [ids[:1], padded], 2e-4)


@pytest.mark.parametrize("attention", ["eager", "sdpa", FLASH])
@torch.no_grad()
def test_a_patch_of_the_plain_class_is_for_eager_attention(attention, library, patch, flash_calls, ids):
    from transformers.models.llama import modeling_llama

    ids = ids[:1]  # On 4.54 stock FlashAttention-2 takes a batch without a mask for one packed row.
    model, expected = tiny_model("llama", attention, device=ids.device), tiny_model("llama", device=ids.device)
    absent_unless(attention != FLASH or transformers.__version__ != "5.6.0", "FlashAttention-2 that runs")
    for layer in expected.model.layers:
        layer.self_attn.q_proj.weight *= 2 if attention == "eager" else 1
    right = uncached_logits(expected, ids)
    library.sharpen(patch, modeling_llama)
    assert_close(model(ids, use_cache=False).logits.float(), right, tolerance=HALF_PRECISION)


@torch.no_grad()
def test_a_forward_that_is_bound_to_layers_and_looks_up_the_rows_of_its_mask(library, padded):
    model = tiny_model("llama", "eager", device=padded.device)
    forward = functools.partial(library.forward_for_a_square_mask, scale=HEAD_DIM**-0.5)
    for layer in model.model.layers:
        layer.self_attn.forward = MethodType(forward, layer.self_attn)
    assert_generated(tiny_model("llama", "eager", device=padded.device), padded, generate(model, padded, 3)[0])


@pytest.mark.parametrize("through_type", [False, True])
@torch.no_grad()
def test_a_patch_of_the_sdpa_class_stays_when_attention_weights_are_asked_for(through_type, patch, ids):
    from transformers.models.llama.modeling_llama import LlamaSdpaAttention

    halved, model = (tiny_model("llama", "sdpa", device=ids.device) for _ in range(2))
    for layer in halved.model.layers:
        layer.self_attn.o_proj.weight /= 2
    right, attention = uncached_logits(halved, ids), model.model.layers[0].self_attn
    with_weights = halved(ids, use_cache=False, output_attentions=True).logits
    absent_unless(torch.allclose(with_weights, right, atol=1e-3), "causal mask when sdpa falls back")  # As on 4.40.
    stock = type(attention).forward

    def forward(self, *args, **kwargs):
        output, weights, past_key_value = stock(self, *args, **kwargs)
        return output / 2, weights, past_key_value

    if through_type:
        patch.setattr(type(attention), "forward", forward)
    else:
        patch.setattr(LlamaSdpaAttention, "forward", forward)
    for are_wanted in (False, True):
        assert_close(model(ids, use_cache=False, output_attentions=are_wanted).logits, right)
