"""Runs inside a release: executes the cases and each change's examples, and writes how each ended, as JSON."""

import contextlib
import copyreg
import functools
import importlib.util
import inspect
import json
import pickle
import re
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from types import ModuleType
from unittest import mock

import tokenizers
import torch
import transformers
from packaging.version import Version
from safetensors.torch import save_file
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaDecoderLayer

import kvcompat
from kvcompat.testing import tiny_model, token_ids
from kvcompat.testing.weights import HEAD_DIM, seeded

IDS = token_ids(1, 6)
SCRATCH = tempfile.TemporaryDirectory()


def assert_generates(model, **options):
    """Greedy decoding gives the tokens of uncached passes through another copy of the model, and uses the cache."""
    expected, widths, oracle = IDS, [], tiny_model()
    for _ in range(3):
        expected = torch.cat([expected, oracle(expected).logits[:, -1:].argmax(-1)], 1)
    hook = model.model.embed_tokens.register_forward_pre_hook(lambda _, args: widths.append(args[0].shape[1]))
    generated = model.generate(IDS, max_new_tokens=3, do_sample=False, **options)
    hook.remove()
    assert (generated.tolist(), widths) == (expected.tolist(), [6, 1, 1])


def assert_halves_positions(scaled):
    """Tokens 0 and 2 then stand where the plain model's first two do."""
    scaled.eval().load_state_dict((plain := tiny_model()).state_dict())
    found = scaled(IDS[:, :3], attention_mask=torch.tensor([[1, 0, 1]])).logits[:, 2]
    torch.testing.assert_close(found, plain(IDS[:, [0, 2]]).logits[:, 1], atol=2e-4, rtol=0)


def rotary_of(model):
    return next(part for part in model.modules() if type(part).__name__.endswith("RotaryEmbedding"))


def reloaded(model):
    """Save the weights, each once, and load them with from_pretrained."""
    with tempfile.TemporaryDirectory() as folder:
        weights = {name: weight.detach().clone() for name, weight in model.named_parameters()}
        save_file(weights, Path(folder, "model.safetensors"), {"format": "pt"})
        model.config.save_pretrained(folder)
        return type(model).from_pretrained(folder, config=model.config)


def saved(model):
    folder = tempfile.mkdtemp(dir=SCRATCH.name)
    model.save_pretrained(folder)
    return folder


@functools.cache
def two_words():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words)


def names():
    model, k, cache = tiny_model(), seeded("k", 1, 2, 6, HEAD_DIM), transformers.DynamicCache()
    cache.update(k.clone(), -k, 0)
    modules = copyreg, functools, importlib, inspect, kvcompat, pickle, torch, transformers
    return {
        **{module.__name__: module for module in modules},
        **{kind.__name__: kind for kind in (LlamaAttention, LlamaDecoderLayer, Version)},
        "__name__": "example",
        "assert_close": functools.partial(torch.testing.assert_close, atol=2e-4, rtol=0),
        "assert_generates": assert_generates,
        "assert_halves_positions": assert_halves_positions,
        "attention": model.model.layers[0].self_attn,
        "cache": cache,
        "config": model.config,
        "frequencies": lambda model: rotary_of(model).inv_freq.tolist(),
        "ids": IDS,
        "k": k,
        "layer": model.model.layers[0],
        "mock": mock,
        "model": model,
        "reloaded": reloaded,
        "saved": saved,
        "tokenizer": two_words(),
        "rotary": rotary_of(model),
    }


def run(code, path, legacy=False, written_for=None):
    path.write_text(code)  # Tracebacks and legacy mode both read the source.
    try:
        if legacy:
            kvcompat.legacy.enable(written_for)
        module = sys.modules["example"] = ModuleType("example")  # transformers looks up the file of a model's class.
        vars(module).update(names(), __file__=str(path))
        exec(compile(code, path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        is_own_check = type(error) is AssertionError and not re.search(
            "-packages/(?!torch/testing)", frames[-1].filename
        )
        outcome = "refused" if isinstance(error, kvcompat.legacy.LegacyError) else "wrong" if is_own_check else "raises"
        return {"outcome": outcome, "traceback": traceback.format_exc()}
    finally:
        if legacy:
            kvcompat.legacy.disable()
    return {"outcome": "right"}


def run_as_advised(example, path):
    """Legacy mode may ask for the release that the code was written for."""
    found = run(example["before"], path, legacy=True)
    if found["outcome"] == "refused" and "Name the release" in found["traceback"]:
        return run(example["before"], path, legacy=True, written_for=example["written_for"])
    return found


def main(examples, results):
    warnings.simplefilter("ignore")
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        given = json.loads(Path(examples).read_text())
        program = "from kvcompat.suite.legacy_cases.{} import main\nmain()"
        cases = {case: run(program.format(case), Path(folder, f"{case}.py")) for case in given["cases"]}
        for name, example in given["changes"].items():
            found[name] = {
                "before": run(example["before"], Path(folder, f"{name}-before.py")),
                "after": run(example["after"], Path(folder, f"{name}-after.py")),
                "legacy": run_as_advised(example, Path(folder, f"{name}-legacy.py")),
                "after in legacy mode": run(example["after"], Path(folder, f"{name}-both.py"), legacy=True),
            }
    Path(results, f"{transformers.__version__}.json").write_text(json.dumps({"changes": found, "cases": cases}))


if __name__ == "__main__":
    main(*sys.argv[1:])
