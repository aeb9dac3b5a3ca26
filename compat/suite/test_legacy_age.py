"""How legacy mode learns which release a piece of code was written for, and what it does if it cannot."""

import ast
import importlib
import itertools
import sys
import textwrap

import pytest
import torch
import transformers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from .. import legacy
from ..shims.legacy._inspection.age import Age, age
from ..shims.legacy._inspection.keywords import expectation
from ..shims.legacy._inspection.written_for import knows_rope_parameters, written_for
from ..shims.legacy._state.mode import MODE
from ..testing.models import tiny_model
from ..testing.oracle import assert_close, uncached_logits
from .needs import absent_unless, need_class

pytestmark = pytest.mark.feature("legacy")

_numbers = itertools.count()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import a source as a new package, with other files beside the package or inside it."""

    def load(source, **files):
        root, name = tmp_path / str(number := next(_numbers)), f"library_{number}"
        (root / name).mkdir(parents=True)
        (root / name / "__init__.py").write_text(textwrap.dedent(source))
        for file, text in files.items():
            (root / file.format(name)).write_text(text)
        monkeypatch.syspath_prepend(root)
        return importlib.import_module(name)

    yield load
    legacy.disable()
    for name in [name for name in sys.modules if name.startswith("library_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("body", "files", "expected"),
    [
        ("pass", {}, Age.UNKNOWN),
        ("pass", {"requirements.txt": "# transformers==4.37\r\nsentence-transformers<2\r\n"}, Age.UNKNOWN),
        ("pass", {"requirements.txt": "transformers>=4.30"}, Age.UNKNOWN),
        ("pass", {"requirements.txt": "Transformers[torch] == 4.36.2"}, Age.OLD),
        ("pass", {"pyproject.toml": 'dependencies = ["six", "transformers>=4.30,<4.37"]'}, Age.OLD),
        ("pass", {"setup.py": "setup(install_requires=['transformers~=4.37'])"}, Age.NEW),
        ("pass", {"setup.py": "'transformers==4.31 had it'; setup(install_requires=['transformers>=5'])"}, Age.NEW),
        ("pass", {"pyproject.toml": 'description = "Ported from transformers==4.31"'}, Age.UNKNOWN),
        ("pass", {"{}/config.json": '{"transformers_version": "4.31.0", "auto_map": {}}'}, Age.OLD),
        ("pass", {"{}/config.json": '{"transformers_version": "4.31.0"}'}, Age.UNKNOWN),
        ("model(x, cache=x)", {}, Age.NEW),
        ("model(x, cache=x)", {"requirements.txt": "transformers<4.37"}, Age.OLD),
        ("model(x, cache=x).key_cache", {}, Age.UNKNOWN),
        ("self.key_cache = model(x, cache=x)", {}, Age.NEW),
        ("from utils import _flash_attention_forward; model(x, cache=x)", {}, Age.NEW),
        ("hasattr(x, 'key_cache') and model(x, cache=x).key_cache", {}, Age.NEW),
    ],
)
def test_the_requirement_comes_before_the_syntax_tree(load, body, files, expected):
    function = load(f"def function(model, x): {body}", **files).function
    legacy.enable()
    assert age(function, (4, 37)) is expected
    legacy.enable(written_for="4.36")
    assert age(function, (4, 37)) is Age.OLD


@pytest.mark.parametrize(
    "options", [{"written_for": 4.40}, {"written_for": "old"}, {"packages": []}, {"packages": "a-b"}]
)
def test_bad_options_change_nothing(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        legacy.enable(**options)
    assert not MODE.is_on


def test_only_the_packages_that_are_named_get_old_meanings(load, cache):
    absent_unless(not hasattr(cache, "get_usable_length"), "cache without get_usable_length")
    one, other = (load("def length(cache): return cache.get_usable_length(1)") for _ in range(2))
    legacy.enable(packages=[one.__name__])
    assert one.length(cache) == 6
    with pytest.raises(AttributeError):
        other.length(cache)
    legacy.enable(packages=[other.__name__])
    assert [one.length(cache), other.length(cache)] == [6, 6]


TWO_MEANINGS = """
    import torch, transformers

    def cropped(model, ids, length=0):
        cache = transformers.DynamicCache()
        model(ids, past_key_values=cache)
        cache.crop(length)
        return torch.tensor(float(cache.get_seq_length()))

    def hooked(model, ids):
        seen = []
        with model.model.layers[0].register_forward_hook(lambda module, args, output: seen.append(output[0])):
            model(ids)
        return seen[0]

    def passed_on(model, ids):
        seen = []
        with model.model.layers[0].register_forward_hook(lambda module, args, output: seen.append(output)):
            model(ids)
        return seen[0][0] if isinstance(ids, torch.Tensor) else None

    def without_source(model, ids):
        body, states = model.model, model.model.embed_tokens(ids)
        rotation = body.rotary_emb(states, torch.arange(12, device=ids.device)[None])
        mask = torch.full((1, 1, 12, 12), -1e9, device=ids.device).triu(1)
        return eval("body.layers[0](states, mask, position_embeddings=rotation)[0]", {**globals(), **locals()})

    def masked(model, ids):
        return model(ids, attention_mask=torch.ones(2, 1, 12, 12, device=ids.device).tril()).logits
