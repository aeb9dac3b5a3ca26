"""What `--device cuda` changes, tried on the CPU by switching off the checks for a GPU and flash-attn."""

ACCEPTS_NO_FLASH = "matrix/runs/suite_runs.py", '"flash-attn" not in', '"torch" not in'
ACCEPTS_NO_GPU = "suite/canary.py", 'os.environ["KVCOMPAT_DEVICE"]', '"cpu"'


def edit(sandbox, path, old, new):
    text = (sandbox.package / path).read_text()
    assert old in text
    (sandbox.package / path).write_text(text.replace(old, new))


def test_each_flash_test_gets_a_process_of_its_own(sandbox, new_cache):
    endings = {"a": "", "b": "assert False", "c": "", "d": "os._exit(0)", "e": ""}
    sandbox.set_suite(**{n: f"pathlib.Path('{n}').write_text(str(os.getpid()))\n{end}" for n, end in endings.items()})
    for name in "bde":
        edit(sandbox, "suite/test_it.py", f"def test_{name}", f"@pytest.mark.launches_flash\ndef test_{name}")
    edit(sandbox, *ACCEPTS_NO_FLASH)
    edit(sandbox, *ACCEPTS_NO_GPU)
    result = sandbox.run("4.54", "--device", "cuda")
    assert result["features"] == {"a": "pass", "b": "fail", "c": "pass", "d": "crash", "e": "pass"}
    pids = {name: (sandbox.folder / name).read_text() for name in endings}
    assert (pids["a"] == pids["c"], len({pids[name] for name in "abde"})) == (True, 4)


def test_without_flash_attn_there_is_no_result(sandbox, new_cache):
    sandbox.set_suite(one="pass")
    result = sandbox.run("4.54", "--device", "cuda")
    assert (result["status"], result["features"]) == (3, {"one": "environment error"})
    assert "has no flash-attn" in result["error"]


def test_without_cuda_there_is_none_either(sandbox, new_cache):
    sandbox.set_suite(one="pass")
    edit(sandbox, *ACCEPTS_NO_FLASH)
    result = sandbox.run("4.54", "--device", "cuda", CUDA_VISIBLE_DEVICES="")
    assert (result["status"], "finds no CUDA device" in result["error"]) == (3, True)
