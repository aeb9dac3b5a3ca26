"""The results of `kvcompat models`: their file, the pin for a model, shards, `report --model` and `require`."""

import json
import sys
import types
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

import kvcompat
from kvcompat.matrix.record import models_file
from kvcompat.matrix.record.models import (
    ANY_OTHER,
    CHECKS,
    NO_SUCH_MODEL,
    Cause,
    CheckResult,
    ModelTable,
    Origin,
    model_pin,
    uniform_row,
)
from kvcompat.matrix.record.models_file import from_json, load_table, save_table, to_json
from kvcompat.matrix.record.source_bundle import models_code
from kvcompat.matrix.record.support import Platform
from kvcompat.matrix.releases import Catalog
from kvcompat.matrix.runs.ignored_settings import why_another_model
from kvcompat.matrix.runs.model_runs import ModelRun
from kvcompat.matrix.runs.model_shards import save_shard
from kvcompat.matrix.runs.model_sources import find_source
from kvcompat.matrix.runs.shards import Shard
from kvcompat.matrix.states import State

CPU, GPU = Platform("3.11", "2.6.0", "cpu", "reference"), Platform("3.11", "2.6.0", "cuda", "torch")
VERSIONS = [Version(text) for text in ("4.56.0", "4.56.2", "4.57.1", "4.57.3", "4.57.6", "5.0.0", "5.1.0")]
FIXED, UPSTREAM_BUG = (
    CheckResult(State.UPSTREAM_BUG, State.FIXED, "wrong logits"),
    CheckResult(State.UPSTREAM_BUG, State.UPSTREAM_BUG, "KeyError", "KeyError"),
)


def row(**cells):
    return {**uniform_row(State.PASS, ""), **cells}


def table_of(rows_by_release, *, platform=CPU, code=None):
    """As a run of every architecture leaves it."""
    table = ModelTable()
    for release, rows in rows_by_release.items():
        for model, cells in {**rows, ANY_OTHER: NO_SUCH_MODEL}.items():
            table.add(model, Origin(Version(release), platform, code or models_code()), cells)
    return table


@pytest.fixture
def recorded(project, monkeypatch, tmp_path):
    """Record a small table in the project, with none shipped."""
    monkeypatch.setattr(models_file, "bundled_path", lambda: tmp_path / "shipped" / "matrix.toml")
    table = table_of(
        {
            "4.56.2": {"llama": row()},
            "4.57.6": {"llama": row(), "jamba": row()},
            "5.0.0": {"llama": row(), "jamba": row(continuation=FIXED, beam=UPSTREAM_BUG, static=FIXED)},
            "5.1.0": {"llama": row(), "jamba": row(flash=CheckResult(State.NOT_RUN, State.NOT_RUN, "no kernel"))},
        }
    )
    save_table(table, project.matrix.with_name("models.json"))
    return table


states = st.sampled_from([State.PASS, State.PASS, State.UPSTREAM_BUG, State.ABSENT, State.NOT_RUN, State.CRASH])
cells = st.builds(CheckResult, states, states, st.text(max_size=3), stock_cause=st.sampled_from(Cause))
rows = st.dictionaries(st.sampled_from(["greedy", "beam", "static", "beam[alibi=true]"]), cells).map(
    lambda some: row(**some)
)
origins = st.builds(Origin, st.sampled_from([*VERSIONS, "main"]), st.sampled_from([CPU, GPU]), st.sampled_from("ab"))


@given(st.lists(st.tuples(st.sampled_from(["llama", "me/mine", ANY_OTHER]), origins, rows)))
def test_the_compact_form_loses_nothing(entries):
    table = ModelTable()
    for entry in entries:
        table.add(*entry)
    table.named = table.rows.keys() & {"me/mine"}
    assert from_json(json.loads(json.dumps(to_json(table))), "file") == table


