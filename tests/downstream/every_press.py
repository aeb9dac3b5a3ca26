"""Each press of kvpress that downloads nothing. With --stock this records its logits, and otherwise compares."""

import importlib
from pathlib import Path

import torch
from plain_methods import recorded_logits, text
from transformers import pipeline

from kvcompat.testing import tiny_model, token_ids
from kvcompat.testing.oracle import assert_close

CONTEXT = (torch.arange(1, 57) * 17 % 61)[None]  # All different: a repeated token would tie for its score.
ABSTRACT_OR_DOWNLOADING = "Base Scorer DuoAttention ExpectedAttentionStats FastKVzip KVzap LUKV QFilter RestoreKV"


def presses(kvpress):
    def made(name, *args, **options):
        return getattr(kvpress, f"{name}Press")(*args, **options)

    def keydiff():
        return made("KeyDiff", 0.5)

    plain = "Cap CUR ExpectedAttention Finch KeyDiff Knorm KVgrad KVzip LeverageScore ObservedAttention Random"
    halving = {name: {} for name in f"{plain} StreamingLLM TOVA KVCompose Compactor NonCausalAttn".split()}
    halving |= {"SnapKV": {"window_size": 4}, "PyramidKV": {"window_size": 4}, "LagKV": {"lag_size": 8}}
    wrapping = {name: {} for name in ("AdaKV", "CriticalKV", "CriticalAdaKV", "KeyRerotation", "Merging")}
    wrapping |= {name: {"chunk_length": 8} for name in ("Chunk", "ChunkKV", "EntropyGatedChunkKV")}
    wrapping |= {"Block": {"block_size": 8}, "DMS": {"threshold": -0.2, "sliding_window_size": 8}}
    decoding = {"compression_interval": 2, "target_size": 32}
    return {
        **{name: made(name, compression_ratio=0.5, **options) for name, options in halving.items()},
        **{name: made(name, keydiff(), **options) for name, options in wrapping.items()},
        **{name: made(name, keydiff(), **decoding) for name in ("Decoding", "CAM")},
        "CompressionRatioDecoding": made("CompressionRatioDecoding", keydiff(), compression_interval=2),
        "PrefillDecoding": made("PrefillDecoding", keydiff(), made("Decoding", keydiff(), **decoding)),
        "Composed": made("Composed", [keydiff(), made("Knorm", 0.25)]),
        "PerLayerCompression": made("PerLayerCompression", keydiff(), [0.5, 0.5, 0.5]),
        "SimLayerKV": made("SimLayerKV", lazy_threshold=0.01, n_recent=8),
        "ThinK": made("ThinK", 0.5, window_size=4),
    }


def logits_with(name, press, tokenizer, folder):
    model, context = tiny_model("llama", "eager" if name == "ObservedAttention" else "sdpa"), CONTEXT
    tokenizer.save_pretrained(folder)
    model.config.name_or_path = str(folder)  # KVzip loads the tokenizer from there.
    if name == "Finch":
        press.delimiter_token_id = int(context[0, -6])
    steps = recorded_logits(model)
    torch.manual_seed(0)
    ask = pipeline("kv-press-text-generation", model=model, tokenizer=tokenizer, device="cpu")
    # Two presses give the layers different lengths, for which only a single token needs no mask.
    question = token_ids(1, 1 if name in ("PyramidKV", "KVCompose") else 3, name="question")
    ask(text(context), question=text(question), press=press, max_new_tokens=5)
    return torch.stack(steps[-5:]).detach()


def test_every_press(installed, tokenizer, tmp_path, request, subtests):
    kvpress, records = importlib.import_module("kvpress"), Path(request.config.getoption("--records"))
    found = presses(kvpress)
    exported = {name.removesuffix("Press") for name in kvpress.__all__ if name.endswith("Press")}
    assert exported == {*found, *ABSTRACT_OR_DOWNLOADING.split()}
    dense = logits_with("", None, tokenizer, tmp_path)
    for name, press in found.items():
        with subtests.test(name):
            logits = logits_with(name, press, tokenizer, tmp_path)
            assert (logits - dense).abs().max() > 0.01
            if request.config.getoption("--stock"):
                torch.save(logits, records / name)
            else:
                assert_close(logits, torch.load(records / name))
