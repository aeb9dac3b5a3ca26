"""What a run prints at its end. The results are made up, and everything after them is real."""

import pytest
from packaging.version import Version

from kvcompat.cli.commands import running
from kvcompat.matrix.record.config import load_matrix
from kvcompat.matrix.record.results import Result, Verdict
from kvcompat.matrix.record.support import Platform
from kvcompat.matrix.runs.current_suite import current_suite
from kvcompat.matrix.runs.runner import Run
from kvcompat.matrix.states import State


@pytest.fixture
def run(project, monkeypatch):
    project.edit("[extras]\n", '[extras]\nflash = ["flash"]\n')
    suite = current_suite(load_matrix())

    def result(release, states):
        if states is None:
            return Result(Version(release), error="no index", error_status=3)
        features = {name: State(states.get(name, "pass")) for name in suite.expectations.features}
        verdicts = tuple(
            Verdict("test_it", name, State(state), f"Why {name} is so.", "a-fault" * (state in ("fault", "mended")))
            for name, state in states.items()
        )
        return Result(Version(release), features, verdicts, Platform("3.11", "2.13.0", "cpu", "none"), suite.code)

    def printed(found, *options, signal=0, more=()):
        results = [result(release, states) for release, states in found.items()]
        monkeypatch.setattr(running, "run_suite", lambda *_: Run(results, signal=signal, suite=suite))
        output = project("run", *found, *more, *options)
        return output.status, output.out.splitlines()

    return printed


def test_it_shows_only_what_differs_from_a_pass(run):
    status, lines = run({"5.0.0": {"flash": "fault", "copy": "mended", "quantized-fp8": "absent"}})
    assert (status, lines[3:]) == (
        0,
        [
            "Dynamic caches: 8 of 9 pass",
            "  fixed: copy",
            "Decoding: 14 of 14 pass",
            "Quantized caches: 4 of 5 pass",
            "  absent: quantized-fp8",
            "Static, sliding and other caches: 7 of 7 pass",
            "Offloaded caches: 2 of 2 pass",
            "Other architectures: 7 of 7 pass",
            "Custom caches: 3 of 3 pass",
            "FlashAttention-2: 4 of 5 pass",
            "  upstream bug: flash",
            "    - Why flash is so.",
            "Attention hooks: 10 of 10 pass",
            "Legacy mode and adapters: 5 of 5 pass",
            "Old model files in legacy mode: 1 of 1 pass",
            "",
            "OK: everything is as expected on 5.0.0. Extras that allow it: transformers (not flash).",
        ],
    )


def test_verbose_shows_every_row_and_reason(run):
    _, lines = run({"5.0.0": {"copy": "mended"}}, "--verbose")
    assert ["left-padding", "pass"] in [line.split() for line in lines]
    assert "fixed in copy on 5.0.0: Why copy is so." in lines
    assert lines[-1].startswith("OK: ")


@pytest.mark.parametrize(
    ("found", "status", "line"),
    [
        ({"5.0.0": {"read": "fail"}}, 1, "FAILED on 5.0.0. Extras that allow it: flash (not transformers)."),
        ({"5.0.0": {"legacy": "crash"}}, 1, "FAILED on 5.0.0. Extras that allow it: flash, transformers."),
        ({"5.0.0": None}, 3, "NO VERDICT: results are missing on 5.0.0."),
        (
            {"5.0.0": {"flash": "not run"}},
            3,
            "NO VERDICT: results are missing on 5.0.0. Extras that allow it: transformers (unknown: flash).",
        ),
        (
            {"4.56.2": {"flash": "fail"}, "5.0.0": None, "5.1.0": {}},
            1,
            "FAILED on 4.56.2, and results are missing on 5.0.0. "
            "Extras, of the releases run: flash allows 5.1.0; transformers allows 4.56.2, 5.1.0.",
        ),
        (
            {"5.2.0rc1": {}},
            0,
            "OK: everything is as expected on 5.2.0rc1. Only a release that matrix.toml lists can enter an extra.",
        ),
    ],
)
def test_the_last_line(run, found, status, line):
    ended, lines = run(found)
    assert (ended, lines[-1]) == (status, line)


def test_an_interrupted_run_is_not_called_ok(run):
    status, lines = run({"5.0.0": {}}, signal=2, more=["5.1.0"])
    assert (status, lines[-1]) == (130, "INTERRUPTED after 1 of 2 releases.")


def test_a_failure_on_another_platform_keeps_a_release_out_of_an_extra(project, run):
    project.measure("5.0.0", flash="fault")
    assert run({"5.0.0": {}})[1][-1].endswith("Extras that allow it: transformers (not flash).")


def test_a_range_covers_no_minor_that_did_not_run(run):
    _, lines = run({release: {"copy": "mended"} for release in ("4.56.2", "5.0.0", "5.1.0")})
    assert "  fixed on 4.56.2, 5.0.0..5.1.0: copy" in lines
    assert lines[-1].startswith("OK: everything is as expected on 4.56.2, 5.0.0..5.1.0. ")
