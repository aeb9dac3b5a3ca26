"""`cache_for` and `forward` on models that take their cache in each of the known forms."""

import copy
import functools
import io
import logging
import pickle
import types
import warnings
from contextlib import suppress

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.modeling_outputs import CausalLMOutputWithPast

from .. import ListCache, UnsupportedCacheError, cache_for, cache_keyword, dynamic_cache, forward, static_cache, view
from ..testing.models import tiny_model
from ..testing.oracle import assert_close, assert_layers
from ..testing.weights import seeded
from .needs import need_family, need_static

pytestmark = pytest.mark.feature("forward")

_USUAL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_HALVES = {"layers": 2, "attention_heads": 4, "ffn_dim": 32}
_BART = {"d_model": 32, **{f"{half}_{name}": _HALVES[name] for half in ("encoder", "decoder") for name in _HALVES}}
_SIZES = {
    "llama": {**_USUAL, "intermediate_size": 32},  # It swaps the cache on 4.38-4.40.
    "gpt2": _USUAL,  # Tuples, up to 4.51.
    "bloom": _USUAL,  # Tuples with rows and heads on one axis, up to 4.43.
    "bart": _BART,
    "marian": _BART,  # As a decoder alone.
    "gpt_neo": {"hidden_size": 32, "num_layers": 2, "num_heads": 4, "attention_types": [[["global", "local"], 1]]},
    "bert": {**_USUAL, "intermediate_size": 32, "is_decoder": True},  # It attends to a static cache's empty part.
    "electra": {**_USUAL, "intermediate_size": 32, "is_decoder": True},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "jamba": {
        **_USUAL,
        **{"intermediate_size": 32, "num_key_value_heads": 2, "num_experts": 2, "use_mamba_kernels": False},
        **{"attn_layer_period": 2, "attn_layer_offset": 1},
    },
}
_WITH_STATE = [pytest.param(kind, marks=pytest.mark.feature("forward-state")) for kind in ("mamba", "jamba")]
each_form = pytest.mark.parametrize("kind", ["llama", "gpt2", "bloom", "bart", *_WITH_STATE])


@functools.cache
def tiny(kind, device):
    need_family(kind)
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=64, pad_token_id=0, bos_token_id=1, eos_token_id=2, **_SIZES[kind])
    model = (AutoModelForSeq2SeqLM if kind == "bart" else AutoModelForCausalLM).from_config(config)
    for name, weight in model.eval().requires_grad_(False).named_parameters():
        if weight.ndim == 2 and "A_log" not in name:
            weight.copy_(seeded(name, *weight.shape) / weight.shape[1] ** 0.5)
    return model.to(device)


def inputs(model, ids, start=0, stop=None):
    new = ids[:, start:stop]
    return (
        {"input_ids": ids.flip(1), "decoder_input_ids": new} if model.config.is_encoder_decoder else {"input_ids": new}
    )


def check_goes_on(model, cache, ids, start, ends):
    right = model(**inputs(model, ids), use_cache=False).logits
    for first, stop in zip([start, *ends], ends, strict=False):
        output = forward(model, cache, **inputs(model, ids, first, stop))
        assert_close(output.logits, right[:, first:stop])
        assert getattr(output, cache_keyword(model)) is cache


def filled(model, ids, tokens=6):
    forward(model, cache := cache_for(model), **inputs(model, ids, 0, tokens))
    return cache


@each_form
def test_a_loop_on_one_cache(kind, ids, device):
    model = tiny(kind, device)
    check_goes_on(model, cache_for(model), ids, 0, [5, 6, 10, 11])


@each_form
def test_reorder_copy_and_reset(kind, ids, device):
    model, rows = tiny(kind, device), [1, 0, 1]
    kv = view(cache := cache_for(model))  # A view from before the first pass stays live.
    check_goes_on(model, cache, ids, 0, [6])
    twin, unpickled = dynamic_cache(cache), pickle.loads(pickle.dumps(cache))
    kv.reorder(rows)
    check_goes_on(model, cache, ids[rows], 6, [7, 8])
    for other in (twin, unpickled):
        check_goes_on(model, other, ids, 6, [7])
    kv.reset()
    check_goes_on(model, cache, ids[:1].flip(1), 0, [5, 6])


@pytest.mark.parametrize("kind", ["gpt2", "bart"])
def test_truncating(kind, ids, device):
    model = tiny(kind, device)
    view(cache := filled(model, ids)).truncate(3)
    check_goes_on(model, cache, ids, 3, [4, 7])


@pytest.mark.parametrize("kind", _WITH_STATE)
def test_state_is_never_rolled_back(kind, ids, device):
    model = tiny(kind, device)
    kv = view(cache := filled(model, ids))
    assert kv.attention_layers == ([1] if kind == "jamba" else [])
    for use in (lambda: kv.truncate(3), kv.to_tuple):
        with pytest.raises(UnsupportedCacheError):
            use()
    with pytest.raises(UnsupportedCacheError, match="cache_for"):
        forward(model, dynamic_cache(), ids)
    check_goes_on(model, cache, ids, 6, [7])


