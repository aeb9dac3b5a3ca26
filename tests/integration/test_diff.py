"""`kvcompat diff` and `range --same-as` on real releases. The programs are in diff_programs/."""

import json
import re
import shutil
from pathlib import Path

import pytest
from ranges import declare, measure, states
from sandbox import commit_all, git

PROGRAMS = Path(__file__).with_name("diff_programs")
OLD, NEW = "4.54.1", "5.27.1"
START = "import torch\nfrom small import *\nmodel = small()\n"
BIG = {
    **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "torch_dtype": "float16", "vocab_size": 1000},
    **{"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32},
}

pytestmark = pytest.mark.usefixtures("_programs")


@pytest.fixture
def _programs(sandbox):
    shutil.copytree(PROGRAMS, sandbox.folder, dirs_exist_ok=True)
    sandbox.env["OMP_NUM_THREADS"] = "1"


def diff(sandbox, *arguments, old=OLD):
    done = sandbox("diff", old, NEW, "--json", *arguments)
    assert done.stdout, done.stderr
    whole = json.loads(done.stdout)
    assert done.returncode == whole["status"]
    assert whole["results"], done.stderr
    return {**whole["results"][0], "status": done.returncode, "unreached": whole["unreached"]}


def diff_of(sandbox, program, *options, **more):
    sandbox.write("program.py", START + program)
    return diff(sandbox, *options, "--", "python", "program.py", **more)


def test_a_correct_program_is_the_same(sandbox):
    found = diff(sandbox, "--", "python", "same.py")
    assert (found["status"], found["verdict"], found["printed"]) == (0, "same", [])
    assert (found["compared"]["generate"], found["compared"]["backward"]) == (3 + 4 + 6, 20)
    assert found["compared"]["forward"] > 4 * (2 + 4 + 6) + 20
    assert ("llama", 2048) in [(row["model"], row["length limit"]) for row in found["unreached"]]


def test_every_planted_difference_is_found_and_the_first_is_located(sandbox):
    found, source = diff(sandbox, "--", "pytest", "planted.py"), (PROGRAMS / "planted.py").read_text()
    tests = {test.partition("::")[2] for test in found["differing_tests"]}
    planted = set(re.findall(r"def (test_\w+)", source)) - {"test_nothing", "test_in_a_worker"}
    assert tests == planted | {"test_in_a_worker[thread]", "test_in_a_worker[process]"}
    first = found["difference"]
    assert (found["status"], first["path"], first["test"]) == (1, "planted.py", "planted.py::test_a_layer")
    assert source.splitlines()[first["line"] - 1].strip() == "model(tokens())"
    assert (first["module"]["name"], first["module"]["error"]) == ("model.layers.1.mlp", pytest.approx(0.1, rel=0.5))
    assert found["layers"]["model.layers.0"] < 1e-5 < 1e-3 < found["layers"]["model.layers.1"]
    assert found["causes"] == [
        f"The line planted.py:{line_of(source, '*= 0.9')} in `damp` ran only on {NEW}: output *= 0.9"
    ]


def line_of(source, text):
    return source[: source.index(text)].count("\n") + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        ("model.get_input_embeddings()(tokens())", (), "no model ran"),
        ("import os; model(tokens(seed=int.from_bytes(os.urandom(4), 'big')))", (), "does not agree with itself"),
        ("model(tokens())", ("--max-record", "0.00001"), "would pass its limit"),
        ("model.model.norm.weight.data.fill_(torch.nan); model.model(tokens())", (), "returns NaN"),
        ("type(model).forward = lambda *_: 'text'; model(tokens())", (), "nothing that can be compared"),
    ],
)
def test_what_cannot_be_compared_is_inconclusive(sandbox, program, options, reason):
    found = diff_of(sandbox, program, *options)
    assert (found["status"], found["verdict"]) == (3, "inconclusive")
    assert reason in found["reason"]


@pytest.mark.slow
def test_a_failure_is_explained_and_legacy_mode_fixes_it(sandbox):
    program = "model(tokens(), past_key_values=(cache := transformers.DynamicCache()))\ncache.key_cache[0] *= 2\n"
    program += "model(tokens(length=1), past_key_values=cache)"
    found = diff_of(sandbox, program, old="4.53.3")
    assert (found["status"], found["failure"]["change"]["change"], found["failure"]["line"]) == (1, "key-cache", 5)
    fixed = diff_of(sandbox, program, "--legacy", old="4.53.3")
    assert (fixed["status"], fixed["compared"]["forward"]) == (0, 2)
    assert sandbox("diff", NEW, OLD, "--", "python", "program.py").returncode == 2


