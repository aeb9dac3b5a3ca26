import codecs

import pytest

pytestmark = pytest.mark.usefixtures("_only_listed_releases")


PIN = ">=4.56.2,!=4.57.0,!=4.57.1,<5.2"


@pytest.fixture(autouse=True)
def _measured(project):
    project.measure()


def test_check_fails_until_write_has_changed_that_one_range(project):
    before = project.files()
    output = project("pin", "--check")
    assert (output.status, project.files()) == (1, before)
    assert "declares transformers>=4.0" in output.err

    assert project("pin", "--write").status == 0
    assert project.files() == {**before, "pyproject.toml": before["pyproject.toml"].replace(b">=4.0", PIN.encode())}
    assert project("pin", "--check").status == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"transformers"', f'"transformers{PIN}"'),
        ("'Transformers[a,b] >= 4 ; os_name == \"posix\"'", f"'Transformers[a,b]{PIN} ; os_name == \"posix\"'"),
        ('"transformers (<5)", "transformers-extra<1"', f'"transformers{PIN}", "transformers-extra<1"'),
        ('"six"', f'"six", "transformers{PIN}"'),
        (f'"transformers{PIN}", "transformers<9"', f'"transformers{PIN}", "transformers{PIN}"'),
        ('"transformers <5.2, >=4.56.2, !=4.57.0, !=4.57.1"', '"transformers <5.2, >=4.56.2, !=4.57.0, !=4.57.1"'),
    ],
)
@pytest.mark.parametrize(("mark", "newline"), [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")], ids=["plain", "windows"])
def test_everything_else_stays(project, old, new, mark, newline):
    def saved(entries):
        text = f"# é\n[project]\nname = 'x'\n[project.optional-dependencies]\nTransformers  = [{entries}]  # note\n"
        return mark + text.replace("\n", newline).encode()

    project.pyproject.write_bytes(saved(old))
    assert project("pin", "--check").status == (old != new)
    assert project("pin", "--write").status == 0
    assert project.pyproject.read_bytes() == saved(new)


def test_a_missing_extra_is_added(project):
    project.pyproject.write_text('[project]\nname = "x"\n\n[tool.other]\nkey = 1.10\n')
    assert project("pin", "--write").status == 0
    assert project("pin", "--check").status == 0
    assert project.pyproject.read_text().endswith("[tool.other]\nkey = 1.10\n")


def test_a_link_and_its_permissions_survive(project):
    target = project.pyproject.rename(project.pyproject.with_name("real.toml"))
    target.chmod(0o640)
    project.pyproject.symlink_to(target)
    project("pin", "--write")
    assert (project.pyproject.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert PIN in target.read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[project", "not valid TOML"),
        ("[tool.poetry]", "no [project] table"),
        ('[project]\ndynamic = ["optional-dependencies"]', "is dynamic"),
        ("[project]\noptional-dependencies = 3", "must be a table"),
        ('[project.optional-dependencies]\ntransformers = "transformers"', "must be a list"),
        ('[project.optional-dependencies]\ntransformers = ["transformers 5"]', "not a requirement"),
        ('[project.optional-dependencies]\ntransformers = ["transformers @ file:///x"]', "from a URL"),
    ],
)
def test_a_bad_file_is_left_alone(project, text, message):
    project.pyproject.write_text(text)
    output = project("pin", "--write")
    assert (output.status, project.pyproject.read_text()) == (2, text)
    assert message in output.err
