"""`kvcompat models` on regressions of stock transformers that are wrong with and without a cache."""

import itertools
import json

import pytest
from packaging.specifiers import SpecifierSet

LONG_ROPE = {
    "model_type": "phi3",
    "max_position_embeddings": 131072,
    "original_max_position_embeddings": 4096,
    "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 48, "long_factor": [1.0 + x for x in range(48)]},
}


def run(sandbox, releases, models, *options):
    done = sandbox("models", *releases, "--json", *options, *(f"--model={model}" for model in models))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    faults = {(cell["model"], cell["release"], cell["check"]) for cell in found["cells"] if cell["stock"] == "fault"}
    return found, faults


def test_the_oracles_within_a_release(sandbox, tmp_path):
    sandbox.write("long/config.json", json.dumps(LONG_ROPE))
    models = ["./long", "phi3", "gemma2", "qwen3_next", "llama"]
    found, faults = run(sandbox, ["5.4.0", "5.27.1"], models, "--scripts", tmp_path / "scripts")
    regressions = [
        ("./long", "long-context"),
        ("phi3", "long-context[rope_type=longrope]"),
        ("gemma2", "default-attention"),
        ("qwen3_next", "padded-row"),
        ("llama", "after-generate-batch"),
        ("llama", "after-longer-call[rope_type=dynamic]"),
    ]
    for model, check in regressions:
        assert [release for release in ("5.4.0", "5.27.1") if (model, release, check) in faults] == ["5.4.0"], model
        assert list(SpecifierSet(found["pins"][model]).filter(["5.4.0", "5.27.1"])) == ["5.27.1"]
    assert ("phi3", "5.4.0", "long-context") not in faults
    assert ("qwen3_next", "5.4.0", "padded-batch") not in faults
    script = tmp_path / "scripts" / "qwen3_next-5.4.0-padded-row.py"
    assert "kvcompat" not in script.read_text()
    bad, good = (sandbox("exec", release, "--", "python", script) for release in ("5.4.0", "5.27.1"))
    assert ("the logits are off by" in bad.stderr, good.returncode) == (True, 0)


def test_a_regression_is_found_by_the_releases_on_both_sides(sandbox, tmp_path):
    releases = ["4.57.6", "5.4.0", "5.27.1"]
    sandbox.write("vl/config.json", json.dumps({"model_type": "qwen2_5_vl"}))
    found, faults = run(sandbox, releases, ["./vl"], "--scripts", tmp_path / "scripts")
    assert [release for release in releases if ("./vl", release, "other-releases") in faults] == ["5.4.0"]
    assert [(change["before"], change["after"]) for change in found["changes"]] == list(itertools.pairwise(releases))
    assert all(change["module"].startswith("model.language_model.") for change in found["changes"])
    script = tmp_path / "scripts" / "vl-5.4.0-to-5.27.1.py"
    assert [
        sandbox("exec", release, "--", "python", script).returncode for release in ("5.4.0", "5.4.0", "5.27.1")
    ] == [0, 0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "release", "check"),
    [("mamba2", "5.25.1", "assisted"), ("afmoe", "5.15.1", "assisted"), ("cohere2", "4.52.4", "flash")],
)
def test_a_fault_that_few_drafts_or_weights_show_is_found(sandbox, model, release, check):
    assert (model, release, check) in run(sandbox, [release], [model])[1]


