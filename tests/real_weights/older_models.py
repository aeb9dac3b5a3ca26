"""Trained models that took tuples on older releases. `nox -s real-weights` runs this; it downloads 800 MB."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from kvcompat import cache_for, dynamic_cache, forward
from kvcompat.testing import check_cache

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"


@torch.no_grad()
def test_a_loop_on_gpt2_gives_the_tokens_of_uncached_passes():
    model, tokenizer = AutoModelForCausalLM.from_pretrained(GPT2), AutoTokenizer.from_pretrained(GPT2)
    new = ids = tokenizer("Monday, Tuesday, Wednesday,", return_tensors="pt").input_ids
    cache = cache_for(model)
    for _ in range(4):
        new = forward(model, cache, new).logits[:, -1:].argmax(-1)
        assert new == model(ids, use_cache=False).logits[:, -1].argmax()
        ids = torch.cat([ids, new], 1)
    assert "Thursday, Friday" in tokenizer.decode(ids[0])


@torch.no_grad()
def test_a_loop_on_t5_translates():
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(T5), AutoTokenizer.from_pretrained(T5)
    source = tokenizer("translate English to German: The house is small.", return_tensors="pt").input_ids
    cache, tokens = cache_for(model), [torch.tensor([[model.config.decoder_start_token_id]])]
    for _ in range(6):
        tokens.append(forward(model, cache, source, decoder_input_ids=tokens[-1]).logits.argmax(-1))
    assert tokenizer.decode(torch.cat(tokens, 1)[0], skip_special_tokens=True) == "Das Haus ist klein."


def test_check_cache_tells_a_stock_cache_from_a_wrong_one_on_gpt2():
    model = AutoModelForCausalLM.from_pretrained(GPT2).requires_grad_(False)
    check_cache(dynamic_cache, model=model)

    class Rounding(type(dynamic_cache())):
        def update(self, keys, values, *args, **kwargs):
            return super().update(keys.bfloat16().float(), values, *args, **kwargs)

    with pytest.raises(AssertionError, match="differ"):
        check_cache(Rounding, model=model)
