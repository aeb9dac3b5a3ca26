"""Fixtures import late, since the tool's own tests collect this folder without torch."""

import os
import subprocess
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--library", help="the requirement to install, unless it is there")
    parser.addoption("--records", help="the folder in which every_press.py keeps logits")
    parser.addoption("--stock", action="store_true", help="leave legacy mode off, to measure the library's own range")


@pytest.fixture(scope="session")
def installed(request, tmp_path_factory):
    if not request.config.getoption("--library"):
        return
    folder = tmp_path_factory.mktemp("library")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", f"--target={folder}"]
    no_cuda = {"MINFERENCE_SKIP_CUDA_BUILD": "TRUE", "MINFERENCE_FORCE_BUILD": "TRUE"}
    subprocess.run([*pip, request.config.getoption("--library")], env={**os.environ, **no_cuda}, check=True)
    sys.path.append(str(folder))


@pytest.fixture(autouse=True)
def legacy_mode(request):
    from kvcompat import legacy

    if not request.config.getoption("--stock"):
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
