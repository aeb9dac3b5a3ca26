"""What `scan --fix` does to files, and what it says. tests/integration/test_fix.py runs the results."""

import ast
import codecs
import io
import json
import textwrap
import tokenize
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version
from scan_programs import HEADER, PROGRAMS

from kvcompat.migrate.fix.fixer import fix_paths
from kvcompat.migrate.history.api import load_history

TIMELINE = load_history().timeline
PINNED = [path.read_text() for path in sorted((Path(__file__).parents[1] / "pinned").glob("for_*.py"))]
TEXTS = [*PINNED, *(HEADER + textwrap.dedent(body) for body in PROGRAMS.values())]
START = "from transformers import DynamicCache\n"
OLD = f"{START}x = 'é', DynamicCache().key_cache  # é\n"
NEW = f"{START}import kvcompat\nx = 'é', kvcompat.port.cache(DynamicCache()).key_cache  # é\n"
LLAMA = "transformers.models.llama.modeling_llama"


@pytest.fixture
def fix(project):
    def run(data, *options, name="it.py", keep="4.44"):
        Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
        output = project("scan", name, "--fix", *(["--keep", keep] if keep else []), *options)
        return output, Path(name).read_bytes()

    return run


def comments(data):
    tokens = tokenize.generate_tokens(io.StringIO(data.decode(), newline=None).readline)
    return sorted(token.string for token in tokens if token.type == tokenize.COMMENT)


@settings(max_examples=60, deadline=None)
@given(
    st.sampled_from(PINNED) | st.sampled_from(TEXTS),
    st.sampled_from(["4.37.2", "4.41.2", "4.44.2", "4.51.3", "4.56.2"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([str, lambda text: text.replace("    ", "\t"), lambda text: text.replace(", ", ",")]),
)
def test_the_result_parses_keeps_its_comments_and_is_final(tmp_path_factory, text, keep, newline, laid_out):
    path, mask = tmp_path_factory.mktemp("code") / "it.py", TIMELINE.only(Version(keep))
    path.write_bytes(before := "".join(f"{line}{newline}" for line in laid_out(text).splitlines()).encode())
    first = fix_paths([path], mask)
    first.write()
    ast.parse(after := path.read_bytes())
    assert comments(after) == comments(before)
    assert after.count(b"\n") == after.count(newline.encode())
    second = fix_paths([path], mask)
    assert (second.made, second.left.findings) == ([], first.left.findings)


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
        lambda text: text.replace("\n", "\r").rstrip().encode(),
    ],
)
def test_encoding_and_line_endings_stay(fix, saved):
    output, after = fix(saved(OLD))
    assert (output.status, after) == (0, saved(NEW))
    assert "kvcompat-runtime" in output.out
    assert "kvcompat diff 4.44.2 4.44.2 " in output.out
    assert "--before HEAD" in output.out


@pytest.mark.parametrize("data", [OLD.encode("utf-16"), OLD.encode("latin-1")])
def test_a_file_that_cannot_be_written_back_is_left_and_reported(fix, data):
    output, after = fix(data)
    assert (output.status, after, "not rewritten" in output.out) == (1, data, True)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import Cache, StaticCache", "import Cache\nfrom transformers.cache_utils import StaticCache"),
        ("import StaticCache, Cache  # why", "import Cache  # why\nfrom transformers.cache_utils import StaticCache"),
        ("import Cache, StaticCache; 1", "import Cache; from transformers.cache_utils import StaticCache; 1"),
        (
            "import (\n StaticCache,\n Cache,\n)",
            "import (\n Cache,\n)\nfrom transformers.cache_utils import StaticCache",
        ),
        ("import Cache, LlamaLinearScalingRotaryEmbedding", "import Cache"),
    ],
)
def test_an_import_loses_only_the_name(fix, before, after):
    output, found = fix(f"from {LLAMA} {before}\n")
    assert (output.status, found.decode()) == (0, f"from {LLAMA} {after}\n")


def test_a_name_that_another_file_imports_is_not_removed(project):
    Path("a.py").write_text(text := f"from {LLAMA} import LlamaLinearScalingRotaryEmbedding\n")
    Path("b.py").write_text("from a import LlamaLinearScalingRotaryEmbedding\n")
    assert (project("scan", ".", "--fix", "--keep", "4.44").status, Path("a.py").read_text()) == (1, text)


def test_the_import_of_kvcompat_follows_the_docstring_and_the_future(fix):
    head = '#!/usr/bin/env python\n"""Text."""\n'
    body = "@cached\ndef f(past_key_value):\n    import transformers\n    return {}.seen_tokens\n"
    after = fix(head + body.format("past_key_value"))[1].decode()
    assert after == f"{head}import kvcompat\n{body.format('kvcompat.port.cache(past_key_value)')}"


