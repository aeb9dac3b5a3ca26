"""`range` and `pin` on an invented index, with failures planted on random releases. Only the runs are faked."""

import contextlib
import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from kvcompat.matrix.downstream.command_runner import RunResult
from kvcompat.matrix.errors import SetupError
from kvcompat.matrix.record import published
from kvcompat.matrix.record.config import bundled_matrix, load_matrix
from kvcompat.matrix.states import State
from kvcompat.migrate.diff import same_as

# matrix.toml lists 4.56.2, 4.57.1, 4.57.6, 5.0.0 and 5.1.0. The index has older, newer and left-out ones too.
NAMES = "4.55.4 4.56.0 4.56.2 4.56.3 4.57.1 4.57.2 4.57.6 4.57.6.post1 5.0.0 5.1.0 5.1.1 5.2.0"
PUBLISHED = [Version(text) for text in NAMES.split()]
many_runs = settings(max_examples=60, suppress_health_check=list(HealthCheck))
outcomes = st.dictionaries(
    st.sampled_from(PUBLISHED), st.sampled_from([State.FAIL, State.CRASH, State.NOT_RUN]), max_size=3
)
ranges = st.sampled_from(["", ">=4.56", ">=4.56.2,<5", "~=4.57.1", "<=5.1.0,!=4.57.*", "==5.0.0", ">4.57.6"])
requests = st.lists(st.sampled_from(["4.56", "4.57.2", "4.56..5.0", "5.1..", "..4.57"]), max_size=2)


@pytest.fixture
def measure(project, monkeypatch):
    monkeypatch.setattr(published, "bundled_matrix", lambda: load_matrix(project.matrix))
    planted, ran = {}, []

    class CommandRunner:
        def __init__(self, *shared):
            pass

        def resumable(self, releases, fresh):
            return contextlib.nullcontext()

        def run(self, release, on_stage):
            ran.append(release)
            return RunResult(release, planted.get(release, State.PASS), f"planted on {release}", is_confirmed=True)

    monkeypatch.setattr(same_as, "CommandRunner", CommandRunner)
    monkeypatch.setattr(published, "yanked_by_version", lambda: dict.fromkeys(PUBLISHED, False))

    def measure(declared, *arguments, failing=()):
        project.pyproject.write_text(f'[project]\ndependencies = ["transformers{declared}"]\n')
        planted.clear(), ran.clear(), planted.update(failing)
        done = project("range", "--json", *arguments, "--", "true")
        written = SpecifierSet(re.search('"transformers(.*)"', project.pyproject.read_text())[1])
        return SimpleNamespace(**vars(done), ran=set(ran), written=written, json=json.loads(done.out or "{}"))

    return measure


@many_runs
@given(ranges, outcomes, st.integers(1, 4))
def test_a_check_is_green_exactly_if_every_allowed_release_passes(measure, declared, failing, count):
    allowed = set(SpecifierSet(declared).filter(PUBLISHED))
    shards = [measure(declared, "--check", f"--shard={i + 1}/{count}", failing=failing) for i in range(count)]
    assert sorted(release for shard in shards for release in shard.ran) == sorted(allowed)
    assert all(shard.status == 0 for shard in shards) is allowed.isdisjoint(failing)
    has_failure = any(failing.get(release) in (State.FAIL, State.CRASH) for release in allowed)
    assert any(shard.status == 1 for shard in shards) is has_failure


@many_runs
@given(ranges, outcomes, requests)
def test_a_written_range_allows_exactly_the_releases_that_ran_and_passed(measure, declared, failing, versions):
    done = measure(declared, "--write", *versions, failing=failing)
    passed = done.ran - failing.keys()
    if passed and State.NOT_RUN not in map(failing.get, done.ran):
        assert (done.status, set(done.written.filter(PUBLISHED))) == (0, passed)
    else:
        assert (done.status != 0, done.written) == (True, SpecifierSet(declared))


def versions(text):
    return set(map(Version, text.split()))


