"""What the pinned programs share. It uses only what every release has."""

import json
import zlib

import torch
import transformers

IDS = (torch.arange(40) * 29 % 89 + 3).view(2, 20)
PADDED = IDS.index_put((torch.tensor([0, 0]), torch.tensor([0, 1])), torch.tensor(0))
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}


def build(family="llama", backend="eager"):
    config = transformers.AutoConfig.for_model(
        family, vocab_size=97, num_hidden_layers=3, pad_token_id=0, tie_word_embeddings=False, **SIZES
    )
    return with_weights(transformers.AutoModelForCausalLM.from_config(config, attn_implementation=backend))


def with_weights(model):
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        weight.data.copy_(1 + noise / 10 if "norm" in name else noise / 4)
    return model.eval().requires_grad_(False)


def generated(model, ids=IDS, **options):
    options |= {"max_new_tokens": 4, "min_new_tokens": 4, "output_scores": True, "return_dict_in_generate": True}
    return model.generate(ids, attention_mask=(ids != 0).long(), do_sample=False, **options).scores[-1]


def report(*cases):
    """Print the logits of each case on one line."""
    logits = {case.__name__: torch.cat([part[..., 3:].flatten() for part in case()]).tolist() for case in cases}
    print(json.dumps(logits))
