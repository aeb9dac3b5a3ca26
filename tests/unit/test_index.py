"""`kvcompat releases`, against an index in a folder."""

import json

import pytest

from kvcompat.matrix.record.config import load_matrix

FILES = {"4.30.0": False, "4.56.2": False, "4.57.0": True, "4.57.1": True, "5.1.1": False, "5.2.0rc1": False}
FILES |= {"5.2.0": True, "5.10.0": False}


@pytest.fixture(params=["html", "json"])
def index(request, project, tmp_path, monkeypatch):
    files = [(f"transformers-{version}-py3-none-any.whl", yanked) for version, yanked in FILES.items()]
    files += [("transformers-5.1.1.tar.gz", True), ("notes.txt", False)]
    page = tmp_path / "index" / "transformers" / "index.html"
    page.parent.mkdir(parents=True)
    if request.param == "html":
        page.write_text(
            "".join(f'<a href="../{name}#sha256=0" {"data-yanked" * yanked}>x</a>' for name, yanked in files)
        )
    else:
        page.write_text(json.dumps({"files": [{"filename": name, "yanked": yanked} for name, yanked in files]}))
    monkeypatch.setenv("UV_DEFAULT_INDEX", page.parent.parent.as_uri())
    return page


def test_only_write_changes_the_file_and_only_its_lists(project, index):
    project.measure()
    before = project.matrix.read_text()
    assert project("releases").out == "New: 5.1.1, 5.10.0\nNewly yanked: 4.57.1, 5.2.0\n"
    assert project.matrix.read_text() == before
    assert project("releases", "--write").status == 0
    after = before.replace('"5.1.0"]  #', '"5.1.0", "5.1.1", "5.10.0"]  #').replace(
        '["4.57.0"]', '["4.57.0", "4.57.1", "5.2.0"]'
    )
    assert project.matrix.read_text() == after
    assert project("releases").out == "New: none\nNewly yanked: none\n"


@pytest.mark.parametrize("comment", ["", "  # why"])
def test_a_list_of_many_lines_keeps_its_form(project, index, comment):
    project.edit('["4.56.2", "4.57.1", "4.57.6", "5.0.0", "5.1.0"]', f'[\n    "4.56.2",{comment}\n    "5.1.0",\n]')
    project("releases", "--write")
    assert f'[\n    "4.56.2",{comment}\n    "5.1.0",' in project.matrix.read_text()
    assert list(map(str, load_matrix().catalog.versions)) == ["4.56.2", "5.1.0", "5.1.1", "5.10.0"]


def test_an_index_that_fails_changes_nothing(project, index):
    before = project.files()
    index.write_text("<html>Please log in</html>")
    assert (project("releases", "--write").status, project.files()) == (3, before)
    index.unlink()
    assert "cannot read the package index" in project("releases", "--write").err


@pytest.mark.parametrize("answer", ['{"files": [{"filename": 1}]}', '<a href="http://[x">'])
def test_a_garbled_answer_is_no_traceback(project, index, answer):
    index.write_text(answer)
    assert project("releases").status == 3