@pytest.mark.parametrize("kind", _WITH_STATE)
def test_state_takes_a_whole_mask_and_no_later_padding(kind, ids, device):
    model, mask = tiny(kind, device), torch.ones_like(ids)
    cache, right = filled(model, ids), model(ids, use_cache=False).logits
    assert_close(forward(model, cache, ids[:, 6:7], attention_mask=mask[:, :7]).logits, right[:, 6:7])
    mask[0, 7] = 0
    with pytest.raises(UnsupportedCacheError, match="only the first pass"):
        forward(model, cache, ids[:, 7:], attention_mask=mask)


@pytest.mark.feature("forward-state")
def test_a_state_is_kept_in_16_bits(ids, device):
    model = copy.deepcopy(tiny("mamba", device)).half()
    cache, twin = filled(model, ids), filled(model, ids)
    right = torch.cat([forward(model, twin, ids[:, token, None]).logits for token in range(6, 12)], 1)
    assert_close(forward(model, cache, ids[:, 6:]).logits.float(), right.float(), tolerance=0.02)


def test_a_model_that_would_ignore_the_cache_is_refused(ids, device):
    model = copy.deepcopy(tiny("llama", device))
    cache = filled(model, ids)
    model.gradient_checkpointing_enable()
    with pytest.raises(UnsupportedCacheError, match="gradient checkpointing"):
        forward(model.train(), cache, ids[:, 6:])
    check_goes_on(model.eval(), cache, ids, 6, [7])
    model.active_peft_config = types.SimpleNamespace(is_prompt_learning=True)
    with pytest.raises(UnsupportedCacheError, match="virtual tokens"):
        forward(model, cache, ids[:, 7:])


def test_a_model_with_a_wrong_mask_for_several_tokens(ids, device):
    model = tiny("electra", device)
    check_goes_on(model, cache_for(model), ids, 0, [5, 9, 10])


class OwnAxes(transformers.PreTrainedModel):
    """Like ChatGLM and the first Qwen, it has an order of axes of its own, and leaves positions to its caller."""

    config_class = transformers.PretrainedConfig

    def __init__(self, axes):
        super().__init__(transformers.PretrainedConfig())
        self.axes, self.tokens = axes, torch.nn.Embedding.from_pretrained(seeded("tokens", 64, 12))

    def get_input_embeddings(self):
        return self.tokens

    def forward(self, input_ids, position_ids=None, past_key_values=None, use_cache=None, return_dict=None):
        new = input_ids.shape[1]
        positions = torch.arange(new, device=input_ids.device) if position_ids is None else position_ids
        keys = (self.tokens(input_ids) * (1 + positions[..., None])).unflatten(2, (3, 4))
        if past_key_values:
            keys = torch.cat([torch.einsum(f"{self.axes}->bthd", past_key_values[0][0]), keys], 1)
        layer = (torch.einsum(f"bthd->{self.axes}", keys),) * 2
        return CausalLMOutputWithPast(logits=keys.flatten(2).cumsum(1)[:, -new:], past_key_values=(layer,))


@pytest.mark.parametrize("axes", ["tbhd", "bthd"])
def test_code_with_axes_of_its_own(axes, ids, device):
    model = OwnAxes(axes).eval().to(device)
    check_goes_on(model, cache := cache_for(model), ids, 0, [5, 6])
    view(cache).reorder([1, 0])
    check_goes_on(model, cache, ids[[1, 0]], 6, [7, 10])
    with pytest.raises(UnsupportedCacheError, match="form of its own"):
        view(cache)[0]


@pytest.mark.feature("forward-static")
def test_a_loop_on_a_static_cache(ids, device):
    need_static()
    model = tiny("llama", device)
    check_goes_on(model, static_cache(model.config, batch_size=2, max_tokens=32), ids, 0, [6, 7, 9])


@pytest.mark.parametrize("kind", ["gpt2", "bert"])
def test_a_static_cache_is_right_or_refused(kind, ids, device):
    model = tiny(kind, device)
    with suppress(UnsupportedCacheError):
        check_goes_on(model, static_cache(model.config, batch_size=2, max_tokens=32), ids, 0, [6, 7, 8])


def test_a_wrapper_that_knows_no_cache_objects(ids, device):
    need_family("fuyu")
    sizes = {"vocab_size": 64, "intermediate_size": 32, **_USUAL}
    config = AutoConfig.for_model("fuyu", text_config={"model_type": "persimmon", **sizes}, **sizes)
    model = transformers.FuyuForCausalLM(config).eval().requires_grad_(False).to(device)
    check_goes_on(model, cache_for(model), ids, 0, [6, 7, 9])


