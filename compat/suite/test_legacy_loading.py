"""A model that was written for 4.37 is loaded, saved and run. Its oracle is one that was never saved."""

import importlib
import sys

import pytest
import torch
import transformers
from safetensors.torch import save_file

from .. import legacy
from ..testing.models import generate, tiny_model
from ..testing.oracle import assert_beams, assert_close, assert_generated, beam_options, uncached_logits
from .needs import absent_unless

pytestmark = [pytest.mark.feature("legacy"), pytest.mark.usefixtures("legacy_mode")]


@pytest.fixture
def old(legacy_mode):
    name = f"{__package__}.legacy_cases._old_model"
    sys.modules.pop(name, None)
    return importlib.import_module(name)


def built(kind, config):
    torch.manual_seed(0)
    return kind(config).eval().requires_grad_(False)


def reloaded(model, folder):
    save_file(
        {name: weight.clone() for name, weight in model.named_parameters()},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    model.config.save_pretrained(folder)
    return type(model).from_pretrained(folder).requires_grad_(False)


@pytest.mark.parametrize("scaling", [None, {"type": "linear", "factor": 2.0}])
def test_an_old_model_loads_whole(old, ids, tmp_path, scaling):
    model = built(old.OldModel, old.OldConfig(rope_scaling=scaling))
    loaded = reloaded(model, tmp_path)
    assert (loaded.head.weight is loaded.embed.weight, loaded.config.rope_scaling) == (True, scaling)
    expected = uncached_logits(model.to(ids.device), ids)
    assert_close(uncached_logits(loaded.to(ids.device), ids), expected)
    loaded.save_pretrained(tmp_path / "again")
    again = old.OldModel.from_pretrained(tmp_path / "again").requires_grad_(False)
    assert again.config.rope_scaling == scaling
    assert_close(uncached_logits(again.to(ids.device), ids), expected)


def test_a_setting_of_generate_stays_in_an_old_configuration(old):
    assert old.OldConfig.from_dict(old.OldConfig(max_length=24).to_dict()).max_length == 24


def test_a_constructor_need_not_call_post_init(old, tmp_path):
    class Bare(transformers.PreTrainedModel):
        config_class = old.OldConfig

        def __init__(self, config):
            super().__init__(config)
            self.first, self.second = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)

        def tie_weights(self):
            self.second.weight = self.first.weight

    model = built(Bare, old.OldConfig())
    model.tie_weights()
    assert torch.equal(reloaded(model, tmp_path).second.weight, model.first.weight)


def test_what_the_checkpoint_lacks_keeps_its_first_values(old, tmp_path):
    class Adapter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.gate = torch.nn.Linear(3, 3, bias=False), torch.nn.Parameter(torch.full((99,), 0.25))

    class Grown(transformers.PreTrainedModel):
        config_class = old.OldConfig

        def __init__(self, config, *, is_grown=False):
            super().__init__(config)
            self.linear = torch.nn.Linear(3, 3)
            self.linear.bias.data = torch.ones(3)
            self.register_buffer("twos", torch.ones_like(self.linear.bias) * 2, persistent=False)
            self.adapter = Adapter() if is_grown else None
            self.post_init()

        def _init_weights(self, module):
            if isinstance(module, Adapter):
                module.up.weight.data.fill_(7)

    absent_unless(hasattr(transformers.PreTrainedModel, "get_expanded_tied_weights_keys"), "loading on the meta device")
    reloaded(built(Grown, old.OldConfig()), tmp_path)
    model = Grown.from_pretrained(tmp_path, is_grown=True)
    found = model.twos, model.adapter.gate, model.adapter.up.weight
    assert [tensor.unique().tolist() for tensor in found] == [[2], [0.25], [7]]


def test_a_part_with_two_names_keeps_its_loaded_weights(old, tmp_path):
    class Sharing(transformers.PreTrainedModel):
        config_class = old.OldConfig

        def __init__(self, config):
            super().__init__(config)
            self.first = self.second = torch.nn.Embedding(3, 3)
            self.post_init()

    model = built(Sharing, old.OldConfig())
    assert torch.equal(reloaded(model, tmp_path).second.weight, model.first.weight)


def test_a_foreign_part_in_a_stock_model_keeps_its_buffers(tmp_path, monkeypatch):
    file = sys.modules[type(tiny_model()).__module__]

    class Norm(file.LlamaRMSNorm):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.register_buffer("table", torch.arange(999.0) + 0.5, persistent=False)

    monkeypatch.setattr(file, "LlamaRMSNorm", Norm)
    assert reloaded(tiny_model(), tmp_path).model.norm.table.tolist() == [index + 0.5 for index in range(999)]


def test_a_model_that_knows_only_tuples_generates(old, ids, padded):
    model, widths = built(old.OldModel, old.OldConfig()).to(ids.device), []
    model.embed.register_forward_pre_hook(lambda _, args: widths.append(args[0].shape[1]))
    for prompts in (ids, padded):
        output, cache = generate(model, prompts, 3, pad_token_id=0)
        assert (widths[-3:], type(cache)) == ([12, 1, 1], tuple)
        assert_generated(model, prompts, output)
    assert_beams(model, padded, generate(model, padded, 3, pad_token_id=0, **beam_options(2))[0], 2)


def test_options_that_need_a_cache_object_are_refused(old, ids):
    absent_unless(hasattr(transformers.GenerationMixin, "_prepare_cache_for_generation"), "cache made by generate")
    with pytest.raises(legacy.LegacyError, match="keeps its cache in tuples"):
        generate(built(old.OldModel, old.OldConfig()).to(ids.device), ids, 2, prompt_lookup_num_tokens=2)


def test_the_rope_table_has_a_default():
    absent_unless(importlib.util.find_spec("transformers.modeling_rope_utils"), "ROPE_INIT_FUNCTIONS")
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = transformers.LlamaConfig(hidden_size=8, num_attention_heads=2, rope_theta=100.0)
    assert_close(ROPE_INIT_FUNCTIONS["default"](config, "cpu")[0], torch.tensor([1.0, 0.1]), "frequencies")


def test_the_repairs_that_were_applied_are_listed(old, tmp_path):
    absent_unless(hasattr(transformers.PreTrainedModel, "get_expanded_tied_weights_keys"), "loading on the meta device")
    reloaded(built(old.OldModel, old.OldConfig()), tmp_path)
    repairs = {use.name.removeprefix("the repair ") for use in legacy.uses() if use.path == old.__file__}
    assert repairs >= {"removed-imports", "tied-by-default", "tied-keys", "unsaved-buffers", "initialised-again"}
