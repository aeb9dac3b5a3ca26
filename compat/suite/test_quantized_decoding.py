"""Models decoding on `quantized_cache`."""

import sys

import pytest
import torch
from transformers import AutoConfig

from .. import UnsupportedCacheError, quantized_cache, view
from ..testing.caches import append, random_pairs, select
from ..testing.models import decode, generate, stock_forward, tiny_model
from ..testing.oracle import assert_close, beam_options, uncached_logits
from ..testing.reference import reference_forward
from ..testing.rounding import assert_logits_rounded, assert_rounded, logit_tolerance
from ..testing.weights import PAD, token_ids
from .needs import BACKENDS, need_backend

SMALL = {"group_size": 16, "residual_length": 4}


@pytest.fixture
def hqq():
    need_backend("hqq")
    return lambda model, **options: quantized_cache(model.config, **{"bits": 8, **SMALL, **options})


def check_loop(model, cache, ids, backend, bits):
    """Given what the view says is stored, every step is exact; and what is stored is within rounding."""
    family, kv, start = model.config.model_type, view(cache), 0
    for chunk in ids.split([8, 1, 1, 1, 1, 1, 2, 3, 1], dim=1):
        expected = reference_forward(family, chunk, past=list(kv), start=start)
        assert_close(stock_forward(model, chunk, cache)[0], expected.logits)
        assert_rounded(kv, expected.layers, backend, bits)
        start += chunk.shape[1]
        assert [kv.seen_tokens, *(cache.get_seq_length(layer) for layer in range(3))] == [start] * 4


@pytest.mark.feature("quantized")
def test_a_decode_loop_on_each_model(hqq, model, device):
    check_loop(model, hqq(model, bits=4), token_ids(2, 19, device=device), "hqq", 4)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_decode_loop_on_each_backend(attention, backend, llama, eager_llama, device):
    need_backend(backend)
    model, bits = llama if attention == "sdpa" else eager_llama, 8 if backend == "fp8" else 2
    cache = quantized_cache(model.config, backend=backend, bits=bits, **({} if backend == "fp8" else SMALL))
    check_loop(model, cache, token_ids(2, 19, device=device), backend, bits)


@pytest.mark.feature("quantized")
@pytest.mark.parametrize("bits", [1, 3, 8])
def test_the_default_group_fits_any_length(hqq, llama, device, bits):
    # One row of 16 numbers for each token: hqq itself fails unless they make up groups of 64.
    cache = quantized_cache(llama.config, bits=bits, residual_length=2)
    check_loop(llama, cache, token_ids(1, 19, device=device), "hqq", bits)


@pytest.mark.feature("quantized")
def test_the_residual_is_flushed_at_the_same_steps_everywhere(hqq, llama, device):
    cache, waiting = hqq(llama), []
    for count in (8, 1, 1, 1, 1, 2, 3, 5, 1):
        residual = view(append(cache, random_pairs(count, device=device))).quantized(2).residual_keys
        waiting.append(0 if residual is None else residual.shape[2])
    assert waiting == [0, 1, 2, 3, 0, 2, 0, 0, 1]
    assert [cache.get_mask_sizes(query, 0) for query in (2, torch.arange(2))] == [(25, 0)] * 2


@pytest.mark.feature("quantized")
def test_padded_generate(hqq, model, family, padded):
    cache, pasts = hqq(model), []
    output, _ = generate(
        model, padded, 7, cache, logits_processor=[lambda _, scores: pasts.append(list(view(cache))) or scores]
    )
    # A bound on logits would not do for Mixtral, where rounding can tip the router to another expert.
    for step, (past, scores) in enumerate(zip(pasts, output.scores[1:], strict=False)):
        for row, padding in enumerate((padded == PAD).sum(1).tolist()):
            own, token = (
                select(past, rows=[row], tokens=slice(padding, None)),
                output.sequences[None, row, 12 + step, None],
            )
            assert_close(
                scores[row], reference_forward(family, token, past=own, start=12 + step - padding).logits[0, 0]
            )
    assert len(pasts) == 7
    assert_rounded(select(pasts[0], rows=[0]), reference_forward(family, padded[:1]).layers, "hqq", 8, times=2)


