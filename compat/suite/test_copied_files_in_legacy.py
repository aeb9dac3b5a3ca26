"""Whole modeling files, copied out of old wheels, load a checkpoint and generate in legacy mode."""

import importlib
import json
import os
import sys
from pathlib import Path

import pytest
import torch
import transformers
from packaging.version import Version
from safetensors.torch import save_file

from ..testing.models import tiny_model
from ..testing.oracle import assert_beams, assert_close, assert_generated, beam_options, uncached_logits
from ..testing.reference import reference_forward
from ..testing.weights import PAD, VOCABULARY, weight
from .needs import absent_unless
from .old_files import copy_model

pytestmark = pytest.mark.feature("legacy-model-files")

# parts.toml names these releases too.
SAMPLE = ["4.37.2 Llama", "4.37.2 Mixtral", "4.37.2 GPT2", "4.44.2 Qwen2", "4.51.3 Mistral", "4.57.6 Qwen3"]
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
_OPTIONS = ("num_key_value_heads", "rms_norm_eps", "num_local_experts", "num_experts_per_tok", "sliding_window")


def old_package(release):
    absent_unless(Version(transformers.__version__) >= Version(release), f"need of a file from {release}")
    orders = json.loads(Path(os.environ["KVCOMPAT_ORDERS"]).read_text()) if "KVCOMPAT_ORDERS" in os.environ else {}
    if release not in orders.get("old_releases", ()):
        pytest.skip(f"lacking: the wheel of transformers {release} has not been fetched")
    return Path(orders["old_releases"][release])


def right_model(family, device):
    """The release's own class, which also gives the checkpoint."""
    if family != "gpt2":
        return tiny_model(family, device=device)
    sizes = {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 32}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None))
    for name, parameter in model.eval().requires_grad_(False).named_parameters():
        parameter.copy_(weight(family, name.replace("ln_", "norm_"), *parameter.shape))
    return model.to(device)


def old_config(kind, right):
    if right.config.model_type == "gpt2":
        return kind(vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4, n_positions=32, eos_token_id=None)
    settings = {name: getattr(right.config, name) for name in (*_SIZES, *_OPTIONS) if hasattr(right.config, name)}
    return kind(**settings, head_dim=8, rope_theta=1000.0, pad_token_id=PAD, eos_token_id=None)


def save_checkpoint(kind, config, right, folder):
    family, own = right.config.model_type, dict(right.named_parameters())
    with torch.device("meta"):
        shapes = {name: parameter.shape for name, parameter in kind(config).named_parameters()}
    tensors = {name: own[name] if name in own else weight(family, name, *shape) for name, shape in shapes.items()}
    save_file(
        {name: tensor.cpu().clone() for name, tensor in tensors.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    config.save_pretrained(folder)


@pytest.fixture(params=SAMPLE)
def copied(request, tmp_path, monkeypatch, device):
    """The old class with its checkpoint loaded, the stock model, and the checkpoint's folder."""
    release, name = request.param.split()
    family, package = name.lower(), f"copied_{name}"
    copy_model(old_package(release), family, tmp_path / package)
    right = right_model(family, device)
    monkeypatch.syspath_prepend(tmp_path)
    request.getfixturevalue("legacy_mode")
    file = importlib.import_module(f"{package}.modeling_{family}")
    kind = getattr(file, f"{name}ForCausalLM", None) or file.GPT2LMHeadModel
    save_checkpoint(kind, old_config(getattr(file, f"{name}Config"), right), right, tmp_path)
    yield kind.from_pretrained(tmp_path).to(device), right, tmp_path
    for module in [module for module in sys.modules if module.startswith(package)]:
        del sys.modules[module]


def generated(model, prompts, **options):
    widths, options = [], {"do_sample": False, "return_dict_in_generate": True, "output_scores": True, **options}
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, args: widths.append(args[0].shape[1])):
        output = model.generate(
            prompts, attention_mask=(prompts != PAD).long(), max_new_tokens=3, pad_token_id=PAD, **options
        )
    assert widths == [12, 1, 1]
    return output


@torch.no_grad()
def test_a_copied_file_is_right(copied, ids, padded):
    model, right, _ = copied
    family, expected = right.config.model_type, uncached_logits(right, ids)
    if family != "gpt2":
        assert_close(expected, reference_forward(family, ids).logits)
    output = model(input_ids=ids[:, :10], use_cache=True)
    for at in (10, 11):
        output = model(input_ids=ids[:, at : at + 1], past_key_values=output.past_key_values, use_cache=True)
        assert_close(output.logits, expected[:, at : at + 1])
    assert_generated(right, ids, generated(model, ids))
    assert_generated(right, padded, generated(model, padded))
    assert_beams(right, padded, generated(model, padded, **beam_options(2)), 2)


def test_it_can_be_halved_saved_again_and_trained(copied, ids):
    model, right, folder = copied
    expected = uncached_logits(right, ids)
    model.save_pretrained(folder / "again")
    again = type(model).from_pretrained(folder / "again").to(ids.device)
    assert_close(uncached_logits(again, ids).detach(), expected)
    halved = type(model).from_pretrained(folder, torch_dtype=torch.bfloat16).to(ids.device)
    assert halved.dtype == torch.bfloat16
    assert (uncached_logits(halved, ids).float() - expected).norm() < expected.norm() / 10
    for trained in (model, right.requires_grad_()):
        trained(input_ids=ids, labels=ids).loss.backward()
    assert_close(*(trained.get_input_embeddings().weight.grad for trained in (model, right)), "gradients")


@pytest.mark.usefixtures("legacy_mode")
@pytest.mark.parametrize(("requested", "chosen"), [(None, "eager"), ("sdpa", "sdpa")])
def test_a_models_own_choice_of_attention_is_heeded(requested, chosen):
    """Gemma 2's file chooses eager attention in this way, since sdpa has no soft cap."""
    absent_unless(Version(transformers.__version__) >= Version("4.37.2"), "need of a file from 4.37.2")

    class Capped(transformers.PreTrainedModel):
        _supports_sdpa = True

        @classmethod
        def _check_and_enable_sdpa(cls, config, hard_check_only=False):
            config = super()._check_and_enable_sdpa(config, hard_check_only=hard_check_only)
            if not hard_check_only:
                config._attn_implementation = "eager"
            return config

    options = {"attn_implementation": requested} if requested else {}
    assert Capped._from_config(transformers.LlamaConfig(), **options).config._attn_implementation == chosen
