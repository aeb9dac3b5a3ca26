"""quanto's C++ extension, and offloading without a GPU."""

from pathlib import Path

import pytest

QUANTO_TEST = ["--", "-k", "test_a_write_quantizes_again"]


@pytest.fixture
def with_backends(sandbox):
    sandbox.add_packages("4.54..4.56", "hqq==0.2.8.post1", "optimum-quanto==0.2.7")
    return sandbox


@pytest.mark.slow
def test_the_extension_is_compiled_once_for_all_releases(with_backends, new_cache, tmp_path):
    with_backends.env["KVCOMPAT_CACHE_DIR"] = str(tmp_path / "no-space")
    builds = []
    for release in ("4.54", "4.56"):
        result = with_backends.run(release, *QUANTO_TEST)
        if result["features"]["quantized-quanto"] == "not run":
            pytest.skip("there is no C++ compiler")
        assert (result["status"], result["features"]["quantized-quanto"]) == (0, "pass")
        origin = with_backends.python(
            release, "from importlib.util import find_spec; print(find_spec('optimum.quanto').origin)"
        )
        build = Path(origin).parent / "library" / "extensions" / "cpp" / "build"
        builds.append({path: path.stat().st_mtime_ns for path in build.glob("*.so")})
    assert (len(builds[0]), builds[1]) == (1, builds[0])


@pytest.mark.parametrize(("compiler", "reason"), [("no-such-compiler", "needs a C++ compiler"), ("sh", "with a space")])
def test_where_it_cannot_be_built_only_quanto_is_not_run(with_backends, compiler, reason):
    done = with_backends("run", "4.54", *QUANTO_TEST, CXX=compiler)
    rows = [line.split(None, 1) for line in done.stdout.splitlines() if line.startswith("quantized")]
    assert {name: state.strip() for name, state in rows} == {
        "quantized": "pass",
        "quantized-quanto": "not run",
        "quantized-fp8": "absent",
    }
    assert (done.returncode, reason in " ".join(done.stdout.split())) == (0, True)


OFFLOADING = """
from unittest import mock
import torch
from kvcompat.suite import test_offloaded as tests
from kvcompat.testing.models import stock_forward, tiny_model
from kvcompat.testing.stock import stock_offloaded
from kvcompat.testing.weights import token_ids

llama, ids = tiny_model("llama"), token_ids(2, 12)
for owner, name in [(torch, "Stream"), (torch.cuda, "default_stream"), (torch.accelerator, "current_stream")]:
    setattr(owner, name, mock.MagicMock())

def offloaded():
    with mock.patch("torch.cuda.is_available"):
        cache = stock_offloaded()
    stock_forward(llama, ids[:, :8], cache)
    return cache

tests.test_reads_are_on_the_models_device(offloaded(), ids)
tests.test_writes_reach_the_model(offloaded(), llama, ids, "cpu")
tests.test_truncate_reorder_and_reset(offloaded(), llama, ids)
from kvcompat import view
print(type(view(offloaded())._storage).__name__)
"""


@pytest.mark.parametrize(("release", "layout"), [("4.53.3", "Lists"), ("4.54.1", "Processor"), ("5.27.1", "Layers")])
def test_the_offloading_tests_pass_on_stand_in_streams(sandbox, release, layout):
    """This checks the bookkeeping. No tensor changes device, so it does not count for the matrix."""
    assert sandbox.python(release, OFFLOADING) == f"Offloaded{layout}"