"""


@pytest.mark.parametrize("name", ["cropped", "hooked", "passed_on", "without_source", "masked"])
@torch.no_grad()
def test_a_spelling_with_two_meanings_is_refused_until_the_release_is_named(load, name, ids):
    need_class("DynamicSlidingWindowLayer")
    model, program = tiny_model(device=ids.device), getattr(load(TWO_MEANINGS), name)
    states = model(ids, output_hidden_states=True).hidden_states[1]
    old = {"cropped": torch.tensor(0.0), "masked": uncached_logits(model, ids)}.get(name, states)
    new = program(model, ids)
    absent_unless(new.shape != old.shape or not torch.allclose(new, old, atol=1e-3), "second meaning of it")
    legacy.adapt(model)
    with pytest.raises(legacy.LegacyError, match="written_for"):
        program(model, ids)
    for release, right in (("4.40", old), (transformers.__version__, new)):
        legacy.enable(written_for=release)
        assert_close(program(model, ids), right)


@torch.no_grad()
def test_a_prefix_that_is_used_twice(load, ids):
    need_class("DynamicSlidingWindowLayer")
    source = """
        def answers(model, ids, **inputs):
            past = model(ids[:, :8]).past_key_values
            return [model(ids[:, 8:], past_key_values=past, **inputs).logits for _ in range(2)]
    """
    model, answers = tiny_model(device=ids.device), load(source).answers
    legacy.enable()
    with pytest.raises(legacy.LegacyError, match="mask covers 8 cached tokens"):
        answers(model, ids, attention_mask=torch.ones_like(ids))
    legacy.enable(written_for="4.44")
    assert_close(answers(model, ids)[1], uncached_logits(model, ids)[:, 8:])

    class Scorer(transformers.PreTrainedModel):
        def forward(self, ids):
            return answers(model, ids)

    assert_close(Scorer(model.config)(ids)[1], uncached_logits(model, ids)[:, 8:])


MODEL_FILE = """
import sys

class Model:
    def __init__(self, config):
        self.theta = config.rope_theta

    def forward(self, hidden_states, attention_mask=None, **kwargs):
        scores = hidden_states @ hidden_states.mT
        if attention_mask is not None:
            scores = scores + attention_mask
        return scores.softmax(-1)

    def _reorder_cache(past, rows):
        return tuple(past)

def frame():
    return sys._getframe()
"""
WORDS = [
    *("rope_parameters", "flash", "is_causal", "Cache", "DynamicCache", "past_key_value", "cache_position", "cumsum"),
    *("key_cache", "layers", "super", "create_causal_mask", "to_legacy_cache", "cache=", "transformers==4.31"),
]
FORMS = ["'''{}'''", "print('{}')", "_unused = '{}'", "0 and logger.warning('see ' + '{}')", "assert True, '{}'"]


def conclusions(module):
    ages = [age(module.frame, change) for change in ((4, 37), (4, 48), (5, 0))]
    return ages, written_for(module.Model), expectation(module.Model.forward), knows_rope_parameters(module.frame())


@settings(max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from(FORMS), st.sampled_from(WORDS)), min_size=2, max_size=8))
def test_comments_docstrings_and_unused_strings_change_nothing(load, additions):
    tree = ast.parse(MODEL_FILE)
    places = [node for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.Module))]
    for place, form, word in additions:
        places[place].body.insert(0, ast.parse(form.format(word)).body[0])
    comment = " ".join(word for _, _, word in additions)
    legacy.enable()
    assert conclusions(load(f"{ast.unparse(tree)}\n# {comment}\n")) == conclusions(load(MODEL_FILE))
