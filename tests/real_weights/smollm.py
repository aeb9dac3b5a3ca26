"""The shims under a `pipeline` with trained weights. `nox -s real-weights` runs this; it downloads 270 MB."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from kvcompat import ListCache, compress, dynamic_cache, quantized_cache, static_cache, view
from kvcompat.examples.snapkv import snapkv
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


STORY = (
    "Read this note. The village library opened in 1952 and stands beside the old mill. It has three reading rooms "
    "and a small garden. The librarian keeps a parrot named Captain, who greets every visitor. On rainy days the "
    "children come to play chess near the window, and in summer there are concerts on the lawn. The roof was "
    "repaired last spring, and a new shelf of travel books has just arrived. "
)


# With half the tokens the model recalls the decade, and not the year's last digit.
@pytest.mark.parametrize(
    ("question", "fact"), [("What is the parrot named?", "Captain"), ("When did the library open?", "opened in 195")]
)
def test_snapkv_with_half_the_prompt_evicted(generator, question, fact, capsys):
    prompt, cache = prompt_for(generator, STORY + question), dynamic_cache()
    tokens = len(generator.tokenizer(prompt)["input_ids"])
    options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, cache_keyword(generator.model): cache}
    with compress(generator.model, snapkv(tokens // 2, window=16)):
        text = generator(prompt, return_full_text=False, **options)[0]["generated_text"]
    with capsys.disabled():
        print(f"\n{tokens // 2} of {tokens} tokens kept: {text}")
    assert {view(cache).seen_tokens - view(cache).stored_tokens(layer) for layer in range(30)} == {tokens - tokens // 2}
    assert fact in text
