"""Skips for what a release does not have ("absent") and what a machine does not have ("lacking")."""

import inspect
import os
import shutil
from importlib import metadata
from typing import Any

import pytest
import torch
from transformers import CONFIG_MAPPING, GenerationConfig, cache_utils

# A test with this parameter first runs on stock transformers, and then does the same through the shims.
both_ways = pytest.mark.parametrize("way", ["stock", "shimmed"])

# Each backend is a row of its own, so that a missing compiler costs only quanto's.
BACKENDS = [
    pytest.param(backend, marks=pytest.mark.feature(feature))
    for backend, feature in {"hqq": "quantized", "quanto": "quantized-quanto", "fp8": "quantized-fp8"}.items()
]


def absent_unless(is_present: object, what: str) -> None:
    if not is_present:
        pytest.skip(f"absent: this release has no {what}")


def need_class(name: str) -> Any:
    absent_unless(hasattr(cache_utils, name), name)
    return getattr(cache_utils, name)


def need_family(family: str) -> None:
    absent_unless(family in CONFIG_MAPPING, f"{family} model")


def need_static() -> None:
    absent_unless(hasattr(need_class("StaticCache"), "reset"), "StaticCache that can be passed to a model")


def takes_static_cache(model: Any) -> bool:
    return hasattr(cache_utils, "StaticLayer") or "cache_position" in inspect.signature(model.forward).parameters


def need_option(name: str) -> None:
    absent_unless(hasattr(GenerationConfig(), name), f"`{name}` for generate")


def need_data_argument() -> None:
    absent_unless(inspect.signature(cache_utils.DynamicCache).parameters, "DynamicCache that takes an argument")


def need_backend(backend: str) -> None:
    need_class("Fp8QuantizedLayer" if backend == "fp8" else "QuantizedCache")
    names = {"hqq": ["hqq"], "quanto": ["quanto", "optimum-quanto"]}.get(backend)
    found = [package for name in names or () for package in metadata.distributions(name=name)]
    if names and not found:
        pytest.skip(f"lacking: {backend} is not installed; install it, or add it to [[packages]] in matrix.toml")
    if backend == "quanto" and os.environ.get("KVCOMPAT_DEVICE") == "cuda" and not _has_nvcc():
        pytest.skip("lacking: on a GPU quanto needs nvcc, and there is none")
    # Before optimum-quanto 0.2.5 a failed compile falls back to Python.
    compiles = backend == "quanto" and tuple(map(int, found[0].version.split(".")[:3])) >= (0, 2, 5)
    if compiles and not shutil.which((os.environ.get("CXX", "").split() or ["c++"])[0]):
        pytest.skip("lacking: optimum-quanto needs a C++ compiler, and there is none")
    if compiles and " " in torch.__file__:
        pytest.skip("lacking: torch cannot link optimum-quanto's extension in a folder with a space in its path")


def _has_nvcc() -> bool:
    from torch.utils.cpp_extension import CUDA_HOME

    return bool(CUDA_HOME and shutil.which("nvcc", path=f"{CUDA_HOME}/bin"))