@pytest.mark.slow
def test_a_release_that_cannot_load_a_model_passes_no_check(sandbox, tmp_path):
    models, releases = ["apertus", "recurrent_gemma"], ["5.0.0", "5.4.0"]
    found, faults = run(sandbox, releases, models, "--scripts", tmp_path / "scripts")
    assert [cell for cell in found["cells"] if cell["release"] == "5.0.0" and cell["stock"] == "pass"] == []
    for model, symptom in zip(models, ["meta tensor", "off by nan"], strict=True):
        assert [release for release in releases if (model, release, "greedy") in faults] == ["5.0.0"]
        [script] = (tmp_path / "scripts").glob(f"{model}-5.0.0-*.py")
        bad, good = (sandbox("exec", release, "--", "python", script) for release in releases)
        assert (symptom in bad.stderr, good.returncode) == (True, 0)
    done = sandbox("models", "5.4.0", "--model=recurrent_gemma", "--against=5.0.0")
    assert (done.returncode, "5.0.0 does not load its own checkpoint whole" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_lasting_change_to_padding_hides_no_regression(sandbox):
    releases = ["4.53.3", "4.54.1", "4.55.4"]
    faults = run(sandbox, releases, ["gpt_bigcode"])[1]
    assert [release for release in releases if ("gpt_bigcode", release, "other-releases") in faults] == ["4.54.1"]


@pytest.mark.slow
def test_windows_and_flags_are_found_from_the_configuration_class(sandbox):
    _, faults = run(sandbox, ["4.44.2", "4.46.3"], ["phi3", "gpt2"])
    assert {fault for fault in faults if fault[2].startswith("window")} == {
        ("phi3", "4.44.2", "window[sliding_window=on]")
    }
    assert ("gpt2", "4.44.2", "default-attention[scale_attn_weights=false]") in faults


@pytest.mark.slow
def test_other_weights_for_the_same_model_are_no_change(sandbox):
    """Mixtral's experts are fused in 5.0, and Cohere's default for RoPE changes."""
    found, faults = run(sandbox, ["4.57.6", "5.27.1"], ["mixtral", "cohere", "llama"])
    assert [change for change in found["changes"] if change["module"]] == []
    assert not [fault for fault in faults if fault[0] == "llama" and fault[2] not in ("reset", "truncate")]


@pytest.mark.slow
def test_rounding_that_a_model_magnifies_is_no_change(sandbox):
    """Gemma 3n's norm divides by a root in 5.4 and multiplies by its inverse in 5.5. Its logits move by 0.0002."""
    assert run(sandbox, ["5.4.0", "5.5.0"], ["gemma3n_text"])[0]["changes"] == []


@pytest.mark.slow
def test_a_change_as_small_as_another_models_rounding_is_found(sandbox):
    """Gemma's GELU becomes the approximate one in 4.39. Its logits move by 0.0003."""
    changes = run(sandbox, ["4.38.2", "4.39.0"], ["gemma"])[0]["changes"]
    assert [change["module"] for change in changes if not change["settings"]] == ["model.layers.0.mlp.act_fn"]


SMALL_CHANGES = """\
from pathlib import Path

import torch
from kvcompat.architectures.against import transfer
from kvcompat.architectures.tasks import subject_of
from kvcompat.differential.sizes import PLAIN

CHANGES = {
    "lm_head": lambda module, given, result: result.half().float(),
    "model.norm": lambda module, given, result: result * 1.0002,
    "model.layers.0.mlp.act_fn": lambda module, given, result: torch.nn.functional.gelu(*given),
}
with torch.inference_mode():
    task, kept = {"model": "gemma3n_text", "folder": None, "variant": "", "trust": False}, Path("kept")
    transfer.save(subject_of(task, "cpu", is_compared=True).eager, kept, None, "eager")
    record = transfer.read_record(kept)
    for name, change in CHANGES.items():
        subject = transfer.load(kept, record, "eager", trust=False)
        subject.model.get_submodule(name).register_forward_hook(change)
        print(*transfer.difference(subject, record, PLAIN))
"""


@pytest.mark.slow
def test_a_model_that_magnifies_rounding_hides_no_change_of_the_same_size(sandbox):
    sandbox.write("changes.py", SMALL_CHANGES)
    done = sandbox("exec", "5.4.0", "--with=kvcompat", "--", "python", "changes.py")
    assert done.returncode == 0, done.stderr
    found = {module: float(error) for module, error in map(str.split, done.stdout.splitlines())}
    assert list(found) == ["lm_head", "model.norm", "model.layers.0.mlp.act_fn"]
    assert all(1e-4 < error < 1e-3 for error in found.values())
