"""`kvcompat models` on a sample of real architectures, and on models whose own code is wrong in a known way."""

import json

import pytest
from sandbox import CHECKOUT, make_wheel

from kvcompat.matrix.record.models import CHECKS

OWN_CODE = """\
import ctypes, time
import sidekick
import torch
from transformers import LlamaConfig, LlamaForCausalLM

class Config(LlamaConfig):
    model_type = "mine"

class Model(LlamaForCausalLM):
    config_class = Config

    def forward(self, input_ids, attention_mask=None, position_ids=None, past_key_values=None, **inputs):
        {change}
        return super().forward(input_ids, attention_mask, position_ids, past_key_values, **inputs)
"""
CHANGES = {
    "crashing": "ctypes.string_at(0)",
    "huge": "torch.empty(1 << 34)",
    "hanging": "time.sleep(600)",
    "acausal": "input_ids = input_ids.flip(1)",
    "forgetful": "attention_mask = torch.eye(input_ids.shape[1]).log()[None, None]",
    "counting-from-0": "position_ids = torch.arange(input_ids.shape[1])[None]",
    "sound": "pass",
}


def measured(sandbox, release, names, *options):
    done = sandbox("models", release, "--json", *options, *(f"--model={name}" for name in names))
    found = json.loads(done.stdout)
    cells = {(cell["model"].removeprefix("./"), cell["check"]): cell for cell in found["cells"]}
    return done, cells, found["pins"]


def states(cell):
    return cell["stock"], cell["shimmed"]


def test_a_sample_of_architectures(sandbox):
    names = ["llama", "jamba", "gpt_neo", "t5", "qwen2_vl", "rwkv"]
    done, cells, pins = measured(sandbox, "5.27.1", names, "--write")
    assert done.returncode == 0
    left_out = "quantized", "eviction", "compress", "window", "other-releases"
    assert {states(cells["llama", check]) for check in CHECKS if check not in left_out} == {("pass", "pass")}
    assert states(cells["jamba", "continuation"]) == ("fault", "mended")
    assert [cells[name, "compress"]["shimmed"] for name in names] == [
        "pass",
        "pass",
        "absent",
        "absent",
        "pass",
        "absent",
    ]
    assert states(cells["gpt_neo", "static"]) == ("fault", "absent")
    assert cells["rwkv", "decode"]["stock"] == "fault"
    assert [cells[name, "reorder"]["shimmed"] for name in ("jamba", "t5", "qwen2_vl")] == ["pass"] * 3
    assert cells["qwen2_vl", "eviction"]["shimmed"] == "pass"
    assert (pins["llama"], pins["jamba"]) == (">=5.27.1,<5.28", None)
    assert json.loads(sandbox("report", "--model", "jamba", "--json").stdout)["pins"] == {"jamba": None}
    assert "6 reused" in measured(sandbox, "5.27.1", names)[0].stderr


@pytest.mark.slow
def test_a_models_own_code_is_judged_by_what_it_does(sandbox, tmp_path):
    own_code = {"AutoConfig": "code.Config", "AutoModelForCausalLM": "code.Model"}
    for name, change in CHANGES.items():
        sandbox.write(f"{name}/code.py", OWN_CODE.format(change=change))
        sandbox.write(f"{name}/config.json", json.dumps({"model_type": "mine", "auto_map": own_code}))
    wheel = make_wheel(tmp_path, "sidekick", "1", {"sidekick.py": ""})
    options = "--trust-remote-code", "--timeout=25", f"--with=sidekick @ {wheel.as_uri()}"
    done, cells, pins = measured(sandbox, "4.56.2", CHANGES, *options)
    assert {name: cells[name, "decode"]["stock"] for name in CHANGES} == {
        **{"crashing": "crash", "hanging": "timeout", "counting-from-0": "fault", "sound": "pass"},
        **{"acausal": "fault", "huge": "not run", "forgetful": "not run"},
    }
    for name, reason in {"huge": "allocate", "acausal": "not causal", "forgetful": "ignore the past"}.items():
        assert reason in cells[name, "beam"]["stock_reason"]
    assert (done.returncode, [name for name, pin in pins.items() if pin]) == (1, ["./sound"])


def test_a_crash_is_never_absent(sandbox):
    done, cells, _ = measured(sandbox, "4.56.2", ["qwen2_vl", "xglm"])
    assert "unsupported operation" in cells["qwen2_vl", "decode"]["stock_reason"]
    assert (states(cells["qwen2_vl", "decode"]), states(cells["xglm", "eviction"])) == (
        ("fault", "mended"),
        ("absent", "pass"),
    )
    assert done.returncode == 0