@pytest.mark.feature("quantized")
def test_beam_scores(hqq, llama, ids):
    # Near ties make the chosen beams differ from an exact search, but each must carry its own score.
    output, _ = generate(llama, ids, 6, hqq(llama), **beam_options(3))
    scores = uncached_logits(llama, output.sequences)[:, 11:-1].log_softmax(-1)
    assert_logits_rounded(output.sequences_scores, scores.gather(2, output.sequences[:, 12:, None]).sum((1, 2)), 8)


@pytest.mark.feature("quantized")
def test_a_sliding_model(hqq, sliding_model, ids):
    logits = decode(sliding_model, ids, hqq(sliding_model), [3, 4, 5, 6, 7, 8, 11, 12])
    assert_logits_rounded(logits, uncached_logits(sliding_model, ids), 8)


@pytest.mark.feature("quantized")
def test_the_dtype_follows_the_model_unless_it_is_given(hqq, ids, device):
    model = tiny_model("llama", device=device).to(torch.bfloat16)
    cache = hqq(model)
    logits = decode(model, ids, cache, [8, 9, 10, 11, 12])
    assert view(cache)[0][0].dtype == torch.bfloat16
    assert_logits_rounded(logits.float(), uncached_logits(model, ids).float(), 6)  # bfloat16 rounds too.
    with pytest.raises(ValueError, match=r"holds torch\.float32 keys, not torch\.bfloat16"):
        stock_forward(model, ids, hqq(model, dtype=torch.float32))


@pytest.mark.feature("quantized")
def test_the_tolerances_reject_the_known_bugs(hqq, ids):
    prefix = reference_forward("llama", ids[:, :11]).layers
    right, drifted = (reference_forward("llama", ids[:, 11:], past=prefix, start=start) for start in (11, 15))
    # 4.54's length runs ahead by the residual's size for each further layer.
    assert (right.logits - drifted.logits).abs().max() > 3 * logit_tolerance(8)
    with pytest.raises(AssertionError, match="more than rounding"):
        assert_rounded([(keys.flip(0), values) for keys, values in prefix], prefix, "hqq", 4, times=3)


@pytest.mark.feature("quantized")
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backend": "gptq"}, ValueError, "backend must be one of hqq"),
        ({"bits": 5}, ValueError, "bits must be one of"),
        ({"backend": "quanto", "bits": 8}, ValueError, r"\[2, 4\] for quanto"),
        ({"group_size": 0}, ValueError, "group_size must be 1 or more"),
        ({"group_size": 3}, ValueError, "multiple of 2"),
        ({"residual_length": -1}, ValueError, "residual_length must be 0 or more"),
        ({"backend": "fp8", "group_size": 8}, ValueError, "neither group_size"),
        ({"dtype": "float16"}, TypeError, "dtype must be"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_options(hqq, llama, options, error, message):
    with pytest.raises(error, match=message):
        quantized_cache(llama.config, **options)


@pytest.mark.feature("quantized")
def test_prompt_lookup(hqq, llama, device):
    prompt, cache = torch.arange(1, 50, device=device)[None], hqq(llama)
    output, _ = generate(llama, prompt, 6, cache, prompt_lookup_num_tokens=3, eos_token_id=PAD)
    logits = uncached_logits(llama, output.sequences)[0, 48:-1]
    assert_logits_rounded(logits.gather(1, output.sequences[0, 49:, None])[:, 0], logits.amax(1), 8)
    assert view(cache).seen_tokens >= 54


@pytest.mark.feature("quantized")
@pytest.mark.parametrize("name", ["mamba", "jamba", "t5"])
def test_models_with_other_state_are_refused(hqq, name):
    with pytest.raises(UnsupportedCacheError, match=r"cannot hold the state|decoder-only"):
        quantized_cache(AutoConfig.for_model(name))


@pytest.mark.feature("quantized")
def test_a_missing_backend_is_named(hqq, llama, monkeypatch):
    monkeypatch.setitem(sys.modules, "hqq", None)
    with pytest.raises(ModuleNotFoundError, match="pip install hqq"):
        hqq(llama)
