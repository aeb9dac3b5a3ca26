"""Finding the range that a project declares, and changing it alone."""

import codecs

import pytest
from packaging.version import Version

from kvcompat.matrix.downstream.declarations import find_declared, require_declared
from kvcompat.matrix.downstream.project import code_digest
from kvcompat.matrix.errors import InputError

NEW = ">=4.46.3,!=4.54.*,<5.1"
TWO_EXTRAS = '[project.optional-dependencies]\nold = ["transformers<4.50"]\nnew = ["transformers>=5"]\n'
# Each allows 4.50.3 and not 5.0.0. The range stands between the bars.
FILES = [
    (
        "pyproject.toml",
        '[project]\ndependencies = [\n  "six",\n  "Transformers[torch]|>=4,<5|; os_name != \'\'",  # é\n]\n',
    ),
    ("pyproject.toml", "[project]\ndependencies = ['transformers|<5|']\noptional-dependencies.x = ['transformers']\n"),
    ("pyproject.toml", '[project]\ndependencies = ["transformers<4; python_version<\'3\'", "transformers|~=4.0|"]\n'),
    ("pyproject.toml", '[project.optional-dependencies]\nhf = ["transformers-stream", "transformers|==4.*|"]\n'),
    ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.10"\ntransformers = "|^4.40|"  # why\n'),
    ("pyproject.toml", '[tool.poetry.dependencies]\ntransformers = { version = "|~4.50|", extras = ["torch"] }\n'),
    (
        "pyproject.toml",
        '[tool.poetry.dependencies]\ntransformers = [\n {version = "3", python = "<3"},\n'
        ' {version = "|>=4.40 <5|", python = ">=3"},\n]\n',
    ),
    ("requirements.txt", "# transformers<3\n-i https://example.invalid\ntransformers[a]| >= 4, <5|  # é\nsix\n"),
    ("pyproject.toml", '[tool.poetry.dependencies.transformers]\nextras = ["torch"]\nversion = "|^4.40|"\n'),
    (
        "pyproject.toml",
        '[project.optional-dependencies]\nhf = ["transformers|<5|"]\ndev = ["transformers"]\n'
        '[dependency-groups]\nold = ["transformers==4.40.0"]\n',
    ),
    ("requirements.txt", "transformers|<5| \\\n  --config-settings=a=b\n"),
    ("requirements.txt", "six \\\n  >=1\ntransformers|==4.50.3| ; os_name != ''\nsentence-transformers<9"),
]


