"""`range` installs a project as its own tools would, and writes only what can be shipped."""

import shlex

import pytest
from ranges import REACHES, declare, measure, states
from sandbox import make_wheel

VERSION = "from importlib.metadata import version\n"
LOCKS = {
    "uv.lock": '[[package]]\nname = "{}"\nversion = "{}"\nsource = {{ registry = "https://pypi.org/simple" }}\n',
    "poetry.lock": '[[package]]\nname = "{}"\nversion = "{}"\n',
    "pylock.toml": '[[packages]]\nname = "{}"\nversion = "{}"\n',
}


@pytest.mark.parametrize("name", LOCKS)
def test_locked_versions_stay_unless_the_release_needs_another(sandbox, name):
    declare(sandbox, "transformers", "idna")
    locked = {"idna": "3.7", "tokenizers": "0.19.1", "transformers": "4.44.2"}
    sandbox.write(name, "".join(LOCKS[name].format(*entry) for entry in locked.items()))
    command = "--", "python", "-c", f"{REACHES}{VERSION}assert version('idna') == '3.7'"
    result = measure(sandbox, "4.54.1", "--write", *command)
    assert result["passes"] == ["4.54.1"]
    assert [(move["package"], move["locked"], move["used"][:4]) for move in result["moved"]] == [
        ("tokenizers", "0.19.1", "0.21")
    ]
    assert f"{name} holds the old range, and needs updating" in result["stderr"]
    assert measure(sandbox, "4.54", "--no-lock", *command)["passes"] == []


@pytest.mark.parametrize(
    ("requirement", "more"),
    [
        ("einops", '[tool.uv.sources]\neinops = { path = "sibling" }'),
        ("einops", '[tool.uv.sources]\neinops = { workspace = true }\n[tool.uv.workspace]\nmembers = ["sib*"]'),
        ("einops @ file:///${PROJECT_ROOT}/sibling", ""),
        ("idna", '[tool.poetry.dependencies]\neinops = { path = "sibling", develop = true }'),
    ],
)
def test_a_sibling_is_not_swapped_for_the_published_package(sandbox, requirement, more):
    declare(sandbox, "transformers", requirement, more=more)
    sandbox.write("sibling/pyproject.toml", '[project]\nname = "einops"\nversion = "9"\ndependencies = ["idna"]')
    sandbox.write("sibling/einops.py", "IS_THE_SIBLING = True")
    program = f"{REACHES}from einops import IS_THE_SIBLING"
    assert measure(sandbox, "4.54", "--", "python", "-c", program)["passes"] == ["4.54.1"]


def test_a_dependency_gets_the_version_that_fits_the_shared_torch(sandbox, tmp_path):
    make_wheel(tmp_path, "needs_torch", "1", {}, "Requires-Dist: torch>=2\n")
    make_wheel(tmp_path, "needs_torch", "2", {}, "Requires-Dist: torch>=99\n")
    declare(sandbox, "transformers", "needs-torch")
    sandbox.env["KVCOMPAT_TORCH_FROM"] = sandbox.python("4.54", "import sys; print(sys.executable)")
    program = f"{REACHES}{VERSION}assert version('needs-torch') == '1'"
    assert measure(sandbox, "4.54", "--", "python", "-c", program, UV_FIND_LINKS="..")["passes"] == ["4.54.1"]


def test_torchvision_gets_the_build_of_the_shared_torch(sandbox, tmp_path):
    build = sandbox.python("4.54", f"{VERSION}print(version('torch').partition('+')[2])")
    if not build:
        pytest.skip("this torch names no build")
    declare(sandbox, "transformers", "torchvision==0.0.99")
    make_wheel(tmp_path, "torchvision", "0.0.99+zz", {"torchvision.py": "raise RuntimeError('another build')"})
    command = "4.54", "--", "python", "-c", f"{REACHES}import torchvision"
    (segment,) = measure(sandbox, *command, UV_FIND_LINKS="..", UV_OFFLINE="1")["segments"]
    assert (segment["state"], f"torchvision 0.0.99+{build};" in segment["message"]) == ("environment error", True)
    make_wheel(sandbox.folder, "torchvision", f"0.0.99+{build}", {"torchvision.py": ""})
    assert measure(sandbox, *command, UV_FIND_LINKS="..,.")["passes"] == ["4.54.1"]


def test_a_release_that_the_requirements_rule_out_is_excluded_and_written_out(sandbox):
    pyproject = declare(sandbox, "transformers>=4.54", "tokenizers>=0.22")
    result = measure(sandbox, "4.54.1", "4.56.2", "--write", "--", "python", "-c", REACHES)
    assert (result["status"], states(result)) == (0, [(["4.54.1"], "excluded"), (["4.56.2"], "pass")])
    assert "rule it out: Because transformers==4.54.1 depends on tokenizers" in result["segments"][0]["message"]
    assert "transformers>=4.56.2,<4.57" in pyproject.read_text()


def test_what_only_the_tests_need_excludes_nothing(sandbox):
    declare(sandbox, "transformers>=4.54", more='[dependency-groups]\ntest = ["tokenizers>=0.22"]')
    result = measure(sandbox, "4.54.1", "--check", "--group", "test", "--", "python", "-c", REACHES)
    assert (result["status"], result["excluded"]) == (3, [])
    assert result["segments"][0]["message"].startswith("users can install it, but not with what the tests need")


