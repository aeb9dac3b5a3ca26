"""What `scan` finds."""

import ast
import json
import re
import textwrap

import pytest
from cases import CASES, passes_on
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from scan_programs import HEADER, PROGRAMS

from kvcompat.matrix.record.config import PACKAGE_FOLDER
from kvcompat.migrate.history.api import load_history
from kvcompat.migrate.scan.scanner import scan_paths

TIMELINE = load_history().timeline


def marked(text):
    lines = enumerate(text.splitlines(), 1)
    return {number: found[1] for number, line in lines if (found := re.search(r"# (crash|silent)$", line))}


def reported(findings, path):
    # A line with both kinds crashes.
    ordered = sorted((found for found in findings if found["path"] == path), key=lambda found: not found["silent"])
    return {found["line"]: "silent" if found["silent"] else "crash" for found in ordered}


@pytest.fixture
def scan(project):
    def run(files, *options):
        for name, text in files.items():
            (project.matrix.parent / name).parent.mkdir(exist_ok=True)
            (project.matrix.parent / name).write_text(textwrap.dedent(text))
        return json.loads(project("scan", ".", "--json", *options).out)

    return run


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_just_the_marked_lines_are_reported(scan, body):
    text = HEADER + textwrap.dedent(body)
    assert reported(scan({"it.py": text}, "--to", "5.27")["findings"], "it.py") == marked(text)


# Each of these once changed what was found, as part of a comment.
TELLING = [
    *("kvcompat", "find_cache", '"cache"', "'past_key_values'", "cache.layers", "get_seq_length", "self.self_attn("),
    *("self.model(", "self.q_proj", "self.key_cache = []", "_supports_cache_class", "import vllm", "torch.bool"),
    *('self.register_buffer("rotary_emb")', "for layer in self.layers", "self._update_causal_mask()"),
    *("cache", "layers", "eager", "past_key_values", "rope_parameters", "rope_theta", "version", "position_ids"),
]


@settings(max_examples=25, deadline=None)
@given(st.randoms(use_true_random=True), st.booleans())
def test_comments_unused_strings_and_layout_change_nothing(tmp_path_factory, random, is_reformatted):
    def found_in(texts):
        folder = tmp_path_factory.mktemp("code")
        for number, text in enumerate(texts):
            (folder / f"it{number}.py").write_text(text)
        scans = [scan_paths([path], TIMELINE.all) for path in sorted(folder.iterdir())]
        assert [scan.unread for scan in scans] == [[]] * len(texts)
        return [
            {(found.symbol, found.crashes, found.silent, found.advice) for found in scan.findings} for scan in scans
        ]

    def disguised(text):
        if is_reformatted:
            tree = ast.parse(text)
            for node in ast.walk(tree):
                if isinstance(node, (ast.Module, ast.FunctionDef, ast.ClassDef)):
                    node.body.insert(0, ast.Expr(ast.Constant("\n".join(random.sample(TELLING, 8)))))
                    forms = ("print({!r})", "logger.info(f'{{1}}' {!r})", "unused = {!r}", "assert 1, {!r}")
                    lines = (random.choice(forms).format(text) for text in random.sample(TELLING, 12))
                    node.body[1:1] = ast.parse("\n".join(lines)).body
            text = ast.unparse(tree)
        else:
            text = "\n".join(
                f"{line}  # {random.choice(TELLING)}\n# {random.choice(TELLING)}" for line in text.split("\n")
            )
        return text.replace("(self, ", "(\n self ,  ").replace("kwargs.get(", "kwargs . get (\n")

    bodies = [body for name, body in PROGRAMS.items() if name != "code that Python cannot write back"]
    texts = [HEADER + textwrap.dedent(body) for body in random.sample(bodies, 6)]
    assert found_in(list(map(disguised, texts))) == found_in(texts)


