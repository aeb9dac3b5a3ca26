"""The list of releases and the installs come from the places that uv, or else pip, is set to use."""

import base64
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from packaging.version import Version

from kvcompat.matrix.environments.installer import Installer
from kvcompat.matrix.errors import BrokenReleaseError, SetupError
from kvcompat.matrix.record.config import bundled_matrix, load_matrix
from kvcompat.matrix.record.index import yanked_by_version
from kvcompat.matrix.record.published import find_published, select
from kvcompat.matrix.system.processes import Children
from kvcompat.matrix.system.store import Store


class NeedsLogin(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:secret").decode():
            self.send_response(401)
        elif self.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", self.path.replace("/moved/", "/simple/"))
        else:
            self.send_response(200)
        self.end_headers()
        self.wfile.write(b'<a href="/download/17">transformers-5.2.0-py3-none-any.whl</a>')

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def _no_settings(project, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_")) or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for variable, file in {"UV_CONFIG_FILE": "uv.toml", "NETRC": "netrc"}.items():
        (tmp_path / file).touch()
        monkeypatch.setenv(variable, str(tmp_path / file))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def host():
    with HTTPServer(("127.0.0.1", 0), NeedsLogin) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def folder_index(name, *versions):
    page = Path(name, "transformers", "index.html").absolute()
    page.parent.mkdir(parents=True)
    page.write_text("".join(f'<a href="transformers-{version}.tar.gz">x</a>' for version in versions))
    return page.parent.parent.as_uri()


def listed():
    return sorted(map(str, yanked_by_version()))


@pytest.mark.parametrize("way", ["url", "netrc", "named"])
def test_a_login_follows_a_redirect_on_the_same_host(host, monkeypatch, tmp_path, way):
    urls = {
        "url": f"http://me:secret@{host}/moved",
        "netrc": f"http://{host}/moved",
        "named": f"own=http://{host}/moved",
    }
    monkeypatch.setenv("UV_DEFAULT_INDEX", urls[way])
    monkeypatch.setenv("UV_INDEX_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", "secret")
    if way == "netrc":
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret")
    assert listed() == ["5.2.0"]


def test_a_refused_login_is_not_the_releases_bug(host, monkeypatch, tmp_path):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{host}/simple")
    arguments = ["--dry-run", f"--target={tmp_path / 'target'}", "transformers==5.2.0"]
    with pytest.raises(SetupError, match="refused the login") as raised:
        Installer(Store(tmp_path), Children()).install(
            Path(sys.executable), arguments, what="it", version=Version("5.2.0")
        )
    assert not isinstance(raised.value, BrokenReleaseError)


def test_the_default_index_of_uv_toml_comes_before_pips(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_INDEX_URL", folder_index("pip", "5.2.0"))
    assert listed() == ["5.2.0"]
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{folder_index("uv", "5.3.0")}"\ndefault = true')
    assert listed() == ["5.3.0"]


def test_pips_further_places_count_and_no_index_asks_none(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_INDEX_URL", folder_index("first", "5.2.0"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", folder_index("second", "5.3.0"))
    Path("wheels").mkdir()
    Path("wheels/transformers-5.4.0.tar.gz").touch()
    monkeypatch.setenv("PIP_FIND_LINKS", "wheels")
    assert listed() == ["5.2.0", "5.3.0", "5.4.0"]
    assert Installer(Store(tmp_path), Children()).inputs["UV_FIND_LINKS"] == str(Path("wheels").resolve())
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert listed() == ["5.4.0"]


def test_newer_minors_and_patches_join_the_list_and_its_gaps_stay(monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", folder_index("index", "4.40.0", "4.57.3", "4.57.7", "5.2.0", "9.0.0rc1"))
    current = list(map(str, find_published(load_matrix(), pytest.fail).current.versions))
    assert current[:7] == ["4.56.2", "4.57.1", "4.57.6", "4.57.7", "5.0.0", "5.1.0", "5.2.0"]
    assert current[-1] == str(bundled_matrix().catalog.versions[-1])  # A mirror may lack what kvcompat knows of.
    assert select(load_matrix(), ["5.1..5.2"]) == [Version("5.1.0"), Version("5.2.0")]