def test_a_tuple_never_hides_that_tokens_left_the_window(ids, device):
    model = tiny_model("mistral", device=device, window=4)
    with suppress(UnsupportedCacheError):
        assert view(dynamic_cache(view(filled(model, ids, 9)).to_tuple())).seen_tokens == 9


def evict(cache, kept):
    kv = view(cache)
    for layer in kv.attention_layers:
        keys, values = kv[layer]
        kv[layer] = keys[:, :, kept], values[:, :, kept]
    return cache


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_positions_follow_an_eviction(kind, ids, device):
    model, mask = tiny(kind, device), torch.ones_like(ids)
    mask[:, 1:4] = 0
    cache, whole = evict(filled(model, ids), [0, 4, 5]), filled(model, ids)
    for start, stop in ((6, 7), (7, 8)):
        right = forward(model, whole, ids[:, start:stop], attention_mask=mask[:, :stop]).logits
        found = forward(model, cache, ids[:, start:stop], attention_mask=torch.ones_like(ids[:, :stop])).logits
        assert_close(found, right)
    assert (view(cache).seen_tokens, view(cache).stored_tokens(0)) == (8, 5)
    with pytest.raises(UnsupportedCacheError, match="padding"):
        forward(model, cache, ids[:, 8:9], attention_mask=mask[:, :9])


def test_a_model_that_counts_positions_itself_is_refused_after_an_eviction(ids, device):
    model = tiny("marian", device)
    cache = evict(filled(model, ids), [0, 4, 5])
    with pytest.raises(UnsupportedCacheError, match="after an eviction"):
        forward(model, cache, ids[:, 6:7])
    assert view(cache).stored_tokens(0) == 3


@pytest.mark.parametrize("kind", ["gpt2", "bart"])
def test_a_tuple_and_back(kind, ids, device):
    model = tiny(kind, device)
    layers = view(filled(model, ids)).to_tuple()
    assert [[tensor.shape[2] for tensor in layer] for layer in layers] == [
        [6, 6, 12, 12][: 4 if kind == "bart" else 2]
    ] * 2
    check_goes_on(model, dynamic_cache(layers), ids, 6, [7, 9])


def test_prefix_tunings_stacked_tensors_get_gradients(ids, device):
    model = tiny("gpt2", device)
    pairs = view(filled(model, ids)).to_tuple()
    table = torch.stack([tensor for pair in pairs for tensor in pair]).requires_grad_()
    assert_layers(view(cache := dynamic_cache(table.split(2))), pairs)
    logits = forward(model, cache, ids[:, 6:]).logits
    assert_close(logits, model(ids, use_cache=False).logits[:, 6:])
    logits.square().sum().backward()
    assert (table.grad.flatten(1).abs().sum(1) > 0).all()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_generate_takes_the_cache_quietly_or_refuses_it(kind, ids, device, monkeypatch):
    model = tiny(kind, device)
    log = io.StringIO()
    monkeypatch.setattr(logging.getLogger("transformers"), "handlers", [logging.StreamHandler(log)])
    options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 3, "min_new_tokens": 3}
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tokens = model.generate(ids, **{cache_keyword(model): cache_for(model)}, **options)
    except UnsupportedCacheError:
        assert not getattr(model, "_supports_cache_class", False)
    else:
        assert_close(tokens, model.generate(ids, **options), "tokens")
        assert "`past_key_values` is deprecated" not in log.getvalue() + "".join(str(found.message) for found in caught)


def test_a_custom_cache_is_used_or_refused(ids, device):
    layers = []

    class Noting(ListCache):
        def update(self, keys, values, layer, cache_kwargs=None):
            layers.append(layer)
            return super().update(keys, values, layer)

    try:
        check_goes_on(tiny("gpt2", device), Noting(), ids, 0, [6])
    except UnsupportedCacheError:
        layers.append("refused")
    assert layers in ([0, 1], ["refused"])


def test_bad_input_leaves_the_cache_as_it_was(ids, device):
    model = tiny("gpt2", device)
    cache = filled(model, ids)
    for error, match, given in [
        (TypeError, "second argument", {"input_ids": ids, "past_key_values": cache}),
        (ValueError, "use_cache", {"input_ids": ids, "use_cache": False}),
        (ValueError, "needs input_ids", {}),
        (ValueError, "only the 12 new", {"input_ids": ids, "attention_mask": torch.ones_like(ids)}),
        (ValueError, "2 axes", {"input_ids": ids[0]}),
    ]:
        with pytest.raises(error, match=match):
            forward(model, cache, **given)
    with pytest.raises(UnsupportedCacheError, match="read-only"):
        forward(model, view(cache).to_tuple(), ids)
    check_goes_on(model, cache, ids, 6, [7])


def test_gpt_neo_gets_no_static_cache(device):
    with pytest.raises(UnsupportedCacheError, match="StaticCache"):
        static_cache(tiny("gpt_neo", device).config, batch_size=2, max_tokens=512)
