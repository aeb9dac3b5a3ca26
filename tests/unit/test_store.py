import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from kvcompat.matrix.errors import SetupError
from kvcompat.matrix.system import files
from kvcompat.matrix.system.store import Store, is_intact


def write_file(folder):
    (folder / "module.py").write_text("good")


def test_many_callers_share_one_finished_build(tmp_path):
    builds = []

    def slow_build(folder):
        builds.append(folder)
        time.sleep(0.2)
        write_file(folder)

    def content(_):
        return (Store(tmp_path).built("envs", "a", slow_build) / "module.py").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(content, range(4))) == ["good"] * 4
    assert len(builds) == 1


def test_an_interrupted_build_is_never_used(tmp_path):
    def interrupted(folder):
        (folder / "half.py").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path).built("envs", "a", interrupted)
    assert [path.name for path in Store(tmp_path).built("envs", "a", write_file).iterdir()] == ["module.py"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "module.py").write_text("edited"),
        lambda folder: (folder / "module.py").unlink(),
        lambda folder: (folder / "extra.pth").touch(),
        lambda folder: (folder.parent / "stamp.json").write_text("{"),
    ],
)
def test_a_changed_folder_is_built_again(tmp_path, damage):
    first = Store(tmp_path).built("envs", "a", write_file)
    (first / "__pycache__").mkdir()
    (first / "__pycache__" / "module.pyc").touch()
    assert is_intact(first)
    damage(first)
    assert not is_intact(first)
    second = Store(tmp_path).built("envs", "a", write_file)
    assert {path.name: path.read_text() for path in second.iterdir()} == {"module.py": "good"}


def test_clean_removes_only_its_own_files_and_never_while_they_are_in_use(tmp_path, project):
    cache = tmp_path / "cache"
    torch_python = tmp_path / "lender"
    torch_python.mkdir()
    write_file(torch_python)
    folder = Store(cache).built("torch", "a", lambda folder: (folder / "torch").symlink_to(torch_python))
    (cache / "thesis.tex").write_text("mine")
    with Store(cache).in_use():
        refused = project("clean")
    assert (refused.status, "another kvcompat" in refused.err, is_intact(folder)) == (3, True, True)
    assert project("clean").status == 0
    assert not folder.exists()
    assert ((cache / "thesis.tex").read_text(), (torch_python / "module.py").read_text()) == ("mine", "good")
    assert "Nothing to remove" in project("clean").out


def test_a_cache_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="cannot use the cache folder"):
        Store(tmp_path / "file").built("envs", "a", write_file)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(project, monkeypatch):
    def full_disk(self, target):
        raise OSError(28, "No space left on device")

    before = project.files()
    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(OSError, match="No space"):
        files.write_atomically(project.matrix, b"new")
    assert project.files() == before


def test_runs_with_different_cache_folders_edit_a_file_in_turn(tmp_path):
    path, order = tmp_path / "matrix.toml", []

    def edit():
        with Store(tmp_path / "other").editing(path):
            order.append("second")

    with ThreadPoolExecutor() as pool, Store(tmp_path / "one").editing(path):
        wait([pool.submit(edit)], timeout=0.3)
        order.append("first")
    assert order == ["first", "second"]
