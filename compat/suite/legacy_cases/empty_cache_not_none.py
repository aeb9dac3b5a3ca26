"""Treat `past_key_values is not None` as "the prompt was already processed"."""

import torch
from transformers import LlamaForCausalLM

from ._model import tiny


class Wrapper(LlamaForCausalLM):
    def prepare_inputs_for_generation(self, input_ids, past_key_values=None, **kwargs):
        if past_key_values is not None:
            input_ids = input_ids[:, -1:]
        return {"input_ids": input_ids, "past_key_values": past_key_values, "use_cache": True}


@torch.no_grad()
def main():
    model, ids, widths = tiny(Wrapper), torch.arange(3, 9)[None], []
    model.model.embed_tokens.register_forward_pre_hook(lambda module, args: widths.append(args[0].shape[1]))
    got = model.generate(ids, max_new_tokens=4, do_sample=False, pad_token_id=0, eos_token_id=63)
    for _ in range(4):
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], 1)
    assert got.tolist() == ids.tolist(), "generated tokens differ from uncached greedy decoding"
    assert widths[:4] == [6, 1, 1, 1], f"right tokens, but the cache was never used: input widths {widths[:4]}"
