import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from kvcompat.matrix.errors import InputError
from kvcompat.matrix.releases import Catalog, Span, compact, covers, in_order

LISTED = "4.53.0 4.53.3 4.54.0 4.54.1 4.57.1 5.1.0 5.2.0 5.10.1 5.10.4"
CATALOG = Catalog(tuple(map(Version, LISTED.split())), frozenset({Version("4.57.0")}))


def selected(*requests, **options):
    return " ".join(map(str, CATALOG.select(requests, **options)))


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("4.54", "4.54.1"),
        ("4.54.0", "4.54.0"),
        ("5.1", "5.1.0"),
        ("5.10", "5.10.4"),
        ("4.53..4.57", "4.53.3 4.54.1 4.57.1"),
        ("4.53..4.54.0", "4.53.3 4.54.0"),
        ("5.2..main", "5.2.0 5.10.4 main"),
        ("5.2..", "5.2.0 5.10.4"),
        ("..4.54", "4.53.3 4.54.1"),
        (" V4.53 .. v4.54 ", "4.53.3 4.54.1"),
        ("Main", "main"),
        ("5.11.0rc1", "5.11.0rc1"),
    ],
)
def test_selecting(request_, expected):
    assert selected(request_) == expected


def test_the_default_is_every_minor_and_repeats_count_once():
    assert selected() == "4.53.3 4.54.1 4.57.1 5.1.0 5.2.0 5.10.4"
    assert selected("main", "5.10", "4.54", "4.54.1") == "4.54.1 5.10.4 main"


def test_all_patches():
    assert selected(all_patches=True) == LISTED
    assert selected("4.54..4.57", all_patches=True) == "4.54.0 4.54.1 4.57.1"


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ("5.30", "5.30 is not in matrix.toml"),
        ("5.1..5.100", "5.100 is not in matrix.toml"),
        ("4.54.7..5.1", "4.54.7 is not in matrix.toml"),
        ("4.57.0", "yanked"),
        ("5.10..5.2", "backwards"),
        ("main..5.2", "backwards"),
        *((text, "not a version") for text in ("", "..", "4", "4.54.x", "5.01", "4.53...4.54", ">=4.54", "9" * 5000)),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(request_, message):
    with pytest.raises(InputError, match=message):
        selected(request_)


triples = st.tuples(st.integers(4, 5), st.sampled_from([0, 1, 2, 9, 10, 11]), st.integers(0, 2))


def version(numbers):
    return Version(".".join(map(str, numbers)))


@given(triples, triples, triples, st.sampled_from([2, 3]), st.sampled_from([2, 3]))
def test_a_span_agrees_with_comparing_numbers(one, other, candidate, first_parts, last_parts):
    first, last = min(one, other)[:first_parts], max(one, other)[:last_parts]
    span = Span.parse(f"{version(first)}..{version(last)}")
    assert (version(candidate) in span) == (first <= candidate[:first_parts] and candidate[:last_parts] <= last)
    assert "main" not in span


@given(st.dictionaries(triples.map(version) | st.just("main"), st.booleans()))
def test_compact_ranges_read_back_as_the_same_releases(chosen):
    among = in_order(chosen)
    spans = [Span.parse(text) for text in compact({release for release in among if chosen[release]}, among)]
    assert {release: covers(spans, release) for release in among} == chosen
