"""What `kvcompat diff` concludes from a record, and how it reads its options. No model runs here."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvcompat.differential.locating import ModuleError, first_module
from kvcompat.differential.trace import CallKind, Entry, Trace
from kvcompat.matrix.downstream.command_runner import RunResult
from kvcompat.matrix.states import State
from kvcompat.migrate.diff.causes import Details, one_sided_code
from kvcompat.migrate.diff.differences import compare_run
from kvcompat.migrate.diff.hub import variables_for_own_cache
from kvcompat.migrate.diff.verdicts import Sameness, sameness

calls = st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 1)), max_size=5)  # Each its tokens and its result.


def verdict_of(old, new):
    with tempfile.TemporaryDirectory() as folder, closing(Trace(Path(folder))) as trace:
        trace.create()
        for tokens, result in old:
            trace.add(Entry(kind=CallKind.FORWARD, fingerprint=tokens, name=str(result)), "one thread")
        trace.expect_all(1)
        for tokens, result in new:
            entry, partner = Entry(kind=CallKind.FORWARD, fingerprint=tokens, name=""), None
            for partner in list(trace.candidates(1, tokens)):
                assert trace.claim(1, tokens, partner)
                entry.differs_in = "" if trace.entry(partner).name == str(result) else "logits"
            trace.add_pair(1, partner, 0.0, entry)
        return sameness(RunResult("main", State.PASS), compare_run(trace, 1))[0]


@given(calls, calls)
def test_it_is_the_same_only_if_equal_inputs_give_equal_results_in_order(old, new):
    is_same = all([call for call in old if call[0] == key] == [call for call in new if call[0] == key] for key in "ab")
    expected = Sameness.DIFFERENT if not is_same else Sameness.SAME if old else Sameness.INCONCLUSIVE
    assert verdict_of(old, new) is expected
    assert verdict_of(old, old) is (Sameness.SAME if old else Sameness.INCONCLUSIVE)


def test_a_module_whose_difference_has_no_effect_is_not_blamed():
    rows = [
        ("embed", "output", 7),
        ("layers.0", "input", 0),
        ("layers.0", "output", 0),
        ("layers.1.mlp", "output", 0.2),
    ]
    errors = [ModuleError(*row) for row in (*rows, ("layers.1", "output", 0.1), ("norm", "output", 0.1))]
    assert first_module(errors, 0.1).name == "layers.1.mlp"


def test_lines_are_followed_through_an_edit(tmp_path):
    (old := tmp_path / "old.py").write_text("if a:\n    reset()\nold_name()\n")
    (new := tmp_path / "new.py").write_text("import b\nif a:\n    reset()\nnew_name()\n")
    before = Details([("x.py", str(old), line, "f") for line in (1, 2, 3)])
    after = Details([("x.py", str(new), line, "f") for line in (1, 2, 4)])
    assert one_sided_code(before, after, "4.44") == ["The line x.py:2 in `f` ran only on 4.44: reset()"]
    assert one_sided_code(after, before, "5.0") == []


def test_the_programs_hub_cache_has_the_users_files_and_leaves_them_alone(tmp_path, monkeypatch):
    repository = tmp_path / "users" / "models--gpt2"
    for name in ("blobs/1", "refs/main"):
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text("theirs")
    (repository / "snapshots").mkdir()
    (repository / "snapshots" / "config.json").symlink_to("../blobs/1")
    monkeypatch.setenv("HF_HUB_CACHE", str(repository.parent))
    own = Path(variables_for_own_cache(tmp_path / "own")["HF_HUB_CACHE"], "models--gpt2")
    (own / "refs" / "main").write_text("moved")
    assert [path.read_text() for path in (own / "snapshots/config.json", repository / "refs/main")] == ["theirs"] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diff 4.56", "takes a command"),
        ("diff 4.56..5.0 -- true", "OLD takes one release"),
        ("diff 4.56 5.0 --short -- true", "--short goes with --tiny"),
        ("diff 4.56 5.0 --max-record nan -- true", "--max-record"),
        ("diff 4.56 5.0 --before HEAD -- true", "needs a git repository"),
        ("range --tiny -- true", "--tiny goes with --same-as"),
    ],
)
def test_bad_usage(project, line, message):
    done = project(*line.split())
    assert (done.status, message in done.err) == (2, True)


def test_init_puts_the_comparison_into_the_workflow(project):
    project.matrix.unlink()
    assert project("init", "--same-as", "4.44", "--tiny", "--", "python", "demo.py").status == 0
    workflow = (project.matrix.parent / ".github/workflows/kvcompat.yml").read_text()
    assert "kvcompat range --check --same-as=4.44.2 --tiny --shard" in workflow