@given(st.dictionaries(st.sampled_from(VERSIONS), rows))
def test_a_pin_allows_only_releases_that_were_measured_and_are_right(measured):
    def is_right(cells):
        if Cause.REFUSED in (cells["greedy"].stock_cause, cells["beam"].stock_cause):
            return False
        return cells["greedy"].stock is State.PASS and cells["beam"].stock not in (State.UPSTREAM_BUG, State.CRASH)

    pin, right = model_pin(measured, Catalog(tuple(VERSIONS))), [v for v in measured if is_right(measured[v])]
    allowed = set(SpecifierSet(pin).filter([Version("4.55.4"), *VERSIONS, Version("5.2.0")])) if pin else set()
    assert allowed == set(right)


def test_a_new_run_forgets_a_model_that_the_release_lacks_but_not_a_named_one():
    table, origin = table_of({"5.0.0": {"gone": row()}, "5.1.0": {"gone": row()}}), Origin(VERSIONS[5], CPU, "code")
    table.update(ModelTable({"rare": {origin: row()}, "gone": {origin: row()}}, named={"rare", "gone"}))
    table.update(table_of({"5.0.0": {"llama": row()}}))
    assert [cells["greedy"].stock for cells in table.by_release("gone").values()] == [State.ABSENT, State.PASS]
    assert table.by_release("rare") == {Version("5.0.0"): row()}


def test_results_of_an_old_configuration_are_never_shown_for_a_new_one(project, recorded):
    def record(release):
        origin, content = Origin(Version(release), CPU, models_code()), find_source("./mine").content(trust=False)
        recorded.update(ModelTable({"./mine": {origin: row()}}, {"./mine"}, {"./mine": content}))
        save_table(recorded, project.matrix.with_name("models.json"))

    (folder := project.matrix.with_name("mine")).mkdir()
    (folder / "config.json").write_text('{"model_type": "llama", "rope_theta": 1}')
    assert "No pin" in project("report", "--model", "./mine").out
    record("5.0.0")
    (folder / "config.json").write_text('\ufeff{"rope_theta": 1,\r\n "model_type": "llama"}')
    assert "Pin: transformers>=5.0.0,<5.1" in project("report", "--model", "./mine").out
    (folder / "config.json").write_text('{"model_type": "llama", "rope_theta": 2}')
    done = project("report", "--model", "./mine")
    assert (done.status, done.out, "stale" in done.err) == (2, "", True)
    project.measure()
    assert "./mine" not in project("report", "--format=html").out
    record("5.1.0")
    assert "Pin: transformers>=5.1.0,<5.2" in project("report", "--model", "./mine").out


@pytest.mark.parametrize(
    ("state", "named", "is_a_shard", "status"),
    [
        (State.NOT_RUN, True, False, 3),
        (State.ABSENT, True, False, 3),
        (State.ABSENT, True, True, 0),
        (State.NOT_RUN, False, False, 0),
        (State.UPSTREAM_BUG, True, False, 0),
    ],
)
def test_a_named_model_on_which_no_check_ran_gives_no_evidence(state, named, is_a_shard, status):
    table = table_of({"5.0.0": {"llama": row(), "mine": uniform_row(state, "")}})
    table.named = {"llama", "mine"} if named else set()
    assert ModelRun(table, is_a_shard=is_a_shard).status == status


@pytest.mark.parametrize(("setting", "is_blamed"), [("rope_parameters", True), ("max_position_embeddings", False)])
def test_a_release_is_not_blamed_for_ignoring_the_length_limit(setting, is_blamed):
    use = {"effective": [], "needed": [], "sizes": [], "weights": 1, "logits": [[0.0]]}
    uses = {Version("5.0.0"): use, Version("5.1.0"): use | {"effective": [setting], "logits": [[1.0]]}}
    assert bool(why_another_model(Version("5.0.0"), uses)) == is_blamed


def test_a_bug_on_a_gpu_beats_a_pass_on_a_cpu():
    table = table_of({"5.0.0": {"llama": row(static=UPSTREAM_BUG)}})
    table.update(table_of({"5.0.0": {"llama": row(flash=UPSTREAM_BUG)}}, platform=GPU))
    assert table.by_release("llama") == {Version("5.0.0"): row(static=UPSTREAM_BUG, flash=UPSTREAM_BUG)}


