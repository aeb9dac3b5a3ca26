"""Stock transformers' own FlashAttention-2 code, against eager attention."""

import pytest
import torch

from .. import dynamic_cache, quantized_cache, static_cache, view
from ..testing.families import ON_EVERY_RELEASE
from ..testing.models import FLASH, forward, generate_real_tokens, prefilled, tiny_model
from ..testing.oracle import beam_options, uncached_logits
from ..testing.reference import reference_forward
from ..testing.rounding import logit_tolerance
from ..testing.weights import KV_HEADS, LAYERS, PAD
from .needs import both_ways, need_backend, need_static
from .subjects import keep_all, shared_model

# Whether keys beyond cu_seqlens_k matter is for the logits to show.
pytestmark = [
    pytest.mark.feature("flash"),
    pytest.mark.launches_flash,
    pytest.mark.filterwarnings("ignore:cu_seqlens_k"),
]


def on(*families):
    return pytest.mark.parametrize("subject", [f"{family}-flash" for family in families], indirect=True)


each_family = on(*ON_EVERY_RELEASE)


def check_loop(subject, ids, ends):
    mask, eager = (ids != PAD).long(), shared_model(subject.family, "eager", device=ids.device.type)
    positions, cache, chunks = (mask.cumsum(1) - 1).clamp(min=0), dynamic_cache(), []
    for start, stop in zip([0, *ends], ends, strict=False):
        inputs = {} if mask.all() else {"attention_mask": mask[:, :stop], "position_ids": positions[:, start:stop]}
        logits, cache = forward(subject.model, ids[:, start:stop], cache, **inputs)
        chunks.append(logits)
    for row, logits in zip(ids, torch.cat(chunks, 1), strict=True):
        subject.assert_close(logits[row != PAD], uncached_logits(eager, row[row != PAD][None])[0])


@on("llama")
def test_prefill_an_unpadded_batch(subject, ids):
    check_loop(subject, ids, [12])


@each_family
def test_a_forward_on_a_filled_cache(subject, ids):
    check_loop(subject, ids[:1], [7, 8, 11, 12])


@on("llama")
def test_a_padded_decode_loop(subject, padded):
    check_loop(subject, padded, [10, 11, 12])
    assert set(subject.flash_calls) == {"flash_attn_varlen_func"}


@on("llama", "mistral")
def test_a_padded_continuation(subject, padded):
    check_loop(subject, padded, [9, 12])


@on("llama")
def test_generate_one_row(subject, ids):
    subject.assert_generated(generate_real_tokens(subject.model, ids[:1], 4)[0], keep_all)


@on("llama")
def test_generate_an_unpadded_batch(subject, ids):
    subject.assert_generated(generate_real_tokens(subject.model, ids, 4)[0], keep_all)


@each_family
def test_generate_a_padded_batch(subject, padded):
    subject.assert_generated(generate_real_tokens(subject.model, padded, 4)[0], keep_all)


@on("llama")
def test_generate_with_padded_beams(subject, padded):
    subject.assert_generated(generate_real_tokens(subject.model, padded, 4, **beam_options(3))[0], keep_all)


# Llama's own bugs with a given cache would hide those of these two.
@on("mistral")
def test_generate_from_a_filled_cache(subject, ids):
    cache = prefilled(subject.model, ids[:1, :7])
    subject.assert_generated(generate_real_tokens(subject.model, ids[:1], 4, cache)[0], keep_all)


@on("mistral")
def test_generate_on_a_cache_shortened_by_hand(subject, ids):
    cache, kept = dynamic_cache(), [0, 1, 9, 10, 11]

    def shorten_after_prefill(so_far, scores):
        for layer, (keys, values) in enumerate(view(cache) if so_far.shape[1] == 12 else ()):
            view(cache)[layer] = keys[:, :, kept], values[:, :, kept]
        return scores

    output, _ = generate_real_tokens(subject.model, ids[:1], 4, cache, logits_processor=[shorten_after_prefill])
    subject.assert_generated(output, lambda step: kept if step.is_prefill else None)


@pytest.mark.feature("flash-quantized")
@on("llama")
@pytest.mark.parametrize("rows", ["unpadded", "padded"])
def test_a_quantized_cache(rows, subject, ids, padded):
    need_backend("hqq")
    cache = quantized_cache(subject.model.config, bits=8, group_size=16, residual_length=2)
    prompts, subject.tolerance = padded if rows == "padded" else ids, logit_tolerance(8)
    subject.assert_generated(generate_real_tokens(subject.model, prompts, 4, cache)[0], keep_all)


@pytest.mark.feature("flash-static")
@on("llama")
@pytest.mark.parametrize("rows", ["one", "unpadded", "padded"])
@both_ways
def test_a_static_cache(way, rows, subject, ids, padded):
    need_static()
    prompts = {"one": ids[:1], "unpadded": ids, "padded": padded}[rows]
    model = tiny_model("llama", FLASH, device=ids.device)  # generate leaves its static cache on the model.
    cache = static_cache(model.config, batch_size=len(prompts), max_tokens=20) if way == "shimmed" else None
    options = {"cache_implementation": "static"} if way == "stock" else {}
    try:
        output, _ = generate_real_tokens(model, prompts, 4, cache, **options)
    except ValueError as error:
        if "not compatible with `attn_implementation" not in str(error):
            raise
        pytest.skip("absent: this release refuses a static cache under FlashAttention-2")
    subject.assert_generated(output, keep_all)


@pytest.mark.feature("flash-sliding")
@on("mistral")
def test_a_sliding_window(subject, ids):
    window, model = 4, tiny_model("mistral", FLASH, device=ids.device, window=4)
    output, _ = generate_real_tokens(model, ids[:1], 4)
    tokens = output.sequences.shape[1]
    too_old = torch.ones(1, KV_HEADS, tokens, tokens, dtype=torch.bool, device=ids.device).tril(-window)
    expected = reference_forward("mistral", output.sequences, hidden_keys=[too_old] * LAYERS).logits[:, 11:-1]
    subject.assert_close(torch.stack(output.scores, 1)[..., PAD + 1 :], expected[..., PAD + 1 :])
