"""Which torch gets installed when there is none to borrow."""

import subprocess
import sys
from dataclasses import replace

import pytest
from sandbox import make_wheel

from kvcompat.matrix.environments.installer import Installer
from kvcompat.matrix.environments.interpreters import inspect_interpreter
from kvcompat.matrix.environments.shared_torch import TorchProvider
from kvcompat.matrix.errors import InputError, SetupError
from kvcompat.matrix.system.processes import Children
from kvcompat.matrix.system.settings import read_settings
from kvcompat.matrix.system.store import Store


class WithoutPyTorchIndex(Installer):
    def attempt(self, *arguments):
        if any(str(argument).startswith("--torch-backend") for argument in arguments):
            return subprocess.CompletedProcess(arguments, 2, "", "error: Failed to fetch")
        return super().attempt(*arguments)


@pytest.fixture
def provider(tmp_path, monkeypatch):
    """The default index, a folder here, has a newer torch than the wheel in find-links."""
    page, links = tmp_path / "index" / "torch", tmp_path / "links"
    page.mkdir(parents=True)
    links.mkdir()
    wheels = [make_wheel(page, "torch", version, {"torch/__init__.py": ""}) for version in ("2.10.0", "2.99.0")]
    (page / "index.html").write_text("".join(f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in wheels))
    make_wheel(links, "torch", "2.9.0+cpu", {"torch/__init__.py": ""})
    monkeypatch.delenv("KVCOMPAT_TORCH_FROM", raising=False)
    monkeypatch.delenv("UV_FIND_LINKS", raising=False)
    monkeypatch.setenv("UV_DEFAULT_INDEX", page.parent.as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("PIP_FIND_LINKS", f"{tmp_path / 'missing'} {links}")

    def make(notices, device="cpu"):
        store, children = Store(tmp_path / "cache"), Children()
        installer = WithoutPyTorchIndex(store, children)
        made = TorchProvider(read_settings(device=device), store, children, installer, notices.append)
        made.interpreter = replace(inspect_interpreter(sys.executable, children), search_path=())
        return made

    return make


def test_a_wheel_in_find_links_beats_a_newer_one_on_the_index_and_is_installed_once(provider):
    notices = []
    first, second = (provider(notices).get(lambda: None) for _ in range(2))
    assert (first.versions, first.links) == ({"torch": "2.9.0+cpu"}, second.links)
    assert len(notices) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the default build is small")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_default_index_comes_last_and_its_size_is_announced(provider, monkeypatch, tmp_path, device):
    if device == "cpu":  # For CUDA the CPU wheel is there, and must be passed over.
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "missing"))
    notices = []
    assert provider(notices, device).get(lambda: None).versions == {"torch": "2.10.0"}  # No result ships for 2.99.
    assert ["PyTorch's index" in notices[0], "3 GB" in notices[1]] == [True, True]


def test_a_tokenizers_that_does_not_compile_suggests_an_older_python(tmp_path):
    class Failing(Installer):
        def attempt(self, *arguments):
            return subprocess.CompletedProcess(arguments, 1, "", "Failed to build `tokenizers==0.19.1`\nno Rust")

    with pytest.raises(SetupError, match=r"needs tokenizers==0.19.1, .* --torch-from. uv said: no Rust"):
        Failing(Store(tmp_path), Children()).install(sys.executable, [], what="transformers 4.44.2", version=None)


def test_no_torch_is_downloaded_for_a_release_that_cannot_be_had(provider):
    def refuse():
        raise InputError("no such release")

    notices = []
    torch = provider(notices)
    with pytest.raises(InputError):
        torch.get(refuse)
    assert notices == []
    assert torch.get(lambda: None).versions == {"torch": "2.9.0+cpu"}


def test_a_torch_that_cannot_be_installed_is_tried_once(provider, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "missing"))
    (tmp_path / "index" / "torch" / "index.html").write_text("")
    notices = []
    torch = provider(notices)
    for _ in range(2):
        with pytest.raises(SetupError, match="cannot install torch"):
            torch.get(lambda: None)
    assert len(notices) == 2
