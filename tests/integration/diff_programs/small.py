"""Small random models for the programs in this folder, which run inside a release."""

import torch
import transformers

IS_NEW = transformers.__version__.startswith("5")
SIZES = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
GREEDY = {"max_new_tokens": 4, "do_sample": False, "pad_token_id": 0, "eos_token_id": None}


def small(kind="Llama", head="ForCausalLM", **settings):
    config = getattr(transformers, f"{kind}Config")(**SIZES | {"initializer_range": 0.1} | settings)
    return getattr(transformers, kind + head)(config).eval()


def tokens(rows=1, length=8, seed=0):
    return torch.randint(3, 100, (rows, length), generator=torch.Generator().manual_seed(seed))