@pytest.mark.parametrize("pair", ["(a{0}, a{0})", "[a{0}, (thing, a{0})]", "zip(a{0}, a{0})"])
def test_a_value_that_doubles_with_each_line(scan, pair):
    lines = ["a0 = (1, 2)", *(f"a{line + 1} = {pair.format(line)}" for line in range(60)), "x = a60 if thing else a59"]
    text = HEADER + "\n".join([*lines, "DynamicCache().key_cache  # crash"])
    assert reported(scan({"it.py": text}, "--to", "5.27")["findings"], "it.py") == marked(text)


def test_only_a_comment_that_starts_with_the_marker_ignores(scan):
    lines = ["DynamicCache().key_cache  # noqa # kvcompat: ignore", "DynamicCache().key_cache  # crash"]
    text = HEADER + "\n".join(["# Do not write kvcompat: ignore-file here.", *lines])
    assert reported(scan({"it.py": text}, "--to", "5.27")["findings"], "it.py") == marked(text)


def test_a_method_that_moved_into_a_base_is_still_there(scan):
    text = "from transformers import AttentionInterface\nAttentionInterface.register('own', print)"
    assert scan({"it.py": text}, "--to", "5.27")["findings"] == []


def test_one_missing_base_is_one_finding(scan):
    text = """
        import transformers
        class Composite(transformers.PreTrainedModel):
            def generate(self, **kwargs):
                self._validate_model_kwargs(kwargs)
                return self._expand_inputs_for_generation(**kwargs)
    """
    (finding,) = scan({"it.py": text}, "--to", "5.27")["findings"]
    assert (finding["change"], finding["line"], finding["other_lines"]) == ("generation-mixin", 5, [6])


@pytest.mark.parametrize(("first", "second", "line"), [("# kvcompat: ignore", "", 5), ("", "# kvcompat: ignore", 4)])
def test_an_ignore_comment_takes_one_line_out_of_a_finding(scan, first, second, line):
    lines = ["import transformers", "class Mine(transformers.PreTrainedModel):", " def generate(self):"]
    lines += [f"  self._validate_model_kwargs({{}}) {first}", f"  self._expand_inputs_for_generation() {second}"]
    found = scan({"it.py": "\n".join(lines)}, "--to", "5.27")
    assert ([(each["line"], each["other_lines"]) for each in found["findings"]], found["ignored"]) == ([(line, [])], 1)


@pytest.mark.parametrize(
    ("use", "change"), [("[0].shape", "layer-pair"), ("[0][0].shape", "cache-subscript"), ("[0]", "cache-subscript")]
)
def test_a_layers_own_pair_is_told_from_a_first_layer(scan, use, change):
    text = f"def forward(self, x, past_key_value, **kwargs):\n past_key_value{use}\nLlamaAttention.forward = forward"
    findings = scan({"it.py": HEADER + text}, "--to", "5.27")["findings"]
    assert [found["change"] for found in findings if found["symbol"] == "Cache.__getitem__"] == [change]


def test_a_loop_over_what_may_be_a_cache_is_unresolved_without_any_import(scan):
    found = scan({"it.py": "def shuffle(kv_cache):\n for layer in kv_cache:\n  pass"}, "--to", "5.27")
    assert (found["findings"], [unresolved_use["line"] for unresolved_use in found["unresolved"]]) == ([], [2])


def test_meaning_crosses_files(scan):
    files = {
        "lib/__init__.py": "",
        "lib/a_use.py": """
            from .base import *
            from lib.flags import IS_NEW
            class Mine(DynamicCache):
                def length(self):
                    return self.seen_tokens  # crash
                def guarded(self):
                    return 0 if IS_NEW else self.seen_tokens
            def update(self, *args, **kwargs):
                self[0]  # crash
        """,
        "lib/base.py": "from transformers import DynamicCache",
        "lib/flags.py": "import transformers\nIS_NEW = int(transformers.__version__[0]) > 4",
        "lib/z_patch.py": "import transformers\nfrom . import a_use\ntransformers.DynamicCache.update = a_use.update",
    }
    assert reported(scan(files, "--to", "5.27")["findings"], "lib/a_use.py") == marked(files["lib/a_use.py"])


