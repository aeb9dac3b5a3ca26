"""`replace_attention`: one form of step and mask on every release."""

import pytest
import torch

from .. import compress, dynamic_cache, replace_attention, static_cache
from ..testing.models import FLASH, decode, stock_forward, tiny_model
from ..testing.oracle import assert_close, uncached_logits
from ..testing.reference import reference_forward
from ..testing.weights import HEADS, KV_HEADS, LAYERS, PAD
from .needs import need_static
from .policies import scattered
from .subjects import FLASH_NAME, keep_all, on_subjects

pytestmark = pytest.mark.feature("replace-attention")


def by_mask(step, hidden=False):
    keys, values = (tensor.float().repeat_interleave(HEADS // KV_HEADS, 1) for tensor in (step.keys, step.values))
    scores = step.queries.float() @ keys.mT * step.scale
    return scores.masked_fill(~step.mask | hidden, -torch.inf).softmax(-1) @ values


def without_the_second_token(step):
    return by_mask(step, (step.positions[:, :1] == 1)[:, :, None])


def right_without_the_second_token(family, ids):
    hidden = (torch.arange(12, device=ids.device) == 1).expand(1, HEADS, 12, 12)
    return reference_forward(family, ids, hidden_keys=[hidden] * LAYERS).logits


@on_subjects()
def test_the_replacement_decides_the_logits(subject, ids):
    with replace_attention(subject.model, without_the_second_token):
        logits = decode(subject.model, ids, dynamic_cache(), [8, 9, 12])
    assert_close(logits.float(), right_without_the_second_token(subject.family, ids), "logits", subject.tolerance)
    assert not subject.flash_calls


@on_subjects(["llama", "mistral"])
@pytest.mark.parametrize(("policy", "ends"), [(keep_all, [10, 11, 12]), (scattered, [8, 9, 12])])
def test_the_mask_has_padding_and_evictions(subject, padded, policy, ends):
    with replace_attention(subject.model, by_mask), compress(subject.model, policy):
        logits = decode(subject.model, padded, dynamic_cache(), ends)
    right = subject.oracle(padded, ends, policy)
    assert_close(logits.float()[padded != PAD], right[padded != PAD], "logits", subject.tolerance)


def test_the_mask_has_the_window(sliding_model, ids):
    right = uncached_logits(sliding_model, ids)
    with replace_attention(sliding_model, by_mask):
        assert_close(uncached_logits(sliding_model, ids), right)
        assert_close(decode(sliding_model, ids, dynamic_cache(config=sliding_model.config), [8, 9, 12]), right)


@on_subjects(["mistral"], [FLASH_NAME])
def test_the_mask_has_a_window_that_only_the_kernel_is_told_of(subject, ids):
    model = tiny_model("mistral", FLASH, device=ids.device, window=4)
    too_old = torch.ones(1, HEADS, 12, 12, dtype=torch.bool, device=ids.device).tril(-4)
    right = reference_forward("mistral", ids, hidden_keys=[too_old] * LAYERS).logits
    try:
        with replace_attention(model, by_mask):
            assert_close(uncached_logits(model, ids).float(), right, "logits", subject.tolerance)
    except ValueError as error:
        assert "varies by release" in str(error)  # noqa: PT017


def test_a_mask_is_never_causal_where_the_model_is_not(ids, device):
    model = tiny_model("mistral", "sdpa", device=device)
    for layer in model.model.layers:
        layer.self_attn.is_causal = False
    right = uncached_logits(model, ids)
    try:
        with replace_attention(model, by_mask):
            assert_close(uncached_logits(model, ids), right)
    except ValueError as error:
        assert "is not causal" in str(error)  # noqa: PT017


def test_a_static_cache(llama, ids):
    need_static()
    with replace_attention(llama, without_the_second_token):
        logits = decode(llama, ids, static_cache(llama.config, batch_size=2, max_tokens=20), [8, 9, 12])
    assert_close(logits, right_without_the_second_token("llama", ids))


def test_none_leaves_a_step_to_the_block_around(llama, ids):
    with replace_attention(llama, without_the_second_token), replace_attention(llama, keep_all):
        assert_close(uncached_logits(llama, ids), right_without_the_second_token("llama", ids))


def test_an_output_with_its_axes_swapped(llama, ids):
    error = pytest.raises(ValueError, match=r"layer 0: attend must return \[2, 4, 12, 8\].* not \[2, 12, 4, 8\]")
    with replace_attention(llama, lambda step: by_mask(step).transpose(1, 2)), error:
        stock_forward(llama, ids, dynamic_cache())
