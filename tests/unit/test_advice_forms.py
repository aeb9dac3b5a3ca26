"""Each fix that `scan` prints has an example of that form of code. tests/migration runs them on real releases."""

import re
import textwrap

import pytest
from advice_forms import EXAMPLES, HEADER
from scan_programs import HEADER as PROGRAMS_HEADER
from scan_programs import PROGRAMS

from kvcompat.matrix.record.config import PACKAGE_FOLDER
from kvcompat.migrate.history.api import load_history
from kvcompat.migrate.scan.scanner import scan_paths

TIMELINE = load_history().timeline
NEWEST = TIMELINE.only(TIMELINE.releases[-1])


def form_of(finding):
    """Code for another model or cache, or for the values in place of the keys, is fixed in the same way."""
    symbol = re.sub(r"^transformers\..*[a-z]$|^transformers\..*[A-Z]\w*$", "import", finding.symbol)
    symbol = re.sub(r"^\w*?(Attention|DecoderLayer)2?\.|^\w+\.", lambda found: f"{found[1] or ''}.", symbol)
    return finding.advice.change, re.sub(
        r"sliding_window_|(?<=register)\(.*", "", symbol.replace("value_cache", "key_cache")
    )


@pytest.fixture
def printed(tmp_path):
    def scan(text):
        (tmp_path / "it.py").write_text(text)
        result = scan_paths([tmp_path / "it.py"], NEWEST)
        assert result.unread == []
        return {form_of(finding) for finding in result.findings if finding.advice.change}

    return scan


def test_each_form_that_gets_a_fix_has_an_example(printed):
    cases = [path.read_text() for path in (PACKAGE_FOLDER / "suite" / "legacy_cases").glob("[a-z]*.py")]
    programs = [PROGRAMS_HEADER + textwrap.dedent(body) for body in PROGRAMS.values()]
    shown = {form for text in (*cases, *programs) for form in printed(text)}
    tried = {form for it in EXAMPLES.values() for form in printed(HEADER + it.before) if form[0] == it.change.name}
    assert shown - tried == set()


@pytest.mark.parametrize("name", EXAMPLES)
def test_following_a_fix_clears_its_finding(printed, name):
    example = EXAMPLES[name]
    if "." in name:
        assert example.change.name in dict(printed(HEADER + example.before))
    assert example.change.name not in dict(printed(HEADER + example.after))
