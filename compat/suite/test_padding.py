"""`forward` on a padded batch: each row has the logits that it has alone."""

import copy

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, PreTrainedModel
from transformers.cache_utils import DynamicCache

from .. import UnsupportedCacheError, cache_for, dynamic_cache, forward, view
from ..testing.eviction import evicted_logits
from ..testing.models import cache_keyword, tiny_model
from ..testing.oracle import assert_close, uncached_logits
from ..testing.weights import PAD

pytestmark = pytest.mark.feature("forward")


def built(model_type, device):
    torch.manual_seed(0)
    sizes = {"vocab_size": 128, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    options = {"intermediate_size": 32, "initializer_range": 0.3, "pad_token_id": PAD, "is_decoder": True}
    config = AutoConfig.for_model(model_type, **sizes, **options)
    return AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval().requires_grad_(False).to(device)


def alone(model, rows, new):
    return torch.cat([uncached_logits(model, row[row != PAD][None])[:, -new:] for row in rows])


def filled(model, padded, **inputs):
    cache = cache_for(model)
    forward(model, cache, padded[:, :9], attention_mask=(padded[:, :9] != PAD).long(), **inputs)
    return cache


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
@pytest.mark.parametrize("repeats_the_mask", [False, True])
def test_later_steps_need_neither_mask_nor_positions(model_type, repeats_the_mask, padded):
    model = built(model_type, padded.device)
    cache, logits = filled(model, padded), []
    for stop in (10, 11, 12):
        inputs = {"attention_mask": (padded[:, :stop] != PAD).long()} if repeats_the_mask else {}
        logits.append(forward(model, cache, padded[:, stop - 1 : stop], **inputs).logits)
    assert_close(torch.cat(logits, 1), alone(model, padded, 3))


def test_positions_go_on_as_the_caller_began_them(eager_llama, padded):
    cache = filled(eager_llama, padded, position_ids=torch.arange(9, device=padded.device)[None])
    assert_close(forward(eager_llama, cache, padded[:, 9:]).logits, alone(eager_llama, padded, 3))


def test_a_model_whose_positions_do_not_start_at_0_keeps_its_own(padded):
    model = built("roberta", padded.device)
    logits = forward(model, cache_for(model), padded, attention_mask=(padded != PAD).long()).logits
    assert_close(logits[:, -3:], alone(model, padded, 3))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, dynamic_cache])
@pytest.mark.parametrize("through_a_view", [False, True] if hasattr(DynamicCache, "crop") else [True])
def test_the_padding_follows_copies_rows_and_rollbacks(eager_llama, padded, duplicate, through_a_view):
    cache, rows = duplicate(filled(eager_llama, padded)), torch.tensor([1, 1, 0], device=padded.device)
    if through_a_view:
        view(cache).reorder(rows)
        view(cache).truncate(7)
    else:
        cache.reorder_cache(rows)
        cache.crop(-2)
    assert_close(forward(eager_llama, cache, padded[rows, 7:]).logits, alone(eager_llama, padded[rows], 5))


def test_it_ends_with_the_sequence_and_is_not_guessed_after_an_edit(eager_llama, ids, padded):
    cache = filled(eager_llama, padded)
    view(cache).key_cache[-1] = view(cache).key_cache[-1] + 1
    with pytest.raises(UnsupportedCacheError, match="pass attention_mask"):
        forward(eager_llama, cache, padded[:, 9:])
    view(cache).reset()
    forward(eager_llama, cache, ids[:, :9])
    assert_close(forward(eager_llama, cache, ids[:, 9:]).logits, alone(eager_llama, ids, 3))


def test_keeping_the_last_tokens(eager_llama, padded):
    kv = view(cache := filled(eager_llama, padded))
    for layer, (keys, values) in enumerate(kv):
        kv[layer] = keys[:, :, -7:], values[:, :, -7:]
    right = evicted_logits("llama", padded, [9, 12], lambda step: list(range(2, 9)) if step.is_prefill else None)
    assert_close(forward(eager_llama, cache, padded[:, 9:]).logits, right[:, 9:])


def test_pairs_that_may_be_the_rest_of_a_window(sliding_model, ids):
    forward(sliding_model, cache := cache_for(sliding_model), ids[:, :9])
    rebuilt = dynamic_cache(list(view(cache)))
    if view(cache).stored_tokens(0) < 9:
        with pytest.raises(UnsupportedCacheError, match="longer sequence"):
            forward(sliding_model, rebuilt, ids[:, 9:10])
    else:
        assert_close(forward(sliding_model, rebuilt, ids[:, 9:10]).logits, uncached_logits(sliding_model, ids)[:, 9:10])


class CountsFrom0(PreTrainedModel):
    """It leaves positions to its caller, and its embedding is on the meta device between passes, as if offloaded."""

    config_class, _supports_cache_class = LlamaConfig, True

    def __init__(self, inner, refuses_probes):
        super().__init__(inner.config)
        self.inner, self.refuses_probes = inner, refuses_probes
        self.resting = torch.nn.Embedding(inner.config.vocab_size, 1, device="meta")

    def get_input_embeddings(self):
        return self.resting

    def forward(self, input_ids, position_ids=None, past_key_values=None, use_cache=None, return_dict=None):
        if self.refuses_probes and len(input_ids) == 1:
            raise ValueError("it needs an image")
        position_ids = torch.arange(input_ids.shape[1])[None] if position_ids is None else position_ids
        cache = {cache_keyword(self.inner): past_key_values}
        return self.inner(input_ids, position_ids=position_ids, use_cache=use_cache, **cache)


def test_a_probe_runs_on_an_offloaded_model_and_is_never_taken_for_a_no(ids):
    ids, inner = ids.cpu(), tiny_model("llama")
    forward(model := CountsFrom0(inner, refuses_probes=False), cache := cache_for(model), ids[:, :8])
    assert_close(forward(model, cache, ids[:, 8:]).logits, uncached_logits(inner, ids)[:, 8:])
    forward(model := CountsFrom0(inner, refuses_probes=True), cache := cache_for(model), ids[:, :8])
    with pytest.raises(UnsupportedCacheError, match="pass position_ids"):
        forward(model, cache, ids[:, 8:9])


@pytest.mark.parametrize("model_type", ["llama", "gpt2"])
def test_padding_that_follows_a_shared_prefix(model_type, ids):
    model, rows = built(model_type, ids.device), ids.clone()
    rows[1, 5:8] = PAD
    forward(model, cache := cache_for(model), rows[:, :5])
    forward(model, cache, rows[:, 5:11], attention_mask=(rows[:, :11] != PAD).long())
    assert_close(forward(model, cache, rows[:, 11:]).logits, alone(model, rows, 1))


def test_later_positions_that_count_the_padding(eager_llama, padded):
    inputs = {"attention_mask": (padded != PAD).long(), "position_ids": torch.arange(9, 12, device=padded.device)[None]}
    logits = forward(eager_llama, filled(eager_llama, padded), padded[:, 9:], **inputs).logits
    assert_close(logits, alone(eager_llama, padded, 3))


def test_padding_that_forward_has_not_seen(eager_llama, padded):
    cache = dynamic_cache(list(view(filled(eager_llama, padded))))
    with pytest.raises(UnsupportedCacheError, match="pass position_ids"):
        forward(eager_llama, cache, padded[:, 9:], attention_mask=(padded != PAD).long())
