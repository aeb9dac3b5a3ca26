import torch
from transformers import LlamaConfig, LlamaForCausalLM


def tiny(cls=LlamaForCausalLM):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    return cls(LlamaConfig(vocab_size=64, num_hidden_layers=2, initializer_range=0.3, **sizes)).eval()
