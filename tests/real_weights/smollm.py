"""The shims under a `pipeline` with trained weights. `nox -s real-weights` runs this; it downloads 270 MB."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from kvcompat import ListCache, dynamic_cache, quantized_cache, static_cache, view
from kvcompat.testing.models import cache_keyword

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 16


@pytest.fixture(scope="module")
def generator():
    model = AutoModelForCausalLM.from_pretrained(NAME).float().requires_grad_(False)
    return pipeline("text-generation", model=model, tokenizer=AutoTokenizer.from_pretrained(NAME), device="cpu")


def prompt_for(generator, question):
    chat = [{"role": "user", "content": question}]
    return generator.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)


def answer(generator, question, cache):
    """Return the text, and for each token how far its uncached logit is below the best one."""
    prompt = prompt_for(generator, question)
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, cache_keyword(generator.model): cache}
    ids = torch.tensor(generator(prompt, return_tensors=True, **options)[0]["generated_token_ids"])
    start = len(generator.tokenizer(prompt)["input_ids"])
    logits = generator.model(ids[None], use_cache=False).logits[0, start - 1 : -1]
    assert view(cache).seen_tokens == len(ids) - 1, "the pipeline did not use the cache"
    return generator.tokenizer.decode(ids[start:]), logits.amax(1) - logits.gather(1, ids[start:, None])[:, 0]


CACHES = {
    "dynamic": lambda config: dynamic_cache(config=config),
    "static": lambda config: static_cache(config, batch_size=1, max_tokens=96),
    "lists": lambda config: ListCache(),
    "hqq": lambda config: quantized_cache(config, bits=8, residual_length=4),
}


@pytest.mark.parametrize("kind", CACHES)
def test_two_questions_on_one_cache(generator, kind):
    cache = CACHES[kind](generator.model.config)
    for country, capital in [("France", "Paris"), ("Japan", "Tokyo")]:
        text, shortfall = answer(generator, f"What is the capital of {country}?", cache)
        assert capital in text
        # Rounding may settle a near tie the other way.
        assert shortfall.max() <= (0.25 if kind == "hqq" else 1e-3)
        view(cache).reset()


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_rolling_back_to_a_shared_prefix(generator, kind):
    cache = CACHES[kind](generator.model.config)
    answer(generator, "What is the capital of France?", cache)
    shared = prompt_for(generator, "What is the capital of France?").partition(" France")[0]
    view(cache).truncate(len(generator.tokenizer(shared)["input_ids"]))
    text, shortfall = answer(generator, "What is the capital of Italy?", cache)
    assert "Rome" in text
    assert shortfall.max() <= 1e-3