@pytest.mark.parametrize(
    ("given", "after"),
    [
        ("use_flash_attention_2=True, torch_dtype=d", 'attn_implementation="flash_attention_2", torch_dtype=d'),
        ("use_flash_attention_2=on, **more", 'attn_implementation="flash_attention_2" if on else None, **more'),
        ("device_map='auto'", "device_map='auto', torch_dtype=torch.float32"),
    ],
)
def test_loading_keeps_its_attention_and_its_dtype(fix, given, after):
    text = "import torch, transformers\ntransformers.AutoModelForCausalLM.from_pretrained(name, {})\n"
    assert fix(text.format(given))[1].decode() == text.format(after)


@pytest.mark.parametrize("indent", [1, None])
def test_a_notebook_changes_only_in_its_cells(fix, indent):
    def saved(*lines):
        cells = [{"cell_type": "markdown", "source": "é"}, {"cell_type": "code", "outputs": [1.10], "source": lines}]
        return json.dumps({"cells": cells, "metadata": {}}, indent=indent, ensure_ascii=False).encode()

    before = saved("%%time\n", START, "!ls\n", "%time DynamicCache().key_cache")
    after = saved(
        "%%time\n", START, "import kvcompat\n", "!ls\n", "%time kvcompat.port.cache(DynamicCache()).key_cache"
    )
    assert fix(before, name="it.ipynb")[1] == after


def test_diff_prints_a_patch_and_changes_nothing(fix):
    output, after = fix(OLD, "--diff")
    assert (output.status, after.decode(), "Would rewrite" in output.err) == (0, OLD, True)
    assert "".join(line[1:] for line in output.out.splitlines(True)[3:] if line[0] in " +") == NEW


def test_what_is_left_is_said_with_its_function(fix):
    text = f"{START}def both():\n cache = DynamicCache()\n cache.key_cache\n cache.layers\n DynamicCache(pairs)"
    output, _ = fix(text)
    assert output.status == 1
    assert "it.py: both" in output.out.partition("only partly rewritten")[2]
    assert "it.py:6: crash: DynamicCache.layers" in output.out.partition("no behaviour to keep")[2]


@pytest.mark.parametrize(
    "text",
    [
        f"import {LLAMA} as llama\nclass Mine(llama.LlamaAttention): ...\nllama.LlamaAttention = Mine",
        f"from unittest import mock\nmock.patch('{LLAMA}.LlamaAttention.forward', print)",
        "def load(**more):\n transformers.AutoModel.from_pretrained(name, **more)",
        "def load():\n transformers.AutoModel.from_pretrained(name)\n import torch",
        "def wrap(part, old):\n def new(*args):\n  return old(*args)[0]\n part.forward = new",
    ],
)
def test_a_silent_difference_that_has_no_edit_is_left_to_do(fix, text):
    output, after = fix(before := f"import transformers\n{text}")
    assert (output.status, after.decode()) == (1, before)


def test_an_ignored_line_and_code_for_newer_releases_stay(fix):
    text = f"import transformers\n{START}DynamicCache().key_cache  # kvcompat: ignore[key-cache]\n"
    text += "if transformers.__version__ >= '5':\n    len(DynamicCache())\n"
    output, after = fix(text)
    assert (output.status, after.decode()) == (0, text)


@pytest.mark.parametrize(("pin", "status"), [("==4.44.2", 0), ("~=4.44.0", 0), (">=4.40", 2), (None, 2)])
def test_the_declared_pin_is_kept(fix, pin, status):
    Path("pyproject.toml").write_text(f"[project]\ndependencies = {[f'transformers{pin}'] if pin else []}")
    output, after = fix(OLD, keep=None)
    assert (output.status, after.decode(), "--keep 4.44" in output.err) == (
        status,
        OLD if status else NEW,
        bool(status),
    )


@pytest.mark.parametrize("keep", ["4.4", "4.44..", "main", "9.1"])
def test_a_release_that_is_not_known_is_refused(fix, keep):
    output, after = fix(OLD, keep=keep)
    assert (output.status, after.decode(), "--keep" in output.err) == (2, OLD, True)


def test_each_kind_is_listed_once_with_the_silent_ones_first(project):
    Path("it.py").write_text(START + "DynamicCache().key_cache\n" * 30 + "DynamicCache()._seen_tokens = 1\n")
    short, whole = (project("scan", "it.py", "--to", "5.27", *more).out for more in ([], ["--verbose"]))
    entries = [line.split(": ")[:2] for line in short.splitlines() if line.startswith("it.py")]
    assert entries == [["it.py:32", "silently wrong"], ["it.py:2", "crash"]]
    assert ("30 places" in short, "`--fix` rewrites all of these" in short, whole.count("  Fix: ")) == (True, True, 31)
