"""Opens what commit dbe5d97 pickled in legacy mode on transformers 5.27.1. It runs inside that release."""

import gzip
import pickle
import sys
from pathlib import Path

import torch

from kvcompat import legacy


def doubled(attention, hidden_states, past_key_value=None, **kwargs):
    """The stored model has this in place of its attention's forward."""
    return type(attention).forward(attention, 2 * hidden_states, past_key_value=past_key_value, **kwargs)


def halve(module, args, kwargs, output):
    """The stored model has this hook on its layer."""
    output[0].mul_(0.5 if kwargs["past_key_value"] is not None else 1)


if __name__ == "__main__":
    legacy.enable("4.51")
    stored = pickle.loads(gzip.decompress(Path(sys.argv[1]).read_bytes()))
    torch.testing.assert_close(stored["model"](stored["ids"], use_cache=True).logits, stored["logits"])
    print(stored["config"].nbits, type(stored["uses"][0]) is legacy.Use)
