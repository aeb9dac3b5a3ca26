"""A model subclass whose forward lists its arguments and has no cache_position."""

import torch
from transformers import LlamaForCausalLM

from ._model import tiny


class Wrapper(LlamaForCausalLM):
    def forward(
        self,
        input_ids=None,
        attention_mask=None,
        position_ids=None,
        past_key_values=None,
        inputs_embeds=None,
        use_cache=None,
        output_attentions=None,
        output_hidden_states=None,
        return_dict=None,
    ):
        return super().forward(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            use_cache=use_cache,
            return_dict=True,
        )


@torch.no_grad()
def main():
    model, ids = tiny(Wrapper), torch.arange(3, 9)[None]
    got = model.generate(ids, max_new_tokens=4, do_sample=False, pad_token_id=0, eos_token_id=63)
    for _ in range(4):
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], 1)
    assert got.tolist() == ids.tolist(), "generated tokens differ from uncached greedy decoding"
