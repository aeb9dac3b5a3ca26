"""MInference, unmodified. Only its GPU kernels are stand-ins."""

import functools
import sys
from unittest import mock

import pytest
import torch
from plain_methods import best, recorded_logits, reference_logits, text, window_votes
from transformers import AutoModelForCausalLM, cache_utils, pipeline

from kvcompat import legacy
from kvcompat.testing import kernel, reference_kernel, tiny_model, token_ids
from kvcompat.testing.oracle import assert_close

PROMPT, NEW_TOKENS, WINDOW, BUDGET, CHUNK = 40, 6, 4, 16, 4
IDS = token_ids(1, PROMPT)


def exact_prefill(q, k, v, vertical, slash):
    """On a prompt this short, MInference chooses every diagonal."""
    assert slash.shape[-1] == q.shape[2]
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


@pytest.fixture
def minference(installed, monkeypatch):
    # Without its dtype rule the reference kernel runs in float32, where no near tie goes the other way.
    monkeypatch.setattr(kernel, "contract", mock.Mock())
    with reference_kernel():
        if "minference" not in sys.modules:
            tiny_model("qwen2")  # So that torch and transformers have looked for the real triton.
            gpu_only = dict.fromkeys(["triton", "triton.language", "minference.cuda"], mock.MagicMock(__spec__=None))
            arange = torch.arange
            sys.modules.update(gpu_only)
            with mock.patch("torch.arange", lambda *args, device=None, **kwargs: arange(*args, **kwargs)):
                import minference  # noqa: F401
            del sys.modules["triton"], sys.modules["triton.language"]
        monkeypatch.setattr("minference.modules.minference_forward.vertical_slash_sparse_attention", exact_prefill)
        yield sys.modules["minference"]


def generate(minference, tokenizer, kv_type, **options):
    """The reported scenario: a text-generation pipeline whose Qwen2 model MInference then patches."""
    eager = tiny_model("qwen2")
    model = AutoModelForCausalLM.from_config(eager.config, attn_implementation="flash_attention_2").eval()
    model.load_state_dict(eager.state_dict())
    generator = pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")
    patch = minference.MInference(
        attn_type="minference", model_name="Qwen/Qwen2.5-7B-Instruct", kv_type=kv_type, attn_kwargs=options
    )
    generator.model = patch(generator.model)
    steps, caches = recorded_logits(model), []
    model.model.register_forward_pre_hook(
        lambda _, __, kwargs: caches.append(kwargs.get("past_key_values")), with_kwargs=True
    )
    result = generator(text(IDS), max_new_tokens=NEW_TOKENS, do_sample=False, return_tensors=True)
    return torch.tensor([result[0]["generated_token_ids"]]), torch.stack(steps), caches[-1]


def after_prompt(kept, keys):
    return [*kept, *range(PROMPT - WINDOW, keys.shape[1])]


def dense(layer, head, queries, keys):
    return list(range(keys.shape[1]))


def quest(layer, head, queries, keys):
    """Keep the chunks whose best case for this query is highest."""
    query, chunks = queries[head, -1], keys[head].split(CHUNK)
    chosen = best([(query * chunk).amax(0).sum() for chunk in chunks], BUDGET // CHUNK)
    return [token for token in range(keys.shape[1]) if token // CHUNK in chosen]


def streamingllm(layer, head, queries, keys):
    return after_prompt(range(BUDGET - WINDOW), keys)


def snapkv(layer, head, queries, keys, counts=(BUDGET - WINDOW,) * 3):
    return after_prompt(best(window_votes(queries[head], keys[head], PROMPT, WINDOW, 5), counts[layer]), keys)


PYRAMID = (24, 12, 0)  # From twice the mean budget, falling evenly.
COMPRESSING = {"window_size": WINDOW, "max_capacity_prompt": BUDGET}
METHODS = {
    "quest": (quest, {"chunk_size": CHUNK, "token_budget": BUDGET}, [PROMPT] * 3),
    "dense": (dense, {}, [PROMPT] * 3),
    "streamingllm": (streamingllm, {"n_local": WINDOW, "n_init": BUDGET - WINDOW}, [BUDGET] * 3),
    "snapkv": (snapkv, COMPRESSING, [BUDGET] * 3),
    "pyramidkv": (functools.partial(snapkv, counts=PYRAMID), COMPRESSING, [count + WINDOW for count in PYRAMID]),
}


@pytest.mark.parametrize("kv_type", METHODS)
def test_each_method_gives_the_references_logits_and_tokens(minference, tokenizer, kv_type):
    visible, options, kept = METHODS[kv_type]
    ids, logits, cache = generate(minference, tokenizer, kv_type, **options)
    expected, distance_from_dense = reference_logits("qwen2", ids[:, :-1], PROMPT, visible)
    assert_close(logits, expected[0, PROMPT - 1 :])
    assert ids[0, PROMPT:].tolist() == expected[0, PROMPT - 1 :].argmax(-1).tolist()
    assert (distance_from_dense > 0.1) == (kv_type != "dense")
    assert [keys.shape[2] - (NEW_TOKENS - 1) for keys in cache.key_cache] == kept


def test_quest_fails_on_stock_transformers_as_reported(minference, tokenizer):
    legacy.disable()
    missing = "_seen_tokens" if hasattr(cache_utils, "CacheProcessor") else "key_cache"
    with pytest.raises(AttributeError, match=f"'DynamicCacheWithRepeat' object has no attribute '{missing}'"):
        generate(minference, tokenizer, "quest")