@pytest.mark.parametrize(
    ("arguments", "ran"),
    [
        ("4.57", "4.57.6"),
        ("", "4.56.3 4.57.6.post1 5.0.0 5.1.1 5.2.0"),
        ("--exhaustive", "4.57.2 4.57.6 4.57.6.post1"),
        ("--check", "4.57.2 4.57.6 4.57.6.post1"),
        ("--check 4.57", "4.57.1 4.57.2 4.57.6 4.57.6.post1"),
        ("--check 4.57.2", "4.57.2"),
        ("--write ..4.56", "4.56.0 4.56.2 4.56.3"),
        ("--write", NAMES.removeprefix("4.55.4")),
    ],
)
def test_which_releases_run(measure, arguments, ran):
    done = measure(">=4.57.2,<5", *arguments.split())
    assert (done.status, done.ran, versions(" ".join(done.json["run"]))) == (0, versions(ran), versions(ran))
    assert set(SpecifierSet(done.json["pin"]).filter(PUBLISHED)) == done.ran


def test_it_counts_the_allowed_releases_that_were_left_out_and_the_time_left(measure):
    done = measure(">=4.57.2,<5.1", "--check", "4.57.2", "5.0")
    assert "were left out: 2 (4.57.6..4.57.6.post1)" in done.err
    assert re.search(r"\[1/2\] [\d.]+: pass; about \d+ s left", done.err)


@pytest.mark.parametrize(("state", "status"), [(State.PASS, 0), (State.FAIL, 1), (State.ENVIRONMENT_ERROR, 3)])
@pytest.mark.parametrize("named", [["main"], ["5.0", "main"], ["5.0", "5.3.0rc1"]])
def test_main_and_prereleases_count_once_they_are_named(measure, named, state, status):
    failing = {"main": state, Version("5.3.0rc1"): state}
    assert measure(">=5", "--check", *named, failing=failing).status == status


def test_no_release_changes_shards_when_another_is_published(measure, monkeypatch):
    before = measure(">=4.56", "--check", "--shard=2/3").ran
    monkeypatch.setattr(published, "yanked_by_version", lambda: dict.fromkeys([*PUBLISHED, Version("4.56.4")], False))
    assert measure(">=4.56", "--check", "--shard=2/3").ran - versions("4.56.4") == before


def test_shards_that_ran_nothing_are_not_all_green(measure):
    nothing = dict.fromkeys(PUBLISHED, State.ABSENT)
    assert sorted(measure(">=5", "--check", f"--shard={i}/2", failing=nothing).status for i in (1, 2)) == [0, 3]
    newest = dict.fromkeys(PUBLISHED[-2:], State.ABSENT)
    assert [measure(">=5", "--check", f"--shard={i}/4", failing=newest).status for i in (1, 2, 3, 4)] == [0] * 4
    assert measure("==3.0.0", "--check", "--shard=2/2").status == 3
    assert measure(">=5", "--write", "--shard=2/2").status == 2


@pytest.mark.parametrize(
    ("offline", "declared", "arguments", "status"),
    [
        ("0", "==5.0.*", "--check", 3),
        ("0", "==5.0.*", "--check 5.0.0", 0),
        ("0", "==5.0.0", "--check", 0),
        ("0", "==5.0.*", "--write 5.0", 3),
        ("1", "==5.0.*", "--check", 0),
        ("1", "==5.0.*", "--write 5.0", 0),
        ("1", ">=5.27", "--check", 3),
    ],
)
def test_without_the_index_it_vouches_for_no_release_that_may_exist(
    measure, monkeypatch, offline, declared, arguments, status
):
    def unreachable():
        raise SetupError("no answer")

    monkeypatch.setattr(published, "yanked_by_version", unreachable)
    monkeypatch.setattr(published, "bundled_matrix", bundled_matrix)
    monkeypatch.setenv("UV_OFFLINE", offline)
    done = measure(declared, *arguments.split())
    assert (done.status, status == 0 or done.written == SpecifierSet(declared)) == (status, True)


def test_a_release_that_a_mirror_lacks_is_not_forgotten(measure, monkeypatch):
    monkeypatch.setattr(published, "bundled_matrix", bundled_matrix)
    assert measure("==4.57.*", "--check").ran >= versions("4.57.3 4.57.4 4.57.5")


def test_pin_writes_no_range_that_allows_a_new_release(project, monkeypatch):
    project.measure()
    before = project.files()
    monkeypatch.setattr(published, "yanked_by_version", lambda: dict.fromkeys(PUBLISHED, False))
    done = project("pin", "--write")
    assert (done.status, project.files()) == (1, before)
    assert "kvcompat run 4.56.3 4.57.6.post1 5.1.1 --write" in done.err
