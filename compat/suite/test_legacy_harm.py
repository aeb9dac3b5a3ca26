"""A program that is right on stock transformers gives the same values in legacy mode."""

import importlib
import tempfile
from contextlib import suppress

import pytest
import torch
import transformers
from transformers.cache_utils import DynamicCache

from ..testing.models import cache_keyword, generate, tiny_model
from ..testing.oracle import beam_options
from .needs import absent_unless, need_class

pytestmark = pytest.mark.feature("legacy-safety")


def probing_for_names(ids):
    file, found = importlib.import_module("transformers.models.llama.modeling_llama"), []
    try:
        from transformers.utils import LossKwargs
    except ImportError:
        LossKwargs = None
    with suppress(ImportError):
        import transformers.onnx

        found.append(transformers.onnx.__name__)
    try:
        found.append(needing_a_class().__name__)
    except ImportError:
        found.append("none")
    model = tiny_model()
    owners = {"LlamaFlashAttention2": file, "get_head_mask": model, "top_k": model.config}
    owners |= dict.fromkeys(["rotary_emb", "num_heads"], model.model.layers[0].self_attn)
    return LossKwargs is None, found, [hasattr(owner, name) for name, owner in owners.items()]


def needing_a_class():
    from transformers import BeamSearchScorer

    return BeamSearchScorer


def counting_from_a_tuple(ids):
    class Counting(transformers.PreTrainedModel):
        def forward(self, input_ids, past_key_values=None, cache_position=None):
            past = past_key_values[0][0].shape[2]
            return torch.arange(past, past + input_ids.shape[1]) if cache_position is None else cache_position

    return Counting(transformers.PretrainedConfig())(ids, past_key_values=((torch.ones(2, 1, 5, 1),) * 2,)).tolist()


def adding_a_soft_prompt(ids):
    class Prompted(type(tiny_model())):
        def forward(self, input_ids, past_key_values=None, cache_position=None):
            return super().forward(input_ids=input_ids.repeat(1, 2)), cache_position

    output, positions = Prompted(tiny_model().config).to(ids.device)(ids)
    return output.logits.shape, positions


def subclassing_a_sliding_model(ids):
    stock = tiny_model("mistral", window=4, device=ids.device)

    class Mine(type(stock)):
        pass

    with tempfile.TemporaryDirectory() as folder:
        stock.save_pretrained(folder)
        model = Mine.from_pretrained(folder).to(ids.device)
    return [torch.stack(generate(model, ids, 3, **options)[0].scores).tolist() for options in ({}, beam_options(2))]


def wrapping_a_stock_model(ids):
    class Wrapper(transformers.PreTrainedModel, transformers.GenerationMixin):
        def __init__(self, inner):
            super().__init__(inner.config)
            self.inner = inner

        def forward(self, input_ids, attention_mask=None, **inputs):
            return self.inner(input_ids, attention_mask=attention_mask, **inputs)

    need_class("DynamicSlidingWindowLayer")
    model = Wrapper(tiny_model(device=ids.device))
    return model.generate(ids, max_new_tokens=3, do_sample=False).tolist()


def filling_a_buffer_as_5_0_asks(ids):
    absent_unless(importlib.util.find_spec("transformers.initialization"), "transformers.initialization")

    class Table(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(3))
            self.register_buffer("steps", torch.zeros(4), persistent=False)

        def fill(self):
            self.steps.copy_(torch.arange(4.0))

    class New(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self, config):
            super().__init__(config)
            self.table, self.lm_head = Table(), torch.nn.Linear(3, 3)
            self.post_init()

        def _init_weights(self, module):
            if isinstance(module, Table):
                module.fill()

    with tempfile.TemporaryDirectory() as folder:
        New(transformers.PretrainedConfig()).save_pretrained(folder)
        return New.from_pretrained(folder).table.steps.tolist()


def registering_a_kind_of_rope(ids):
    absent_unless(importlib.util.find_spec("transformers.modeling_rope_utils"), "ROPE_INIT_FUNCTIONS")
    from transformers import modeling_rope_utils

    modeling_rope_utils.ROPE_INIT_FUNCTIONS["mine"] = len
    return vars(modeling_rope_utils)["ROPE_INIT_FUNCTIONS"].pop("mine")


def reading_rope_parameters(ids):
    config = transformers.LlamaConfig(rope_theta=7.0)
    return getattr(config, "rope_parameters", None), config.rope_scaling


def passing_an_additive_mask(ids):
    absent_unless(hasattr(DynamicCache, "crop"), "additive masks of four axes")
    mask = torch.zeros(2, 1, 12, 12, device=ids.device)
    return tiny_model(device=ids.device)(ids, attention_mask=mask).logits.tolist()


def putting_back_what_was_read(ids):
    from transformers.models.llama import modeling_llama

    before = vars(modeling_llama)["apply_rotary_pos_emb"]
    modeling_llama.apply_rotary_pos_emb = modeling_llama.apply_rotary_pos_emb
    return vars(modeling_llama)["apply_rotary_pos_emb"] is before


def editing_the_rope_settings(ids):
    key = "rope_type" if importlib.util.find_spec("transformers.modeling_rope_utils") else "type"
    config = transformers.LlamaConfig(rope_scaling={key: "linear", "factor": 2.0})
    # In a file of its own, since this one names the newer attribute.
    exec('config.rope_scaling["factor"] = 8.0', {"config": config, "__name__": "old"})
    return config.rope_scaling["factor"]


def declaring_a_configuration(ids):
    class Declared(transformers.PretrainedConfig):
        width: int = 4

    return getattr(Declared(), "tie_word_embeddings", None)


def masking_with_where(ids):
    def forward(hidden_states, attention_mask=None, **kwargs):
        seen.append(None if attention_mask is None else torch.where(attention_mask.bool(), 0.0, -1e9).softmax(-1))
        return stock(hidden_states=hidden_states, attention_mask=attention_mask, **kwargs)

    model, seen = tiny_model("llama", "sdpa", device=ids.device), []
    need_class("DynamicSlidingWindowLayer")
    stock, model.model.layers[0].self_attn.forward = model.model.layers[0].self_attn.forward, forward
    model(ids, use_cache=False)
    return [weights if weights is None else weights.tolist() for weights in seen]


def attending_inside_a_sliding_model(ids):
    stock = tiny_model("mistral", window=4, device=ids.device)

    class Mine(type(stock)):
        def forward(self, input_ids, **inputs):
            return super().forward(input_ids, **inputs)

        def store(self, cache, keys, values):
            return cache.update(keys, values, 0)

    model = Mine(stock.config).to(ids.device)
    model.load_state_dict(stock.state_dict())
    cache = model(ids[:, :11], use_cache=True).past_key_values
    return model(ids[:, 11:], **{cache_keyword(stock): cache}).logits.tolist()


PROGRAMS = [
    *(editing_the_rope_settings, declaring_a_configuration, masking_with_where, attending_inside_a_sliding_model),
    *(probing_for_names, counting_from_a_tuple, adding_a_soft_prompt, subclassing_a_sliding_model),
    *(wrapping_a_stock_model, filling_a_buffer_as_5_0_asks, registering_a_kind_of_rope, reading_rope_parameters),
    *(passing_an_additive_mask, putting_back_what_was_read),
]


@pytest.mark.parametrize("program", PROGRAMS)
@torch.no_grad()
def test_right_code_stays_right(program, ids, request):
    on_stock = program(ids)
    request.getfixturevalue("legacy_mode")
    assert program(ids) == on_stock