@pytest.mark.parametrize(("name", "text"), FILES)
@pytest.mark.parametrize(("mark", "newline"), [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")], ids=["plain", "windows"])
def test_only_the_range_changes(tmp_path, name, text, mark, newline):
    before, old, after = text.replace("\n", newline).split("|")
    (tmp_path / name).write_bytes(mark + (before + old + after).encode())
    declared, code = require_declared(tmp_path), code_digest(tmp_path)
    assert [declared.allows(Version(release)) for release in ("4.50.3", "5.0.0")] == [True, False]
    declared.write(NEW)
    assert (tmp_path / name).read_bytes() == mark + (before + NEW + after).encode()
    assert require_declared(tmp_path).equals(NEW)
    assert code_digest(tmp_path) == code, "writing the range must not make its own results stale"


def test_an_included_file_and_a_dynamic_one(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.setuptools.dynamic]\ndependencies = { file = ["a.txt"] }')
    (tmp_path / "a.txt").write_text("-r b.txt\n")
    (tmp_path / "b.txt").write_text("transformers\n")
    require_declared(tmp_path).write(NEW)
    assert (tmp_path / "b.txt").read_text() == f"transformers{NEW}\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.py", 'R = ["transformers[a]>=4.37"]\nsetup(keywords=["transformers"], install_requires=R)'),
        (
            "setup.py",
            'X = {"old": ["transformers<4"]}\nR = []\nR.append("transformers[a]>=4.37")\nsetup(install_requires=R)',
        ),
        ("setup.py", 'D = parse(["transformers[a]>=4.37"])\nsetup(**{"install_requires": [D["transformers"]]})'),
        ("setup.cfg", "[options]\ninstall_requires =\n    six\n    transformers[a]>=4.37  # why\n"),
    ],
)
def test_what_is_not_edited_gets_a_line_to_copy(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    declared, code = require_declared(tmp_path), code_digest(tmp_path)
    line = f'"transformers[a]{NEW}",' if name == "setup.py" else f"transformers[a]{NEW}"
    assert (declared.text, declared.is_editable, declared.line_for(NEW)) == (">=4.37", False, line)
    (tmp_path / name).write_text(text.replace(">=4.37", NEW))
    assert code_digest(tmp_path) == code, "copying the line must not make its own results stale"


def test_a_setup_py_that_reads_its_requirements_declares_nothing_itself(tmp_path):
    (tmp_path / "setup.py").write_text(
        'K = ["transformers"]\nsetup(keywords=K, install_requires=read("requirements.txt"))'
    )
    (tmp_path / "requirements.txt").write_text("transformers<5")
    assert require_declared(tmp_path).path.name == "requirements.txt"


def test_what_any_extra_allows_is_allowed(tmp_path):
    (tmp_path / "pyproject.toml").write_text(TWO_EXTRAS)
    declared = require_declared(tmp_path)
    assert [declared.allows(Version(release)) for release in ("4.40", "4.57", "5.0")] == [True, False, True]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "sentence-transformers<3"),
        ("requirements/base.txt", "six<3"),
        ("check", "#!/bin/sh\nexit 3"),
    ],
)
def test_other_requirements_and_scripts_are_code(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(text)
    code = code_digest(tmp_path)
    (tmp_path / name).write_text(text.replace("3", "4"))
    assert code_digest(tmp_path) != code


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("requirements.txt", "transformers @ git+https://example.invalid/t", "with a URL"),
        ("requirements.txt", "transformers==4.50.3 \\\n  --hash=sha256:00", "with hashes"),
        ("requirements.txt", "transformers 4.50", "cannot read its dependencies"),
        ("requirements.txt", "-r requirements.txt", "include each other"),
        ("requirements.txt", "six", "declares no range"),
        ("pyproject.toml", TWO_EXTRAS, "different ranges in `old`, `new`"),
        ("pyproject.toml", "project = 3", "cannot read its dependencies"),
        ("pyproject.toml", "[tool.poetry.dependencies]\ntransformers = 'new!'", "cannot read its dependencies"),
    ],
)
def test_a_bad_file_is_left_alone(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        require_declared(tmp_path).write(NEW)
    assert (tmp_path / name).read_text() == text


def test_no_project_declares_nothing():
    assert find_declared(None) is None


@pytest.mark.parametrize(
    ("name", "text", "old", "new", "is_same"),
    [
        (
            "setup.py",
            'setup(install_requires=["sentence-transformers>=4.1", "transformers>=4.1"])',
            '"transformers>=4.1',
            '"transformers>=4.5',
            True,
        ),
        (
            "setup.py",
            'setup(install_requires=["sentence-transformers", "transformers>=4.1"])',
            "-transformers",
            "-transformers>=4.1",
            False,
        ),
        (
            "pyproject.toml",
            '[project]\ndependencies = ["transformers>=4"]\noptional-dependencies.a = ["transformers>=4.*"]',
            '>=4"',
            '>=5"',
            True,
        ),
        (
            "pyproject.toml",
            '[tool.uv]\noverride-dependencies = ["transformers"]',
            "transformers",
            "transformers==4.41",
            False,
        ),
    ],
)
def test_only_the_declared_range_is_left_out_of_a_projects_code(tmp_path, name, text, old, new, is_same):
    (tmp_path / name).write_text(text)
    code = code_digest(tmp_path)
    (tmp_path / name).write_text(text.replace(old, new))
    assert (code_digest(tmp_path) == code) is is_same


@pytest.mark.parametrize(
    "lock",
    [
        "# This file was autogenerated by uv via the following command:\ntransformers==4.47.1",
        "transformers==4.47.1\n    # via demo (pyproject.toml)",
        "tokenizers==0.21.0\ntransformers==4.47.1",
    ],
)
@pytest.mark.parametrize(
    ("name", "text"),
    [("requirements.in", "transformers<5"), ("pyproject.toml", 'project.optional-dependencies.a = ["transformers<5"]')],
)
def test_a_lock_in_requirements_txt_is_not_the_declared_range(tmp_path, lock, name, text):
    (tmp_path / "requirements.txt").write_text(lock)
    if "#" in lock:
        with pytest.raises(InputError, match="compiled lock file"):
            require_declared(tmp_path)
    (tmp_path / name).write_text(text)
    assert (find_declared(tmp_path).path.name, find_declared(tmp_path).text) == (name, "<5")