def test_a_release_that_ignores_a_setting_is_left_out_of_the_pin(sandbox):
    scaled = {"rope_type": "dynamic", "factor": 4.0}
    configs = {
        "new": {"rope_parameters": {**scaled, "rope_theta": 1e4}},
        "usual": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}, "my_own_note": 1},
        "both": {"rope_theta": 5e5, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}},
        "old": {"rope_scaling": scaled, "rope_theta": 5e5},
    }
    for name, config in configs.items():
        sandbox.write(f"{name}/config.json", json.dumps({"model_type": "llama", "num_hidden_layers": 2, **config}))
    _, cells, pins = measured(sandbox, "4.56.2", configs)
    assert [name for name, pin in pins.items() if not pin] == ["./new"]
    assert cells["new", "greedy"]["stock_reason"].startswith("it ignores `rope_parameters` in config.json")


@pytest.mark.slow
def test_a_release_that_ignores_a_size_is_left_out_too(sandbox):
    for name, size in (("narrow", 64), ("usual", 128)):
        config = {"model_type": "qwen2", "num_hidden_layers": 2, "head_dim": size}
        sandbox.write(f"{name}/config.json", json.dumps(config))
    _, cells, pins = measured(sandbox, "4.46.3", ["narrow", "usual"])
    assert (pins["./narrow"], bool(pins["./usual"])) == (None, True)
    assert cells["narrow", "greedy"]["stock_reason"].startswith("it ignores `head_dim`")


def test_a_hub_model_and_its_code_from_another_repository_are_found_offline(sandbox, tmp_path):
    def cached(repository, name, text):
        sandbox.write(f"../hub/models--me--{repository}/refs/main", "1" * 40)
        sandbox.write(f"../hub/models--me--{repository}/snapshots/{'1' * 40}/{name}", text)

    own_code = {"AutoConfig": "me/base--code.Config", "AutoModelForCausalLM": "me/base--code.Model"}
    cached("base", "code.py", OWN_CODE.format(change="pass").replace("import sidekick", ""))
    cached("tuned", "config.json", json.dumps({"model_type": "mine", "auto_map": own_code}))
    sandbox.env |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    assert measured(sandbox, "4.56.2", ["me/tuned"], "--trust-remote-code", "--write")[2] == {
        "me/tuned": ">=4.56.2,<4.57"
    }
    assert sandbox("report", "--model=me/tuned").returncode == 0
    cached("tuned", "config.json", '{"model_type": "llama"}')
    done = sandbox("report", "--model=me/tuned")
    assert (done.returncode, "has changed since" in done.stderr) == (2, True)


def test_positions_after_an_image(sandbox):
    tests = CHECKOUT / "tests" / "in_release" / "image_positions.py"
    # On 5.4 the hybrid model has a cache class of its own.
    done = sandbox("exec", "5.4.0", "--", "pytest", "-c", sandbox.package / "suite" / "pytest.ini", tests)
    assert (done.returncode, " 4 passed" in done.stdout) == (0, True), done.stdout


@pytest.mark.slow
def test_a_cache_that_generate_would_hand_to_the_encoder_is_refused(sandbox):
    done, cells, _ = measured(sandbox, "4.57.6", ["moonshine", "bart", "encoder-decoder"])
    assert states(cells["encoder-decoder", "long-context"]) == ("pass", "absent")
    found = [states(cells[key]) for key in (("moonshine", "greedy"), ("moonshine", "decode"), ("bart", "greedy"))]
    assert (done.returncode, found) == (0, [("pass", "absent"), ("pass", "pass"), ("pass", "pass")])


OLD_CODE = """\
import torch
from transformers import LlamaConfig, LlamaForCausalLM

class Config(LlamaConfig):
    model_type = "mine"

class Model(LlamaForCausalLM):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.register_buffer("bias", torch.linspace(1, 9, config.vocab_size), persistent=False)

    def forward(self, input_ids, attention_mask=None, position_ids=None, past_key_values=None, **inputs):
        output = super().forward(input_ids, attention_mask, position_ids, past_key_values, **inputs)
        output.logits += self.bias.nan_to_num(0, 0, 0).clamp(0, 9)
        return output
"""


