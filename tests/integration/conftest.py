import os

import pytest
from sandbox import Sandbox


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """One torch, and one environment for each release, for all tests and all workers."""
    root = tmp_path_factory.getbasetemp()
    return (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "shared cache"


@pytest.fixture
def sandbox(tmp_path, shared_cache):
    return Sandbox(tmp_path, shared_cache)


@pytest.fixture
def new_cache(sandbox, tmp_path):
    """Give the sandbox an empty cache folder, and the shared environment's torch to borrow."""
    sandbox.env["KVCOMPAT_TORCH_FROM"] = sandbox.python("4.54", "import sys; print(sys.executable)")
    sandbox.env["KVCOMPAT_CACHE_DIR"] = str(tmp_path / "new cache")
    return tmp_path / "new cache" / "store-v1"
