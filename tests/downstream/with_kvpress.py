"""kvpress, unmodified and with no stand-in."""

import importlib

import pytest
import torch
from plain_methods import best, recorded_logits, reference_logits, text, window_votes
from transformers import DynamicCache, pipeline

from kvcompat import view
from kvcompat.testing import tiny_model, token_ids
from kvcompat.testing.oracle import assert_close

PROMPT, NEW_TOKENS, WINDOW, KEPT = 32, 5, 4, 16
IDS = (torch.arange(1, PROMPT + 1) * 17 % 61)[None]  # All different: a repeated token would tie for its norm.


def knorm(layer, head, queries, keys):
    return [*best(-keys[head, :PROMPT].norm(dim=-1), KEPT), *range(PROMPT, keys.shape[1])]


def snapkv(layer, head, queries, keys):
    group = [other for other in range(len(queries)) if other // 2 == head // 2]
    votes = sum(window_votes(queries[other], keys[other], PROMPT, WINDOW, 5) for other in group)
    return [*best(votes, KEPT - WINDOW), *range(PROMPT - WINDOW, keys.shape[1])]


@pytest.fixture(params=[knorm, snapkv])
def method(request, installed):
    kvpress = importlib.import_module("kvpress")
    press = kvpress.KnormPress(0.5) if request.param is knorm else kvpress.SnapKVPress(0.5, window_size=WINDOW)
    return press, request.param


@pytest.fixture(params=["llama", "qwen2"])
def model(request):
    return tiny_model(request.param, "sdpa")


def check(model, visible, ids, steps):
    """`ids` end with the generated tokens, of which `steps` has the logits."""
    expected, distance_from_dense = reference_logits(model.config.model_type, ids[:, :-1], PROMPT, visible)
    assert_close(torch.stack(steps), expected[0, -len(steps) :])
    assert ids[0, -len(steps) :].tolist() == expected[0, -len(steps) :].argmax(-1).tolist()
    assert distance_from_dense > 0.1


def test_generate(model, method):
    (press, visible), steps, cache = method, recorded_logits(model), DynamicCache()
    with press(model):
        ids = model.generate(IDS, past_key_values=cache, max_new_tokens=NEW_TOKENS, do_sample=False)
    check(model, visible, ids, steps)
    assert [view(cache).stored_tokens(layer) for layer in range(3)] == [KEPT + NEW_TOKENS - 1] * 3


def test_its_pipeline_with_two_questions(model, method, tokenizer):
    (press, visible), steps, cache = method, recorded_logits(model), DynamicCache()
    questions = token_ids(2, 3, name="questions")
    ask = pipeline("kv-press-text-generation", model=model, tokenizer=tokenizer, device="cpu")
    options = {"press": press, "cache": cache, "max_new_tokens": NEW_TOKENS}
    answers = ask(text(IDS), questions=[text(question) for question in questions], **options)["answers"]
    for index, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        ids = torch.cat([IDS[0], question, torch.tensor(tokenizer.encode(answer))])[None]
        check(model, visible, ids, steps[index * NEW_TOKENS : (index + 1) * NEW_TOKENS])
    assert [view(cache).stored_tokens(layer) for layer in range(3)] == [KEPT] * 3
