"""The rules for whole modeling files. tests/migration shows on real releases what each form does."""

import pytest

from kvcompat.migrate.changes.entries import load_changes
from kvcompat.migrate.history.api import load_history
from kvcompat.migrate.scan.scanner import scan_paths

NEWEST = load_history().timeline.only(load_history().timeline.releases[-1])
MODEL = "class MineLM(transformers.PreTrainedModel):\n"
TIED = f"{MODEL} config_class = Mine\n _tied_weights_keys = {{'a': 'b'}}\n"
ROTARY = (
    "from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS\nclass Rotary:\n def __init__(self, config):\n"
)
_SCALING = (
    "class Attention:\n def scaling(self):\n  return self.config.rope_scaling and self.config.rope_scaling['type']\n"
)


def recorded(name, prefix=""):
    change = load_changes()[name]
    forms = (code.replace("type(model)", "transformers.LlamaForCausalLM") for code in (change.before, change.after))
    return [prefix + code for code in forms]


FORMS = {
    **{name: recorded(name) for name in ("unsaved-buffers", "initialised-again", "tied-keys", "removed-imports")},
    **{name: recorded(name) for name in ("flash-flag", "built-on-meta", "nested-loading", "skipped-constructor")},
    "layer-type-names": [
        f"{TIED} def mixes(self):\n  return self.config.layer_types[0] {test}\n"
        "class Hybrid(transformers.PretrainedConfig):\n layer_types = []"
        for test in ("== 'mamba'", "in ('mamba', 'linear_attention')")
    ],
    "mask-builder-arguments": recorded("mask-builder-arguments"),
    "tied-by-default": recorded("tied-by-default", TIED),
    "post-init": [
        f"{MODEL} def forward(self): ...\n def __init__(self):\n  {end}" for end in ("pass", "self.post_init()")
    ],
    "rope-default": [
        f"{ROTARY}  kind = config.kind or 'default'\n  self.make = {make}"
        for make in ("ROPE_INIT_FUNCTIONS[kind]", "plain if kind == 'default' else ROPE_INIT_FUNCTIONS[kind]")
    ],
    "rope-scaling": [TIED + _SCALING, TIED + _SCALING.replace("return", "return self.config.rope_parameters or")],
}


def changes_in(folder, code):
    (folder / "it.py").write_text(f"import torch, transformers\n{code}")
    scan = scan_paths([folder], NEWEST)
    assert scan.unread == []
    return [finding.advice.change for finding in scan.findings]


@pytest.mark.parametrize("change", FORMS)
def test_the_old_form_is_found_and_the_mended_one_is_not(tmp_path, change):
    before, after = FORMS[change]
    assert changes_in(tmp_path, before).count(change) == 1
    assert change not in changes_in(tmp_path, after)


BUFFER = "class Part(torch.nn.Module):\n def __init__(self):\n  self.register_buffer('a', {}, persistent=False)\n"
RIGHT = {
    "an empty buffer": TIED + BUFFER.format("torch.empty(0)"),
    "a buffer that forward makes": TIED + BUFFER.format("b").replace("__init__", "grow"),
    "a buffer that a method computes again": (
        f"{TIED} def _init_weights(self, module):\n  module.again()\n"
        f"{BUFFER.format('b')} def again(self):\n  self.a.copy_(b)"
    ),
    "another model's configuration": TIED + load_changes()["tied-by-default"].before.replace("Mine", "Vision"),
    "a scaled RoPE": f"{ROTARY}  self.kind, self.make = 'default', ROPE_INIT_FUNCTIONS['yarn']",
    "what post_init would set": f"{MODEL} forward = 0\n def __init__(self):\n  self.all_tied_weights_keys = 0",
    "post_init through super": f"{MODEL} def forward(self): ...\n def __init__(self):\n  super().post_init()",
}


@pytest.mark.parametrize("code", RIGHT.values(), ids=RIGHT)
def test_code_that_only_looks_old(tmp_path, code):
    assert changes_in(tmp_path, code) == []


def test_a_message_that_names_a_version_is_no_guard(tmp_path):
    code = f"{FORMS['rope-default'][0]}\n  print('This will be removed in version 5')"
    assert changes_in(tmp_path, code) == ["rope-default"]


def test_a_buffer_that_is_given_by_keyword(tmp_path):
    assert changes_in(tmp_path, TIED + BUFFER.format("tensor=b")) == ["unsaved-buffers"]


def test_what_no_model_is_loaded_with_is_left_alone(tmp_path):
    assert changes_in(tmp_path, BUFFER.format("b") + load_changes()["tied-by-default"].before) == []