def test_a_model_is_compared_with_the_release_that_it_was_written_for(sandbox):
    own_code = {"AutoConfig": "code.Config", "AutoModelForCausalLM": "code.Model"}
    sandbox.write("old/config.json", json.dumps({"model_type": "mine", "auto_map": own_code}))
    sandbox.write("old/code.py", OLD_CODE)
    done, cells, pins = measured(sandbox, "5.27.1", ["./old"], "--trust-remote-code", "--legacy", "--against=4.56.2")
    assert (done.returncode, pins) == (0, {"./old": ">=5.27.1,<5.28"})
    assert [states(cells["old", check]) for check in ("decode", "beam")] == [("fault", "mended")] * 2
    assert cells["old", "decode"]["stock_reason"] == "with no cache its logits differ from 4.56.2's, first in Model"


LOADED_CODE = """\
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

class Config(LlamaConfig):
    model_type = "mine"

class Model(LlamaForCausalLM):
    config_class = Config
    {attribute}

    def __init__(self, config):
        super().__init__(config)
        self.register_buffer("scale", torch.tensor(1.0), persistent={is_saved})
        self.model.register_forward_hook(self.scaled, with_kwargs=True)
        {setup}

    def scaled(self, module, args, inputs, output):
        if {is_read}:
            output.last_hidden_state = output.last_hidden_state * self.scale

    @classmethod
    def from_pretrained(cls, path, **options):
        {loader}
        return super().from_pretrained(path, **options)
"""
RESTORED = {
    "saved": {},
    "unread": {"is_saved": 0, "is_read": 0},
    "more-files": {"loader": "open(path + '/more.bin')"},
    "tokenizer": {"loader": "AutoTokenizer.from_pretrained(path, trust_remote_code=True)"},
}
NOT_RESTORED = {
    "unset": {"is_saved": 0},
    "with-a-cache": {"is_saved": 0, "is_read": "inputs.get('use_cache')"},
    "filled-by-a-long-call": {
        "is_saved": 0,
        "is_read": "inputs.get('use_cache') or (output[0].shape[1] > 40 and self.scale.fill_(1))",
    },
    "under-sdpa": {"is_saved": 0, "is_read": "self.config._attn_implementation == 'sdpa'"},
    "under-eager": {"is_saved": 0, "is_read": "self.config._attn_implementation == 'eager'"},
    "with-padding": {"is_saved": 0, "is_read": "(mask := inputs.get('attention_mask')) is not None and not mask.all()"},
    "untied": {
        "attribute": "_tied_weights_keys = None",
        "setup": "self.lm_head.weight = self.model.embed_tokens.weight",
    },
    "raising": {"setup": "self.scale.item()"},
    "raising-loader": {"loader": "raise RuntimeError"},
}


def test_a_model_that_from_pretrained_does_not_restore_passes_nothing(sandbox):
    """From 5.0, loading builds a model on the meta device, and fills in only what the checkpoint has."""
    own_code = {"AutoConfig": "code.Config", "AutoModelForCausalLM": "code.Model"}
    config = {"model_type": "mine", "auto_map": own_code, "torch_dtype": "bfloat16", "tie_word_embeddings": True}
    usual = {"attribute": "", "is_saved": 1, "setup": "", "is_read": 1, "loader": ""}
    for name, changes in (RESTORED | NOT_RESTORED).items():
        sandbox.write(f"{name}/config.json", json.dumps(config))
        sandbox.write(f"{name}/code.py", LOADED_CODE.format_map(usual | changes))
    _, cells, pins = measured(sandbox, "5.27.1", RESTORED | NOT_RESTORED, "--trust-remote-code")
    assert {name.removeprefix("./") for name, pin in pins.items() if pin} == set(RESTORED)
    for name in NOT_RESTORED:
        assert states(cells[name, "greedy"]) == ("fault", "fault")
        words = "from_pretrained raises RuntimeError" if "raising" in name else "from_pretrained does not restore"
        assert words in cells[name, "greedy"]["stock_reason"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--legacy", "--model=llama"], "needs --against"),
        (["--against=4.41"], "needs --model"),
        (["--against=4.54..4.56", "--model=llama"], "takes one release"),
        (["--against=4.41", "--model=llama", "--shard=1/2"], "are not recorded"),
    ],
)
def test_options_that_do_not_go_with_against(sandbox, options, message):
    done = sandbox("models", *options)
    assert (done.returncode, message in done.stderr) == (2, True)
