"""Fixtures. They import late, so that the harness can examine the environment first."""

import os
from collections.abc import Iterator
from typing import Any

import pytest

from ..testing.families import ON_EVERY_RELEASE

_MODELS = [(family, attention) for family in ON_EVERY_RELEASE for attention in ("eager", "sdpa")]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--legacy", action="store_true", help="run every test with legacy mode on")
    parser.addoption("--feature", help="run only the tests of this row of the matrix")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if feature := config.getoption("--feature", None):
        items[:] = [item for item in items if (mark := item.get_closest_marker("feature")) and feature in mark.args]


@pytest.fixture
def legacy_mode() -> Iterator[None]:
    from .. import legacy

    legacy.enable()
    yield
    legacy.disable()


@pytest.fixture(scope="module", autouse=True)
def legacy_mode_if_asked(request: pytest.FixtureRequest) -> Iterator[None]:
    """The tests stand for transformers' own code here, so each verdict must be what it is without legacy mode."""
    if not request.config.getoption("--legacy") or "legacy" in request.module.__name__:
        yield
        return
    from .. import legacy
    from ..shims.legacy._inspection.callers import keep_current

    keep_current(request.module.__name__, f"{__package__}.needs", __name__)
    legacy.enable()
    yield
    legacy.disable()


@pytest.fixture(scope="session")
def device() -> str:
    return os.environ.get("KVCOMPAT_DEVICE", "cpu")


@pytest.fixture(scope="session", autouse=True)
def nothing_compiles_by_itself(device: str) -> None:
    """On CUDA, 4.47 and 4.48 compile the model for any static cache, and have no option against that."""
    if device == "cuda":
        import torch

        torch.compiler.set_stance("force_eager")


@pytest.fixture(scope="session", params=_MODELS, ids="-".join)
def model(request: pytest.FixtureRequest, device: str) -> Any:
    from ..testing.models import tiny_model

    family, attention = request.param
    return tiny_model(family, attention, device=device)


@pytest.fixture
def family(model: Any) -> str:
    return str(model.config.model_type)


@pytest.fixture(scope="session")
def llama(device: str) -> Any:
    from ..testing.models import tiny_model

    return tiny_model("llama", "sdpa", device=device)


@pytest.fixture(scope="session")
def eager_llama(device: str) -> Any:
    from ..testing.models import tiny_model

    return tiny_model("llama", "eager", device=device)


@pytest.fixture(scope="session")
def sliding_model(device: str) -> Any:
    from ..testing.models import tiny_model

    return tiny_model("mistral", device=device, window=4)


@pytest.fixture(scope="module")
def flash_calls(device: str) -> Iterator[list[str]]:
    """The names of the flash-attn functions called: a real kernel's behind a guard on a GPU, else the reference's."""
    from .. import fa2
    from ..testing.flash import counted_calls, reference_kernel
    from .gpu_kernel import gpu_kernel

    if device == "cuda":
        with gpu_kernel(), fa2.guard(), counted_calls() as calls:
            yield calls
    else:
        with reference_kernel() as calls:
            yield calls


@pytest.fixture
def subject(request: pytest.FixtureRequest, device: str) -> Any:
    """The model that the test's parameter names, such as "llama-sdpa"."""
    from .subjects import FLASH_NAME, Subject

    family, _, attention = request.param.partition("-")
    return Subject(
        family, attention, device, request.getfixturevalue("flash_calls") if attention == FLASH_NAME else None
    )


@pytest.fixture
def ids(device: str) -> Any:
    """Two rows of twelve tokens."""
    from ..testing.weights import token_ids

    return token_ids(2, 12, device=device)


@pytest.fixture
def padded(ids: Any) -> Any:
    """The same, with the first four tokens of the second row as padding."""
    from ..testing.weights import PAD

    batch = ids.clone()
    batch[1, :4] = PAD
    return batch


@pytest.fixture
def pairs(device: str) -> list[tuple[Any, Any]]:
    """Three layers of six tokens, for a batch of two."""
    from ..testing.caches import random_pairs

    return random_pairs(6, device=device)


@pytest.fixture
def cache(pairs: list[tuple[Any, Any]]) -> Any:
    """A stock DynamicCache that holds `pairs`, made without the shims."""
    from ..testing.caches import stock_cache

    return stock_cache(pairs)
