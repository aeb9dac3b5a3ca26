"""What transformers used to do by default, and does for old code again."""

import copy
import functools
import importlib.util
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from transformers.cache_utils import DynamicCache

from .. import legacy
from ..testing.models import decode, tiny_model
from ..testing.oracle import assert_close, uncached_logits
from .needs import absent_unless, need_class, need_family

pytestmark = [pytest.mark.feature("legacy"), pytest.mark.usefixtures("written_for_4_44")]

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.fixture
def written_for_4_44():
    legacy.enable(written_for="4.44", packages=[__name__])
    with torch.no_grad():
        yield
    legacy.disable()


def built(model_type, device, **options):
    config = transformers.AutoConfig.for_model(model_type, **SIZES, pad_token_id=0, initializer_range=0.3, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval().to(device)


def test_gemma_scales_the_embeddings_that_it_is_given(ids):
    need_family("gemma2")
    model = built("gemma", ids.device, head_dim=8, num_key_value_heads=2)
    embedding, right = model.get_input_embeddings(), model(ids, use_cache=False).logits
    for embeddings in (embedding.weight[ids], embedding(ids)):
        assert_close(model(inputs_embeds=embeddings, use_cache=False).logits, right)
    options = {"max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True, "do_sample": False}
    assert_close(model.generate(inputs_embeds=embedding(ids), **options).scores[0], right[:, -1])

    class Wrapper(torch.nn.Sequential):
        def forward(self, ids):
            return self[0](ids)

    stock = model.forward
    model.forward = functools.wraps(stock)(lambda **inputs: stock(**inputs))
    assert_close(model.generate(inputs_embeds=embedding(ids), **options).scores[0], right[:, -1])
    model.set_input_embeddings(Wrapper(embedding))
    assert_close(model(input_ids=ids, use_cache=False).logits, right)


def test_sdpa_gives_attention_weights(ids):
    model, eager = (tiny_model("llama", attention, device=ids.device) for attention in ("sdpa", "eager"))
    need_class("QuantizedCache")
    for_others = []

    def ask(*_):
        with ThreadPoolExecutor(1) as pool:
            for_others.append(pool.submit(getattr, model.config, "_attn_implementation").result())

    model.model.norm.register_forward_hook(ask)
    found, right = (torch.stack(one(ids, output_attentions=True).attentions) for one in (model, eager))
    assert_close(found, right)
    assert [*for_others, model.config._attn_implementation] == ["sdpa", "sdpa"]


def test_loading_gives_float32_and_keeps_what_a_patched_constructor_made(tmp_path, ids):
    from transformers.models.llama.modeling_llama import LlamaMLP

    absent_unless(importlib.util.find_spec("transformers.initialization"), "loading on the meta device alone")
    model, construct, forward = tiny_model(device=ids.device).bfloat16(), LlamaMLP.__init__, LlamaMLP.forward
    model.save_pretrained(tmp_path)

    def with_gains(mlp, config):
        construct(mlp, config)
        mlp.gain = torch.nn.Parameter(torch.full((1, config.hidden_size), 4.0))
        mlp.register_buffer("loss", torch.tensor(0.25), persistent=False)

    right = uncached_logits(type(model).from_pretrained(tmp_path, dtype=torch.float32).to(ids.device), ids)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LlamaMLP, "__init__", with_gains)
        patch.setattr(LlamaMLP, "forward", lambda mlp, hidden: forward(mlp, hidden) * mlp.gain * mlp.loss)
        assert_close(uncached_logits(type(model).from_pretrained(tmp_path).to(ids.device), ids), right)


def test_a_registered_attention_function_gets_its_mask(padded):
    def attend(module, query, key, value, attention_mask, scaling, **kwargs):
        key, value = (tensor.repeat_interleave(module.num_key_value_groups, 1) for tensor in (key, value))
        scores = query @ key.mT * scaling + (0 if attention_mask is None else attention_mask[..., : key.shape[2]])
        return (scores.softmax(-1) @ value).transpose(1, 2), None

    absent_unless(hasattr(transformers, "AttentionInterface"), "AttentionInterface")
    transformers.AttentionInterface.register("plain_softmax", attend)
    models = (tiny_model("llama", attention, device=padded.device) for attention in ("plain_softmax", "eager"))
    assert_close(*(model(padded, attention_mask=(padded != 0).long()).logits[:, 4:] for model in models))


def test_an_override_of_modernberts_masks_is_called(ids):
    absent_unless(hasattr(transformers, "ModernBertModel"), "ModernBERT")

    class TwoTexts(transformers.ModernBertModel):
        def _update_attention_mask(self, attention_mask, output_attentions):
            text = torch.arange(attention_mask.shape[1], device=ids.device) // 6
            return ((text[:, None] != text) * torch.finfo(torch.float32).min)[None, None].expand(2, 1, 1, -1, -1)

    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
    options = {"reference_compile": False, "attn_implementation": "eager", "initializer_range": 0.3}
    config = transformers.ModernBertConfig(**SIZES, **tokens, **options)
    model, stock = (kind(config).eval().to(ids.device) for kind in (TwoTexts, transformers.ModernBertModel))
    stock.load_state_dict(model.state_dict())
    assert_close(model(ids[:1])[0][:, :6], stock(ids[:1, :6])[0])


def test_a_decoder_that_is_built_by_hand(ids):
    from transformers.models.t5.modeling_t5 import T5Stack

    need_class("DynamicSlidingWindowLayer")
    config = transformers.T5Config(vocab_size=64, d_model=32, d_kv=8, d_ff=32, num_layers=2, num_heads=4)
    stock, own = transformers.T5Model(config).eval().to(ids.device), copy.deepcopy(config)
    own.is_decoder, own.is_encoder_decoder = True, False
    decoder = T5Stack(own, stock.shared).eval().to(ids.device)
    decoder.block.load_state_dict(stock.decoder.block.state_dict())
    memory = {"encoder_hidden_states": stock.encoder(ids)[0]}
    past = decoder(ids[:, :8], **memory).past_key_values
    right = stock(ids, decoder_input_ids=ids, use_cache=False)[0]
    assert_close(decoder(ids[:, 8:], past_key_values=past, **memory)[0], right[:, 8:])


def test_settings_for_generation_have_their_defaults():
    settings = transformers.GenerationConfig(top_k=7)
    assert (settings.use_cache, settings.num_beams, settings.top_k) == (True, 1, 7)


def test_a_list_that_was_assigned_or_kept_is_the_caches_own(ids):
    need_class("DynamicSlidingWindowLayer")
    model, cache = tiny_model(device=ids.device), DynamicCache()
    decode(model, ids, cache, [12])
    cache.key_cache = keys = list(cache.key_cache)
    cache.value_cache = values = list(cache.value_cache)
    keys[:], values[:] = ([tensor[:, :, :8] for tensor in side] for side in (keys, values))
    assert_close(model(ids[:, 8:10], past_key_values=cache).logits, uncached_logits(model, ids)[:, 8:10])
    kept = cache.key_cache
    for layer in range(len(kept)):
        cache.update(keys[layer][:, :, :1], values[layer][:, :, :1], layer)
    assert [torch.stack(side).shape[3] for side in (kept, keys)] == [11, 11]


def test_a_star_import_brings_what_the_file_uses(tmp_path):
    source = "from transformers.models.llama.modeling_llama import *\nlogger = 1\nfound = repeat_kv, nn, math, logger"
    (path := tmp_path / "starred.py").write_text(source)
    exec(compile(source, path, "exec"), names := {"__name__": f"{__name__}.starred"})
    stock = transformers.models.llama.modeling_llama.repeat_kv
    assert names["found"] == (stock, torch.nn, importlib.import_module("math"), 1)
