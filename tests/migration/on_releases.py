"""The history and its changes, held against real releases. `nox -s migration` runs this."""

import pytest
from advice_forms import EXAMPLES
from cases import CASES, passes_on
from covered import ORDERS, errors_in
from inside import NAMED

from kvcompat.migrate.changes.entries import load_changes, load_renames
from kvcompat.migrate.explain.covered import load_covered
from kvcompat.migrate.explain.explanation import explain_text
from kvcompat.migrate.history.api import load_history, union
from kvcompat.migrate.history.signatures import parse_signature
from kvcompat.migrate.history.timeline import after_first

HISTORY, CHANGES = load_history(), load_changes()
bit = HISTORY.timeline.only
MODULES = [
    *("cache_utils", "masking_utils", "modeling_attn_mask_utils", "generation.utils", "generation"),
    *(f"models.{model}.modeling_{model}" for model in ("llama", "mistral", "mixtral", "qwen2", "qwen3", "gemma2")),
]
# A static cache that was asked to offload by mistake fails as one that was asked on purpose does.
UNEXPLAINED = "Torch not compiled with CUDA enabled"


def named_changes(traceback):
    return [found.advice.change for found in explain_text(traceback)[0]]


@pytest.fixture(scope="module")
def replayed(inside_each_release):
    return inside_each_release("replay.py", lambda releases: {"changes": ORDERS, "cases": list(CASES)})


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_as_recorded(replayed, release, change):
    found, here = replayed[release]["changes"][change.name], bit(release)
    expected = "right" if change.works & here else "wrong" if change.silent & here else "raises"
    assert found["before"]["outcome"] == expected, found["before"]
    if change.fixes & here:
        assert found["after"] == {"outcome": "right"}
    if not change.works or here & after_first(change.works) & ~change.works:
        allowed = {"covers": ["right"], "none": [expected], "refuses": ["refused", "raises"]}[change.legacy]
        is_claimed = not change.legacy_on or change.legacy_on & here
        assert (found["legacy"]["outcome"] in allowed) == bool(is_claimed), found["legacy"]
        if expected == "raises" and UNEXPLAINED not in found["before"]["traceback"]:
            assert named_changes(found["before"]["traceback"]) == [change.name]


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - CHANGES.keys()))
def test_a_fix_mends_each_form_on_old_and_new_releases(replayed, name):
    found = {release: results["changes"][name] for release, results in replayed.items()}
    fixed = [found[release]["after"] for release in found if EXAMPLES[name].fixes & bit(release)]
    assert fixed == [{"outcome": "right"}] * len(fixed)
    if not NAMED and any(EXAMPLES[name].change.works & bit(release) for release in found):
        assert {"outcome": "right"} in [result["before"] for result in found.values()]
    if HISTORY.timeline.releases[-1] in found:
        assert found[HISTORY.timeline.releases[-1]]["before"]["outcome"] != "right"


def test_legacy_mode_mends_each_error_that_explain_says_it_covers(replayed, release):
    seen = set(errors_in(replayed[release]))
    claimed = {(change, form): on for change, forms in load_covered().items() for form, on in forms.items()}
    assert [error for error, on in claimed.items() if on == str(release) and (*error, True) not in seen] == []
    assert [error for error in claimed if (*error, False) in seen] == []


@pytest.mark.parametrize("change", EXAMPLES)
def test_what_is_right_on_stock_transformers_stays_right_in_legacy_mode(replayed, release, change):
    found = replayed[release]["changes"][change]
    for on_stock, in_legacy_mode in (("before", "legacy"), ("after", "after in legacy mode")):
        if found[on_stock]["outcome"] == "right":
            assert found[in_legacy_mode] == {"outcome": "right"}


@pytest.mark.parametrize("case", CASES)
def test_a_case_that_raises_on_a_later_release_is_explained(replayed, release, case):
    found, works = replayed[release]["cases"][case], passes_on(case)
    assert (found["outcome"] == "right") == bool(works & bit(release))
    is_later = bit(release) & after_first(works)
    if found["outcome"] == "raises" and is_later and UNEXPLAINED not in found["traceback"]:
        (named,) = named_changes(found["traceback"])
        assert named in CASES[case][1].split()


def claims(release):
    here = bit(release)
    for module in MODULES:
        yield module, "", bool(HISTORY.exists(module) & here), None
        for name in HISTORY.modules[module] if HISTORY.exists(module) & here else ():
            if name == "_flash_attention_forward":  # Most models import it only where flash-attn is installed.
                continue
            owner, _, member = name.partition(".")
            forms = HISTORY.member(module, owner, member) if member else HISTORY.definitions(module, name)
            # Other modules define some names twice, or only with TensorFlow. every_name.py checks those that are gone.
            kinds = {form.kind for form in forms if form.module in HISTORY.modules}
            # Attributes need an instance, torch has the special methods, and other libraries' names come and go.
            is_checkable = kinds & {"def", "abstract", "property", "class", "opaque"} and "attribute" not in kinds
            if is_checkable and not member.startswith("__") and (not member or HISTORY.exists(module, owner) & here):
                functions = [
                    form.detail
                    for form in forms
                    if form.mask & here and form.kind == "def" and form.module in HISTORY.modules
                ]
                parameters = list(parse_signature(functions[0]).positional) if functions else None
                yield module, name, bool(union(forms) & here), parameters
    for successor in load_renames().values():
        module, _, name = successor.removeprefix("transformers").lstrip(".").rpartition(".")
        if successor.startswith("transformers."):
            yield module, name, bool(HISTORY.exists(module, name) & here), None
    for name, forms in HISTORY.modules[""].items():
        if any(f"import {module}:" in form for form in forms for module in MODULES):
            yield "", name, bool(HISTORY.exists("", name) & here), None


@pytest.fixture(scope="module")
def live(inside_each_release):
    return inside_each_release("live_names.py", lambda releases: {str(r): list(claims(r)) for r in releases})


def test_the_history_agrees_with_what_can_be_imported(live, release):
    assert live[release]["wrong"] == []
    assert live[release]["checked"] > 500


def lost_names(release):
    """Names of modules, and members of classes that are still there, which only earlier releases have."""
    here, later = bit(release), ~(bit(release) - 1)
    for module, names in HISTORY.modules.items():
        for name in names:
            owner, _, member = name.partition(".")
            forms = HISTORY.member(module, owner, member) if member else HISTORY.forms(module, name)
            # An attribute is looked up on the class here, which shows nothing where instances still inherit it.
            is_checkable = module.startswith("models.") or all(form.kind != "attribute" for form in forms)
            present = union(forms) if is_checkable else 0
            is_public = (member or owner).isidentifier() and not member.startswith("__")
            if is_public and present and not present & later and (not member or HISTORY.exists(module, owner) & here):
                yield module, name


def test_each_lost_name_works_or_says_so_in_legacy_mode(inside_each_release):
    found = inside_each_release("lost_names.py", lambda releases: {str(r): list(lost_names(r)) for r in releases})
    assert {release: result["plain"] for release, result in found.items() if result["plain"]} == {}
    assert max(result["tried"] for result in found.values()) > 0