@pytest.mark.slow
def test_another_dtype_is_a_difference_and_the_comparison_goes_on(sandbox):
    program = """
import tempfile
model.half().save_pretrained(folder := tempfile.mkdtemp())
config = transformers.AutoConfig.from_pretrained(folder)
config.rope_theta = 50.0
type(model).from_pretrained(folder, config=config)(tokens())
"""
    sandbox.write("program.py", START + program)
    done = sandbox("diff", OLD, NEW, "--plot", "--", "python", "program.py")
    assert done.returncode == 1
    for text in ("in float32 on 4.54.1, and in float16 on 5.27.1", "rope_theta is 50 on", "[set-rope-theta]", "#|#"):
        assert text in done.stdout


@pytest.mark.slow
def test_tiny_runs_a_gpu_program_and_keeps_the_users_checkpoints(sandbox, tmp_path):
    files = {"big/config.json": json.dumps(BIG), "big/model.safetensors": "real", "head.pt": "real"}
    files |= {"model.pkl": "real", "big/generation_config.json": "{}"}
    paths = {sandbox.write(name, text): text for name, text in files.items()}
    sandbox.env["HF_HOME"] = str(tmp_path / "hub")
    found = diff(sandbox, "--tiny", "--", "python", "for_a_gpu.py")
    assert (found["status"], found["compared"]["forward"]) == (0, 4)
    sandbox.write("program.py", "import torch, shutil\nshutil.rmtree('big')")
    assert "does not let the program change" in sandbox("diff", OLD, NEW, "--tiny", "--", "python", "program.py").stderr
    assert {path: path.read_text() for path in paths} == paths
    assert ((sandbox.folder / "new").exists(), (tmp_path / "hub").exists()) == (False, False)


@pytest.mark.slow
def test_short_shrinks_the_window(sandbox):
    program = (
        "big = small('Mistral', hidden_size=4096, num_attention_heads=32, sliding_window=None if IS_NEW else 4096)\n"
    )
    program += "assert big.lm_head.in_features == 256\nbig(tokens(length=20))"
    assert [diff_of(sandbox, program, "--tiny", *more)["status"] for more in ((), ("--short",))] == [0, 1]


@pytest.mark.slow
def test_before_runs_the_commit_on_the_old_release(sandbox):
    sandbox.write("lib.py", "SCALE = 2\n")
    commit_all(sandbox.folder)
    sandbox.write("lib.py", "SCALE = 3\n")
    program = "import lib\nmodel.model.norm.weight.data *= lib.SCALE\nmodel(tokens())"
    found = diff_of(sandbox, program, "--before", "HEAD")
    assert (found["status"], found["difference"]["module"]["name"]) == (1, "model.norm")
    assert found["difference"]["error"] == pytest.approx(0.5, rel=0.5)
    assert git(sandbox.folder, "diff", "--name-only") == "lib.py"
    escaping = diff_of(
        sandbox, f"import sys; sys.path.insert(0, {str(sandbox.folder)!r})\n{program}", "--before", "HEAD"
    )
    assert (escaping["status"], "from the working tree" in escaping["reason"]) == (3, True)


@pytest.mark.slow
def test_range_writes_only_the_releases_that_are_the_same(sandbox):
    sandbox.write("program.py", f"{START}open('runs', 'a').write('.')\nmodel(tokens(seed=int(IS_NEW)))")
    pyproject, command = declare(sandbox, "transformers>=4.54"), ("--", "python", "program.py")
    plain = measure(sandbox, NEW, *command)
    assert (plain["passes"], "were not compared" in plain["stderr"]) == ([NEW], True)
    (sandbox.folder / "runs").unlink()
    found = measure(sandbox, "4.56.2", NEW, "--same-as", OLD, "--write", *command)
    assert states(found) == [(["4.56.2"], "pass"), ([NEW], "fail")]
    assert ("transformers>=4.56.2,<4.57" in pyproject.read_text(), "not compared" in found["stderr"]) == (True, False)
    assert (sandbox.folder / "runs").read_text() == "....", "the old side, each release, and the failure again"
