"""Opens the released pickles of one transformers release, and decodes on. It runs inside that release."""

import pickle
import sys
from pathlib import Path

import torch
import transformers

import kvcompat
from kvcompat.testing import evicted_logits, tiny_model, token_ids, uncached_logits
from kvcompat.testing.models import decode
from kvcompat.testing.oracle import assert_close
from kvcompat.testing.rounding import assert_logits_rounded

MODEL, IDS = tiny_model("llama"), token_ids(2, 12)
PADDED = torch.cat([IDS[:1], IDS[1:] * (torch.arange(12) >= 4)])


def policy(step):
    return [0, 2, 5, 7] if step.is_prefill else None


def check(kind, stored):
    """Each cache has seen the first eight tokens."""
    cache = stored.__reduce__()[1][0] if kind == "view" else stored
    assert kvcompat.view(stored).seen_tokens == 8
    if kind == "evicted":
        with kvcompat.compress(MODEL, policy):
            logits = decode(MODEL, PADDED, cache, [9, 12], start=8)
        assert_close(logits, evicted_logits("llama", PADDED, [8, 9, 12], policy)[:, 8:])
    elif kind == "edited":
        logits = torch.cat([kvcompat.forward(MODEL, cache, IDS[:, a:b]).logits for a, b in ((8, 9), (9, 12))], 1)
        assert_close(logits, evicted_logits("llama", IDS, [8, 9, 12], policy)[:, 8:])
    elif kind == "quantized":
        assert_logits_rounded(decode(MODEL, IDS, cache, [9, 12], start=8), uncached_logits(MODEL, IDS)[:, 8:], 8)
    else:
        assert_close(decode(MODEL, IDS, cache, [9, 12], start=8), uncached_logits(MODEL, IDS)[:, 8:])
    return f"{kind}:{type(stored).__name__}"


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        caches = pickle.loads(Path(folder, f"caches-{transformers.__version__}.pickle").read_bytes())
        print(*(check(kind, cache) for kind, cache in caches.items()))