def test_the_root_of_a_workspace_installs_its_members_within_uvs_limits(sandbox):
    limits = 'override-dependencies = ["idna==2.4"]\nconstraint-dependencies = ["tqdm==4.66.1", "transformers<4"]'
    sandbox.write("pyproject.toml", f'[tool.uv]\n{limits}\nworkspace.members = ["member"]')
    declare(sandbox, "transformers", folder="member")
    sandbox.write("member/library.py", "")
    program = f"{REACHES}{VERSION}import library; assert (version('idna'), version('tqdm')) == ('2.4', '4.66.1')"
    assert measure(sandbox, "4.54", "--", "python", "-c", program)["passes"] == ["4.54.1"]


def test_requirements_that_fit_no_release_exclude_none(sandbox):
    declare(sandbox, "transformers>=4.54", "idna>=9999")
    assert states(measure(sandbox, "4.54", "--", "python", "-c", REACHES)) == [(["4.54.1"], "environment error")]


def test_write_names_a_dependencys_cap_and_the_minors_that_never_ran(sandbox, tmp_path):
    capped = make_wheel(
        tmp_path, "capped", "1", {}, "Provides-Extra: hf\nRequires-Dist: transformers<4.55; extra == 'hf'\n"
    )
    declare(sandbox, "transformers>=4.54", f"capped[hf] @ {capped.as_uri()}")
    sandbox.write("it.py", REACHES)
    result = measure(sandbox, "4.54.1", "4.56.2", "--write", "--", "python", "it.py")
    assert result["caps"] == [{"package": "capped 1", "specifier": "<4.55", "releases": ["4.56.2"]}]
    assert "only because they did not run: 7" in result["stderr"]
    assert "To run them: kvcompat range 4.54..4.56 --write -- python it.py" in result["stderr"]


@pytest.mark.parametrize("source", ["requirements.in", "requirements/base.in"])
def test_a_compiled_or_frozen_requirements_file_locks_and_excludes_nothing(sandbox, source):
    sandbox.write(source, "transformers>=4.54.1,<4.55\nidna")
    sandbox.write("requirements.txt", "idna==3.7\ntokenizers==0.22.0\ntransformers==4.56.2\n")
    result = measure(
        sandbox,
        "--check",
        f"--declared-in={source}",
        "--",
        "python",
        "-c",
        f"{REACHES}{VERSION}assert version('idna') == '3.7'",
    )
    assert (result["status"], states(result)) == (0, [(["4.54.1"], "pass")])
    assert [move["package"] for move in result["moved"]] == ["tokenizers"]


def test_kvcompat_is_there_only_if_it_is_declared(sandbox, tmp_path):
    def state(test, *options):
        sandbox.write("test_it.py", f"{REACHES}def test_it(): {test}")
        return measure(sandbox, "4.54", *options, "--", "pytest", PYTHONPATH="")["segments"][0]["state"]

    user = make_wheel(tmp_path, "user", "1", {}, "Requires-Dist: kvcompat\n")
    sandbox.write("library.py", "import kvcompat")
    declare(sandbox, "transformers")
    in_a_test, in_the_library = "import kvcompat", "import kvcompat, library"
    assert [state(in_a_test), state(in_a_test, "--no-project")] == ["fail", "pass"]
    assert [state(test, "--with=kvcompat") for test in (in_a_test, in_the_library)] == ["pass", "fail"]
    for requirement in ("kvcompat @ git+https://example.invalid/kvcompat", f"user @ {user.as_uri()}"):
        declare(sandbox, "transformers", requirement)
        assert state(in_the_library) == "pass"


def test_a_project_is_built_with_the_shared_torch(sandbox, tmp_path):
    make_wheel(tmp_path, "torch", "99", {"torch/__init__.py": ""})
    make_wheel(tmp_path, "build_tool", "1", {"build_tool.py": ""}, "Requires-Dist: torch\n")
    declare(sandbox, more='[build-system]\nrequires = ["setuptools", "build-tool"]')
    setup = f"{VERSION}import build_tool, setuptools\nopen('built.py', 'w').write('TORCH = ' + repr(version('torch')))"
    sandbox.write("setup.py", f"{setup}\nsetuptools.setup(py_modules=['built'])")
    sandbox.env["KVCOMPAT_TORCH_FROM"] = sandbox.python("4.54", "import sys; print(sys.executable)")
    program = f"{REACHES}{VERSION}import built; assert built.TORCH == version('torch')"
    assert measure(sandbox, "4.54", "--", "python", "-c", program, UV_FIND_LINKS="..")["passes"] == ["4.54.1"]


def test_a_failure_prints_the_command_that_repeats_it(sandbox, tmp_path):
    extra = make_wheel(tmp_path, "extra", "1", {"extra.py": ""})
    declare(
        sandbox, "transformers", more='[dependency-groups]\nbase = ["idna==3.7"]\ntest = [{ include-group = "base" }]'
    )
    sandbox.write("src/library.py", "")
    program = (
        f"{REACHES}{VERSION}import sys, extra, library\nsys.exit(f'{{sys.prefix}} has idna {{version(\"idna\")}}')"
    )
    options = "--with", str(extra), "--group", "test"
    (segment,) = measure(sandbox, "4.54", *options, "--", "python", "-c", program)["segments"]
    done = sandbox(*shlex.split(segment["exec"])[1:])
    assert (done.returncode, done.stderr.endswith("has idna 3.7\n")) == (1, True)
    assert segment["message"].endswith(done.stderr.strip())
