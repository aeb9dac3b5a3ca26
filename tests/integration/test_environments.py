"""Borrowing torch, `exec`, and releases that cannot be installed."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from sandbox import make_wheel
from uv import find_uv_bin


@pytest.fixture
def torch_python(tmp_path, sandbox):
    """An interpreter such as a GPU runner has, with small stand-ins for its packages."""
    wheels = [
        make_wheel(tmp_path, "torch", "2.9.0+cu128", {"torch/__init__.py": ""}, "Requires-Dist: nvidia_blas\n"),
        make_wheel(tmp_path, "nvidia_blas", "1", {"nvidia/blas/__init__.py": ""}),
        make_wheel(tmp_path, "flash_attn", "2.8", {"flash_attn/__init__.py": "", "flash_attn_2_cuda.py": ""}),
        make_wheel(tmp_path, "transformers", "1.0", {"transformers/__init__.py": ""}),
        make_wheel(tmp_path, "unrelated_plugin", "1", {"unrelated_plugin.py": ""}),
    ]
    folder = tmp_path / "lender"
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, folder], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", folder, "--no-deps", *wheels], check=True)
    sandbox.env["KVCOMPAT_TORCH_FROM"] = str(folder)
    return folder


def test_only_torch_flash_attn_and_their_needs_are_borrowed(sandbox, torch_python, tmp_path):
    program = """
        import torch, flash_attn, flash_attn_2_cuda, nvidia.blas, importlib.util, os
        from importlib.metadata import version
        print(version("torch"), version("transformers"), importlib.util.find_spec("unrelated_plugin"))
        print(os.path.realpath(torch.__file__))
    """
    versions, torch_file = sandbox.python("4.54", program).splitlines()
    assert (versions, Path(torch_file).is_relative_to(torch_python.resolve())) == ("2.9.0+cu128 4.54.1 None", True)

    newer = make_wheel(tmp_path, "torch", "2.10.0", {"torch/__init__.py": ""})
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", torch_python, newer], check=True)
    assert sandbox.python("4.54", "from importlib.metadata import version; print(version('torch'))") == "2.10.0"


def test_a_package_never_brings_its_own_torch(sandbox, torch_python, tmp_path):
    for name, needs in [("modest", "torch>=2"), ("demanding", "torch>=3")]:
        make_wheel(tmp_path, name, "1", {}, f"Requires-Dist: {needs}\n")
    sandbox.add_packages("4.54", f"modest @ {(tmp_path / 'modest-1-py3-none-any.whl').as_uri()}")
    sandbox.add_packages("4.56", f"demanding @ {(tmp_path / 'demanding-1-py3-none-any.whl').as_uri()}")
    assert sandbox.python("4.54", "from importlib.metadata import version; print(version('torch'))") == "2.9.0+cu128"
    done = sandbox("exec", "4.56", "--", "true")
    assert (done.returncode, "demanding 1 needs torch>=3, and there is torch 2.9.0+cu128" in done.stderr) == (3, True)


def test_an_interpreter_without_torch_cannot_lend_it(sandbox, torch_python):
    subprocess.run([find_uv_bin(), "pip", "uninstall", "-q", "-p", torch_python, "torch"], check=True)
    done = sandbox("run", "4.54")
    assert (done.returncode, "has no torch to borrow" in done.stderr) == (2, True)


def test_exec_passes_on_arguments_and_the_exit_status(sandbox, torch_python):
    done = sandbox("exec", "4.54", "--", "python", "-c", "import sys; print(sys.argv[1:]); sys.exit(7)", "--", "$a b")
    assert (done.returncode, done.stdout) == (7, "['--', '$a b']\n")
    assert sandbox("exec", "4.54", "--", "sh", "-c", "kill -TERM $$").returncode == 143
    assert sandbox("exec", "4.54", "--", "no-such-command").returncode == 2


def test_exec_refuses_a_script_bound_to_another_python(sandbox, torch_python):
    sandbox.write("tool", f"#!{torch_python}/bin/python\n").chmod(0o755)
    done = sandbox("exec", "4.54", "--", "./tool")
    assert (done.returncode, "outside the environment" in done.stderr) == (2, True)


@pytest.fixture
def local_index(sandbox, tmp_path):
    """A package index in a folder, consulted before the real one."""
    page = tmp_path / "index" / "transformers"
    page.mkdir(parents=True)
    sandbox.env["UV_INDEX"] = page.parent.as_uri()
    sandbox.env["UV_CACHE_DIR"] = str(tmp_path / "uv")

    def publish(version, attributes=""):
        wheel = make_wheel(page, "transformers", version, {"transformers/__init__.py": "VALUE = 'published'"})
        with (page / "index.html").open("a") as index:
            index.write(f'<a href="{wheel.name}" {attributes}>{wheel.name}</a>\n')

    return publish


def refusal(sandbox, *arguments, **env):
    before = sandbox.matrix.read_text()
    done = sandbox("run", "--json", *arguments, **env)
    assert sandbox.matrix.read_text() == before
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    states = {state for result in json.loads(done.stdout)["results"] for state in result["features"].values()}
    return done.returncode, states, message


def test_a_release_that_does_not_exist_or_is_yanked(sandbox, torch_python):
    assert refusal(sandbox, "4.54.9") == (
        2,
        {"not run"},
        "error: transformers 4.54.9 does not exist on the package index",
    )
    status, states, message = refusal(sandbox, "4.57.0")
    assert (status, states, "transformers 4.57.0 is yanked" in message) == (2, {"not run"}, True)


def test_a_release_that_needs_a_newer_python(sandbox, torch_python, local_index):
    local_index("5.0.0", 'data-requires-python="&gt;=3.99"')
    status, states, message = refusal(sandbox, "5.0", "--write")
    assert (status, states) == (3, {"environment error"})
    assert "transformers 5.0.0 needs Python >=3.99" in message


@pytest.mark.parametrize("variable", ["UV_DEFAULT_INDEX", "PIP_INDEX_URL"])
def test_an_unreachable_index_is_one_message(sandbox, torch_python, variable):
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
        sandbox.env.pop(name, None)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}/simple"
        status, states, message = refusal(sandbox, "--write", "--jobs", "2", UV_HTTP_RETRIES="0", **{variable: url})
    assert (status, states) == (3, {"environment error"})
    assert f"cannot reach the package index at {url}:" in message


def test_an_edited_file_poisons_no_later_environment(sandbox, torch_python, local_index):
    local_index("5.0.0")
    read = "import transformers; print(transformers.VALUE)"
    sandbox.python("5.0", """import transformers; open(transformers.__file__, "w").write("VALUE = 'edited'")""")
    assert sandbox.python("5.0", read) == "published"