@pytest.mark.parametrize(("model", "first_failure"), [("Llama", "4.38"), ("Mistral", "4.42"), ("Mixtral", "4.48")])
def test_a_change_comes_to_each_model_in_its_own_release(scan, model, first_failure):
    home = f"transformers.models.{model.lower()}.modeling_{model.lower()}"
    text = f"from {home} import {model}RotaryEmbedding as Rotary\ndef f(rotary: Rotary, x):\n    rotary(x, seq_len=3)"
    (finding,) = scan({"it.py": text})["findings"]
    assert finding["works_on"] == f">=4.37.0,<{first_failure}"


def test_the_target_chooses_what_is_listed_and_how_it_fails(scan):
    files = {"it.py": f"{HEADER}cache = DynamicCache()\ncache.layers\ncache.get_max_length()"}

    def listed(*options):
        return [(found["symbol"].partition(".")[2], found["silent"]) for found in scan(files, *options)["findings"]]

    assert listed() == listed("--to", "5.27") == [("get_max_length", True)]
    assert listed("--to", "4.56") == [("get_max_length", False)]
    assert listed("--to", "4.40..4.48") == [("layers", False)]


def test_what_cannot_be_resolved_is_said(scan):
    text = """
        from elsewhere import BaseCache
        from transformers import DynamicCache
        from transformers.models.later.modeling_later import LaterAttention
        class Mine(BaseCache):
            def f(self, name):
                self.key_cache
                getattr(DynamicCache(), name)
    """
    result = scan({"it.py": text}, "--to", "5.27")
    assert (result["findings"], [unresolved_use["line"] for unresolved_use in result["unresolved"]]) == ([], [4, 7, 8])


def test_a_flag_about_the_release_that_cannot_be_worked_out(scan):
    text = """
        from transformers import DynamicCache
        from elsewhere import is_transformers_new, is_transformers_available
        if not is_transformers_new:
            DynamicCache().key_cache
        if is_transformers_available():
            DynamicCache().key_cache
    """
    result = scan({"it.py": text}, "--to", "5.27")
    assert [[found["line"] for found in result[kind]] for kind in ("unresolved", "findings")] == [[5], [7]]


def test_what_is_deprecated_is_listed_once_and_is_no_finding(scan):
    text = """
        import transformers
        def run(model, ids, cache):
            model(ids, past_key_values=cache)
            model(ids, past_key_values=cache)
            model(ids, past_key_values=cache)  # kvcompat: ignore
    """
    result = scan({"it.py": text}, "--to", str(TIMELINE.releases[-1]))
    (found,) = result["deprecated"]
    assert (found["line"], found["other_lines"], found["removal"], result["findings"]) == (4, [5], "5.40", [])
    assert scan({"it.py": text}, "--to", "4.57")["deprecated"] == []


# The pickle's keys are data, and nothing in the code says what will open it.
@pytest.mark.parametrize("case", sorted(CASES.keys() - {"pickled_old_cache"}))
def test_a_case_is_flagged_on_the_minors_where_it_has_stopped_working(case):
    folder, works = PACKAGE_FOLDER / "suite" / "legacy_cases", passes_on(case)
    findings = scan_paths([folder / f"{case}.py", folder / "_model.py"], TIMELINE.all).findings
    ranges = [SpecifierSet(TIMELINE.specifier(finding.works)) for finding in findings]
    later = [release for release in TIMELINE.catalog.last_patches if release >= TIMELINE.members(works)[0]]
    assert [release for release in later if all(release in found for found in ranges)] == [
        release for release in later if release in TIMELINE.members(works)
    ]


@pytest.mark.parametrize(("update", "lines"), [("pass", [5]), ("past = output.past_key_values", [])])
def test_a_cache_that_a_loop_passes_again_is_unresolved(scan, update, lines):
    program = f"""
        def score(model, prefix, endings):
            past = model(prefix).past_key_values
            for ending in endings:
                output = model(ending, past_key_values=past)
                {update}
    """
    assert [found["line"] for found in scan({"it.py": program})["unresolved"]] == lines
