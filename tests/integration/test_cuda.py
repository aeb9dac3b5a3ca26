"""`run --device cuda` from start to end, on emulated CUDA."""

import json
import textwrap

import pytest
from sandbox import CHECKOUT

EMULATED = {"KVCOMPAT_DEVICE": "cuda", "KVCOMPAT_EMULATOR": str(CHECKOUT / "tests" / "emulated_cuda")}
ON_CUDA = "import torch\nones = torch.ones(3, device='cuda')\n"
UPSTREAM_BUG = """
[[bugs]]
name = "bad-index"
feature = "b"
releases = "4.54"
tests = "*::test_b"
symptom = "IndexError: index 8 is out of bounds|device-side assert"
reason = "It reads past the end."
"""


def edit(sandbox, path, old, new):
    text = (sandbox.package / path).read_text()
    assert old in text
    (sandbox.package / path).write_text(text.replace(old, new))


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_an_assert_costs_one_test_and_counts_as_the_symptom(sandbox, jobs):
    endings = {
        "a": "",
        "b": "ones[torch.tensor([8])]",
        "c": "with pytest.raises(RuntimeError): ones.gather(0, ones.long() * 8)",
        "d": "ones + torch.ones(3)",
        "e": "assert ones.sum() == 3",
    }
    note = "pathlib.Path('{}').write_text(str(os.getpid()))\n"
    sandbox.set_suite(UPSTREAM_BUG, **{name: ON_CUDA + note.format(name) + end for name, end in endings.items()})
    result = sandbox.run("4.54", "--jobs", jobs, **EMULATED)
    assert result["features"] == {"a": "pass", "b": "fault", "c": "fail", "d": "fail", "e": "pass"}
    if jobs == "1":
        a, b, c, d, e = ((sandbox.folder / name).read_text() for name in endings)
        assert (a == b, d == e, len({b, c, d})) == (True, True, 3)


def test_the_gpus_own_rows_pass_and_are_never_recorded(sandbox):
    chosen = "offloaded or test_a_padded_decode_loop or test_generate_one_row or test_generate_on_a_static_cache"
    result = sandbox.run("4.48.3", "--", "-k", chosen, **EMULATED)
    assert {name: result["features"][name] for name in ("offloaded", "flash")} == {"offloaded": "pass", "flash": "pass"}
    assert (result["status"], result["base"]["device"]) == (0, "emulated cuda")
    assert result["base"]["kernel"] == "PyTorch's FlashAttention-2"
    before = sandbox.matrix.read_text()
    sandbox.set_suite(one="pass")
    assert "on emulated CUDA" in sandbox("run", "4.54", "--out", "out", **EMULATED).stdout
    for done in (sandbox("merge", "out"), sandbox("run", "4.54", "--write", **EMULATED)):
        assert (done.returncode, "emulated" in done.stderr, sandbox.matrix.read_text()) == (2, True, before)


def test_a_tensor_on_the_wrong_device_fails_the_run(sandbox):
    edit(sandbox, "shims/_attention/masks.py", "mask.new_zeros(past.shape)", "torch.zeros(past.shape)")
    result = sandbox.run("4.54", "--", "test_compress.py", "-k", "a_padded_batch and llama-eager", **EMULATED)
    assert (result["status"], "on the same device" in result["verdicts"][0]["detail"]) == (1, True)


def test_a_kernel_that_lines_up_the_starts_is_not_used(sandbox):
    emulator = sandbox.folder / "emulator"
    for path in (CHECKOUT / "tests" / "emulated_cuda").glob("*.py"):
        sandbox.write(emulator / path.name, path.read_text().replace("k.shape[-3] - q.shape[-3]", "0"))
    variables = {**EMULATED, "KVCOMPAT_EMULATOR": str(emulator)}
    (verdict,) = sandbox.run("4.54", "--", "test_flash.py", "-k", "one_row", **variables)["verdicts"]
    assert (verdict["state"], "differs from the reference kernel" in verdict["detail"]) == ("not run", True)


def test_flash_attn_can_be_required_before_anything_is_installed(sandbox, tmp_path):
    result = sandbox.run("4.54", "--device", "cuda", "--require-flash-attn", "--cache-dir", tmp_path / "new")
    assert (result["status"], "has no flash-attn" in result["error"]) == (3, True)
    assert list(tmp_path.glob("new/*/bases/*")) == []


def test_a_machine_without_cuda_records_nothing(sandbox, new_cache):
    sandbox.set_suite(one="pass")
    before = sandbox.matrix.read_text()
    result = sandbox.run("4.54.0", "--device", "cuda", "--write", CUDA_VISIBLE_DEVICES="")
    assert (result["status"], "finds no CUDA device" in result["error"]) == (3, True)
    assert sandbox.matrix.read_text() == before


def test_quanto_builds_for_cuda_outside_its_stamped_folder(sandbox):
    sandbox.add_packages("4.54", "optimum-quanto==0.2.7")
    program = """
        import importlib.util, pathlib
        package = pathlib.Path(importlib.util.find_spec("optimum.quanto").origin).parent
        (package / "library/extensions/cuda/build").mkdir(exist_ok=True)
        (package / "library/extensions/cuda/build/build.ninja").write_text("")
    """
    sandbox.set_suite(one=textwrap.dedent(program), two="from .needs import need_backend; need_backend('quanto')")
    done = sandbox("run", "4.54", "--json", **EMULATED)
    (result,) = json.loads(done.stdout)["results"]
    assert (result["features"], result["status"]) == ({"one": "pass", "two": "not run"}, 0)
    assert "needs nvcc" in result["verdicts"][1]["detail"]
