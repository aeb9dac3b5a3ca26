"""A made-up login on a loopback server reaches no output and no file that kvcompat writes."""

import base64
import functools
import http.server
import subprocess
import threading

import pytest
from ranges import REACHES, declare
from sandbox import commit_all, git, make_wheel

SECRET = "made-up-4711"
BUILD = '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"'


class Guarded(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if SECRET in self.path + login:
            return super().send_head()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        return self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(tmp_path):
    (tmp_path / "www").mkdir()
    handler = functools.partial(Guarded, directory=tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def leaks(runs, *places):
    found = subprocess.run(["grep", "-rlF", SECRET, *places], capture_output=True, text=True)
    return [
        *found.stdout.split(),
        *found.stderr.split(),
        *(done.args for done in runs if SECRET in done.stdout + done.stderr),
    ]


def test_a_projects_requirements_and_what_its_tests_print(sandbox, new_cache, host, tmp_path):
    one, two = (make_wheel(tmp_path / "www", name, "1", {f"{name}.py": ""}).name for name in ("one", "two"))
    declare(sandbox, "transformers==4.54.1", f"one @ http://{SECRET}@{host}/{one}", more=BUILD)
    sandbox.write("matrix.toml", 'format = 1\n[project]\ncommand = "pytest"\n[releases]\nversions = ["4.54.1"]')
    sandbox.env["SERVER"] = f"http://me:{SECRET}@{host}/"
    test = "@pytest.mark.parametrize('url', [os.environ['SERVER']])\ndef test_it(url): raise ValueError(url)"
    sandbox.write("tests/test_it.py", f"{REACHES}import os, pytest, one\n{test}")
    extra = f"--with=two @ http://{host}/{two}?token={SECRET}"
    runs = [
        sandbox("range", "--check", "--json", extra),
        sandbox("exec", "4.54", extra, "--", "python", "-c", "import one, two"),  # The project is stored by now.
        sandbox("run", "--write", "--out=out", "--verbose"),
        sandbox("merge", "out", "--markdown"),
        sandbox("report", "--format=html"),
    ]
    assert [done.returncode for done in runs] == [1, 0, 1, 1, 0]
    assert f"ValueError: http://****@{host}/" in runs[0].stdout
    assert leaks(runs, new_cache, sandbox.folder / "out", sandbox.matrix) == []


def test_the_source_of_main(sandbox, new_cache, host, tmp_path):
    sandbox.write("../fork/pyproject.toml", '[project]\nname = "transformers"\nversion = "5.99.0.dev0"')
    for name in ("__init__", "modeling_utils"):
        sandbox.write(f"../fork/transformers/{name}.py", "")
    commit_all(tmp_path / "fork")
    git(tmp_path, "clone", "--quiet", "--bare", "fork", "www/fork.git")
    git(tmp_path / "www" / "fork.git", "update-server-info")
    main = f"--main=http://me:{SECRET}@{host}/fork.git"
    runs = [
        sandbox("range", "main", main, "--json", "--", "python", "-c", REACHES),
        sandbox("run", "main", f"{main}@missing", "--out=out"),
        sandbox("models", "main", f"{main}.gone", "--model=llama", "--out=out", "--json"),
    ]
    assert [done.returncode for done in runs] == [0, 2, 3]
    assert leaks(runs, new_cache, sandbox.folder) == []


def test_an_index_that_is_not_there(sandbox, new_cache, host):
    declare(sandbox, "transformers==4.54.1")
    sandbox.env["UV_FIND_LINKS"] = f"http://{host}/missing?token={SECRET}"
    commands = "releases", "run 4.54 --out=out", "exec 4.54 -- true", "range --check -- true", "models 4.54 --out=out"
    runs = [sandbox(*command.split()) for command in commands]
    assert [(done.returncode, "missing?****" in done.stderr + done.stdout) for done in runs] == [(3, True)] * 5
    assert leaks(runs, new_cache, sandbox.folder) == []
