"""A whole model as one was written for 4.37. It knows only tuples, and leans on much that has gone since."""

import torch
from torch import nn
from transformers import PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.onnx import OnnxConfig
from transformers.utils import is_torch_fx_available

_CAN_BE_TRACED = is_torch_fx_available()


class OldOnnxConfig(OnnxConfig):
    pass


class OldConfig(PretrainedConfig):
    model_type = "old"
    vocab_size = 61

    def __init__(self, width=16, depth=2, rope_scaling=None, **kwargs):
        self.width, self.depth, self.rope_theta, self.rope_scaling = width, depth, 100.0, rope_scaling
        super().__init__(**kwargs)


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.mix, self.out = nn.Linear(config.width, 3 * config.width), nn.Linear(config.width, config.width)
        self.register_buffer("allowed", torch.ones(config.max_length, config.max_length).tril(), persistent=False)
        self.scale = torch.tensor(config.width**-0.5)

    def forward(self, hidden, mask, layer_past=None):
        queries, keys, values = self.mix(hidden)[:, None].chunk(3, -1)
        if layer_past is not None:
            keys, values = torch.cat([layer_past[0], keys], 2), torch.cat([layer_past[1], values], 2)
        new, total = queries.shape[2], keys.shape[2]
        scores = (queries @ keys.mT * self.scale).masked_fill(self.allowed[total - new : total, :total] == 0, -1e9)
        return hidden + self.out(((scores + mask).softmax(-1) @ values)[:, 0]), (keys, values)


class OldModel(PreTrainedModel):
    config_class = OldConfig
    _tied_weights_keys = ["head.weight"]  # noqa: RUF012
    _keep_in_fp32_modules = ["waves"]  # noqa: RUF012

    def __init__(self, config):
        super().__init__(config)
        self.embed, self.head = nn.Embedding(61, config.width), nn.Linear(config.width, 61, bias=False)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.depth))
        stretch = 1.0 if config.rope_scaling is None else config.rope_scaling["factor"]
        turns = torch.arange(config.max_length)[:, None] / stretch * torch.linspace(0.1, 1, config.width)
        self.register_buffer("waves", turns.sin(), persistent=False)
        self.post_init()

    def _init_weights(self, module):
        for weight in module.parameters() if isinstance(module, (Block, nn.Embedding)) else ():
            weight.data.normal_(std=0.3)

    def get_input_embeddings(self):
        return self.embed

    def get_output_embeddings(self):
        return self.head

    def forward(self, input_ids, past_key_values=None, attention_mask=None, position_ids=None, **kwargs):
        assert self.get_head_mask(None, 2) == [None, None]
        assert not self.config.add_cross_attention
        past = 0 if past_key_values is None else past_key_values[0][0].shape[2]
        if attention_mask is None:
            attention_mask = input_ids.new_ones(len(input_ids), past + input_ids.shape[1])
        if position_ids is None:
            position_ids = torch.arange(past, past + input_ids.shape[1], device=input_ids.device)
        hidden, presents = self.embed(input_ids) + self.waves[position_ids], ()
        mask = self.get_extended_attention_mask(attention_mask, input_ids.shape).clamp(min=-1e9)
        for block, layer_past in zip(self.blocks, past_key_values or [None] * len(self.blocks), strict=True):
            hidden, present = block(hidden, mask, layer_past)
            presents += (present,)
        return CausalLMOutputWithPast(logits=self.head(hidden), past_key_values=presents)

    def prepare_inputs_for_generation(self, input_ids, past_key_values=None, attention_mask=None, **kwargs):
        new = input_ids if past_key_values is None else input_ids[:, -1:]
        counted = (attention_mask.cumsum(-1) - 1).clamp(min=0)[:, -new.shape[1] :]
        position_ids = counted if kwargs.get("position_ids") is None else None
        inputs = {"input_ids": new, "attention_mask": attention_mask, "position_ids": position_ids}
        return {**inputs, "past_key_values": past_key_values}

    @staticmethod
    def _reorder_cache(past_key_values, beam_idx):
        return tuple(tuple(state[beam_idx] for state in layer) for layer in past_key_values)
