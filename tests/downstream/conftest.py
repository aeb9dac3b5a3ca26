"""Fixtures import late, since the tool's own tests collect this folder without torch."""

import os
import subprocess
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--library", help="the requirement to install")


@pytest.fixture(scope="session")
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", f"--target={folder}"]
    no_cuda = {"MINFERENCE_SKIP_CUDA_BUILD": "TRUE", "MINFERENCE_FORCE_BUILD": "TRUE"}
    subprocess.run([*pip, request.config.getoption("--library")], env={**os.environ, **no_cuda}, check=True)
    sys.path.append(str(folder))


@pytest.fixture(autouse=True)
def legacy_mode():
    from kvcompat import legacy

    legacy.enable()
    yield
    legacy.disable()


@pytest.fixture(scope="session")
def tokenizer():
    """Token n is the word `tn`."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"t{n}": n for n in range(61)}, "t0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    made = PreTrainedTokenizerFast(tokenizer_object=words, model_input_names=["input_ids", "attention_mask"])
    made.bos_token = ""
    return made