def test_report_gives_ranges_and_a_pin(project, recorded):
    out = project("report", "--model", " Jamba ", "--format=table").out
    assert "5.0.0: stock upstream bug (wrong logits), shims pass" in out
    assert "4.56.2: absent (this release has no such model)" in out
    assert "Pin: transformers>=4.57.6,!=5.0.*,<5.2" in out
    assert "STALE" not in out
    found = json.loads(project("report", "--model", "jamba", "--json").out)
    assert len(found["cells"]) == 4 * len(CHECKS)
    wrong = [(cell["release"], cell["check"]) for cell in found["cells"] if cell["shimmed"] == "fault"]
    assert wrong == [("5.0.0", "beam")]


def test_a_bug_in_a_variant_is_named_and_does_not_narrow_the_pin(project, recorded):
    variant = {"window[sliding_window=on]": UPSTREAM_BUG}
    recorded.update(table_of({"5.0.0": {"llama": row(**variant)}, "5.1.0": {"llama": row(window=UPSTREAM_BUG)}}))
    save_table(recorded, project.matrix.with_name("models.json"))
    out = project("report", "--model", "llama").out
    assert "5.0.0: KeyError in the sliding window, with sliding_window=on." in out
    pin = SpecifierSet(json.loads(project("report", "--model", "llama", "--json").out)["pins"]["llama"])
    assert ("5.0.0" in pin, "5.1.0" in pin) == (True, False)


def test_report_names_the_stale_releases(project, recorded):
    recorded.update(table_of({"5.1.0": {"llama": row()}}, code="older"))
    save_table(recorded, project.matrix.with_name("models.json"))
    assert "STALE on 5.1.0:" in project("report", "--model", "llama").out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not a whole file"),
        ('{"format": 3}', "has format 3"),
        ('{"format": 1, "bases": []}', "not a whole file"),
    ],
    ids=lambda text: text[:16],
)
def test_a_damaged_file_is_named(project, text, message):
    project.matrix.with_name("models.json").write_text(text)
    done = project("report", "--model", "llama")
    assert (done.status, message in done.err, "models.json" in done.err) == (2, True, True)


@pytest.mark.parametrize(
    ("config", "name", "message"),
    [
        (None, "no such/thing!", "is none"),
        (None, "mine/", "config.json"),
        ("{", "mine", "not valid JSON"),
        ("[]", "mine", "names no `model_type`"),
        ('{"model_type": "x", "auto_map": 1}', "mine", "must be an object"),
        ('{"model_type": "x", "auto_map": {"AutoModelForCausalLM": "a.B"}}', "mine", "only with --trust-remote-code"),
    ],
)
def test_a_bad_model_is_refused_before_anything_is_installed(project, tmp_path, config, name, message):
    (folder := project.matrix.with_name("mine")).mkdir()
    if config:
        (folder / "config.json").write_text(config)
    done = project("models", "5.0", "--model", name)
    assert (done.status, message in done.err, (tmp_path / "cache").exists()) == (2, True, False)


def test_a_folder_without_a_config_does_not_hide_a_model_type(project):
    (folder := project.matrix.with_name("llama")).mkdir()
    assert find_source("llama").folder is None
    (folder / "config.json").write_bytes(b'\xef\xbb\xbf{\r\n"model_type": "mistral"}\r\n')
    for name in ("llama", "llama/config.json"):
        assert (find_source(name).folder, find_source(name).model_type) == (folder, "mistral")


