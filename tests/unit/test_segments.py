from packaging.version import Version

from kvcompat.matrix.downstream.command_runner import RunResult
from kvcompat.matrix.releases import Catalog
from kvcompat.matrix.states import State
from kvcompat.migrate.range.segments import diagnose, join_segments


def failing_in(release, path):
    traceback = f'Traceback (most recent call last):\n  File "{path}", line 16, in load\n    x()\nValueError: no\n'
    return diagnose(RunResult(Version(release), State.FAIL, "a test failed", traceback))


def test_a_temporary_folder_does_not_split_a_segment_and_another_file_does():
    paths = {"5.1.0": "/tmp/pytest-7/a.py", "5.2.0": "/tmp/pytest-8/a.py", "5.3.0": "/tmp/pytest-9/b.py"}
    diagnoses = [failing_in(release, path) for release, path in paths.items()]
    segments = join_segments(diagnoses, Catalog(()))
    assert [list(map(str, segment.releases)) for segment in segments] == [["5.1.0", "5.2.0"], ["5.3.0"]]