def test_merge_needs_every_shard_and_lists_what_is_newly_wrong(project, recorded, tmp_path):
    def save(index, rows, **options):
        save_shard(ModelRun(table_of(rows, **options)), Shard(index, 2), VERSIONS, "cpu", tmp_path)

    before = project.files()
    save(1, {"5.0.0": {"jamba": row(beam=UPSTREAM_BUG, padding=UPSTREAM_BUG)}})
    missing = project("merge", str(tmp_path))
    assert (missing.status, "2/2" in missing.err, project.files()) == (1, True, before)
    save(2, {"5.2.0": {"llama": row(decode=FIXED)}}, code="older")
    assert (project("merge", str(tmp_path)).status, project.files()) == (2, before)
    save(
        2,
        {
            "5.2.0": {
                "llama": row(decode=FIXED),
                "jamba": row(flash=UPSTREAM_BUG, copy=CheckResult(State.PASS, State.ABSENT)),
            }
        },
    )
    done = project("merge", str(tmp_path))
    assert "jamba on 5.0.0: padding (stock upstream bug); passed on 5.0.0" in done.out
    assert "llama on 5.2.0: decode (stock upstream bug); passed on 5.1.0" in done.out
    assert "jamba on 5.2.0: flash (stock upstream bug); passed on 5.0.0" in done.out  # It did not run on 5.1.0.
    assert "jamba on 5.2.0: copy (shimmed absent); passed on 5.1.0" in done.out
    table = load_table(project.matrix.with_name("models.json"))
    assert (done.status, table.by_release("llama")[Version("5.2.0")]) == (0, row(decode=FIXED))
    assert project.matrix.read_bytes() == before["matrix.toml"]


@pytest.fixture
def require(recorded, supported, monkeypatch):
    def on(release, check, model):
        """Return the warning, if any."""
        supported(recorded)
        monkeypatch.setitem(sys.modules, "transformers", types.SimpleNamespace(__version__=release))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kvcompat.require(check, model=model)
        return "".join(str(found.message) for found in caught)

    return on


CONFIG = types.SimpleNamespace(model_type="jamba")


@pytest.mark.parametrize("model", ["jamba", CONFIG, types.SimpleNamespace(config=CONFIG)])
def test_require_answers_for_the_model(require, model):
    assert require("4.57.6", "continuation", model) == require("5.0.0", "static", model) == ""
    with pytest.raises(kvcompat.UnsupportedReleaseError, match=r"cache_for and forward.*with it: 4\.57\.6, 5\.1\.0\."):
        require("5.0.0", "continuation", model)
    with pytest.raises(kvcompat.UnsupportedReleaseError, match="no such model"):
        require("4.56.2", "greedy", model)


@pytest.mark.parametrize("check", ["eviction", "compress"])
def test_require_accepts_what_only_the_shims_do(require, recorded, check):
    recorded.update(
        table_of({"5.1.0": {"llama": row(**{check: CheckResult(State.ABSENT, State.PASS, "no such method", "")})}})
    )
    assert require("5.1.0", check, "llama") == ""


def test_require_refuses_where_the_shims_fail(require, recorded):
    recorded.update(table_of({"5.1.0": {"llama": row(decode=CheckResult(State.PASS, State.FAIL, "", "wrong logits"))}}))
    with pytest.raises(kvcompat.UnsupportedReleaseError, match="wrong logits through the shims"):
        require("5.1.0", "decode", "llama")


def test_require_never_passes_what_was_not_measured(require, recorded):
    remote = type("Config", (), {"model_type": "llama", "__module__": "transformers_modules.mine"})()
    assert "did you mean `jamba`" in require("5.0.0", "greedy", "jamab")
    assert "run: kvcompat models 4.57.1 --model llama" in require("4.57.1", "greedy", "llama")
    assert "no kernel" in require("5.1.0", "flash", "jamba")
    assert "has not been measured" in require("5.0.0", "greedy", remote)
    recorded.update(table_of({"5.1.0": {"llama": row()}}, code="older"))
    assert "with this code" in require("5.1.0", "greedy", "llama")
    with pytest.raises(ValueError, match="did you mean `greedy`"):
        require("5.0.0", "gredy", "llama")


def test_a_pin_follows_the_cause_and_not_the_wording(tmp_path):
    def pin(reason, cause):
        beam = CheckResult(State.PASS, State.ABSENT, "", reason, shimmed_cause=cause)
        save_table(table_of({"5.0.0": {"llama": row()}, "5.1.0": {"llama": row(beam=beam)}}), tmp_path / "models.json")
        rows = load_table(tmp_path / "models.json").by_release("llama")
        return model_pin(rows, Catalog(tuple(VERSIONS)), "shimmed")

    assert pin("other words", Cause.REFUSED) == ">=5.0.0,<5.1"
    assert pin("refused is only a word here", Cause.OTHER) == ">=5.0.0,<5.2"
