"""The forms in which tracebacks are pasted. tests/migration explains real ones from each release."""

import html
import json
from pathlib import Path

import pytest

from kvcompat.cli.commands.explanations import as_record
from kvcompat.migrate.explain.covered import form_of
from kvcompat.migrate.explain.explanation import explain_text, users_frame
from kvcompat.migrate.explain.tracebacks import Failure, Frame, parse_failures

MESSAGE = "AttributeError: 'DynamicCacheWithRepeat' object has no attribute 'key_cache'"
PLAIN = f"""\
Traceback (most recent call last):
  File "/env/lib/python3.11/site-packages/transformers/generation/utils.py", line 2539, in generate
    result = self._sample(
  File "/my lib/press.py", line 439, in get_seq_length
    if len(self.key_cache) <= layer_idx:
           ^^^^^^^^^^^^^^
  File "/usr/lib/python3.11/contextlib.py", line 81, in inner
    return func(*args, **kwds)
{MESSAGE}
"""
IPYTHON = f"""\
---------------------------------------------------------------------------
AttributeError                            Traceback (most recent call last)
Cell In[3], line 1
----> 1 model.generate(ids)

File /my lib/press.py:439, in Press.get_seq_length(self, layer_idx)
    438 def get_seq_length(self, layer_idx=0):
--> 439     if len(self.key_cache) <= layer_idx:
    440         raise ValueError

{MESSAGE}
"""
PYTEST = f"""\
    def get_seq_length(self, layer_idx=0):
>       if len(self.key_cache) <= layer_idx:
E       {MESSAGE}

/my lib/press.py:439: AttributeError
=========================== short test summary info ============================
FAILED tests/test_it.py::test_it - AttributeError: 'DynamicCacheWithR...
"""
RICH = f"""\
╭──────────── Traceback (most recent call last) ────────────╮
│ /my lib/press.py:439 in get_seq_length                    │
│                                                           │
│ ❱ 439 │   if len(self.key_cache) <= layer_idx:            │
╰───────────────────────────────────────────────────────────╯
{MESSAGE}
"""


def prefixed(prefix):
    return "".join(prefix + line for line in PLAIN.splitlines(keepends=True))


@pytest.fixture
def explain(project):
    def run(text, *options):
        Path("it.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return project("explain", "it.txt", *options)

    return run


@pytest.mark.parametrize(
    "text",
    [
        *(PLAIN, IPYTHON, PYTEST, RICH),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("AttributeError", "\x1b[1;35mAttributeError\x1b[0m").replace("439", "\x1b[35m439\x1b[0m"),
        PLAIN.replace("'key_cache'", "\u2018key_cache\u2019"),
        PLAIN.replace("no attribute", "no\nattribute"),
        PLAIN.replace("no attribute", "no attri\nbute"),
        *map(prefixed, ["[rank0]: ", "> ", "2026-01-02T03:04:05.678Z ", "(Worker pid=12) ERROR 01-02 [core.py:708] "]),
        json.dumps({"exc_info": PLAIN}),
        repr(PLAIN),
        html.escape(PLAIN),
        f"{PLAIN}\nThe above exception was the direct cause of the following exception:\n\nRuntimeError: worker died",
    ],
)
def test_each_form_gives_the_change_and_the_users_line(explain, text):
    (found,) = json.loads(explain(text, "--json").out)["changes"]
    assert (found["change"], found["path"], found["line"]) == ("key-cache", "/my lib/press.py", 439)
    assert (found["works_on"], found["legacy"]) == (">=4.37.0,<4.56", True)


PROSE = "we moved the model and used the command line again " * 30


@pytest.mark.parametrize(
    ("line", "path", "number"),
    [
        (f'{PROSE}File "[/my lib/it.py](https://host/#)", line 7, in f', "/my lib/it.py", 7),
        (f'{PROSE}"File" File /My File s/it.py:7, in f(x)', "/My File s/it.py", 7),
        (f"{PROSE} /my lib/it.py:7: in f", "/my lib/it.py", 7),
        (f"{PROSE}:/my lib/it.py:7 in f", "/my lib/it.py", 7),
        (f"{PROSE}[/lib/it.py](https://host:8080/#) in f(x)", "/lib/it.py", 0),
        (f"{PROSE}x<ipython-input-3-ab> in <module>", "<ipython-input-3-ab>", 0),
    ],
    ids=["python", "ipython", "pytest", "rich", "link", "old ipython"],
)
def test_a_frame_at_the_end_of_a_long_line(line, path, number):
    assert parse_failures(f"{PROSE}\n{line}\n  f(x)\nKeyError: 1") == [
        Failure("KeyError", "1", (Frame(path, number, "f(x)"),))
    ]


def test_a_long_arrow_marks_the_code():
    (failure,) = parse_failures(f"Cell In[3], line 1\n{'-' * 1900}> 12 f(x)\nKeyError: 1")
    assert failure.frames == (Frame("Cell In[3]", 12, "f(x)"),)


def test_a_keyword_makes_code_of_an_exception_only_just_before_it():
    words = "we import it and raise " * 80
    assert parse_failures(f"{words}KeyError") == []
    assert parse_failures(f"{words}this: KeyError") == [Failure("KeyError", "")]


@pytest.mark.parametrize(
    ("path", "is_the_users"),
    [
        ("/lib/python3.11" * 100 + "/site-packages/press/it.py", True),
        ("/my-packages" + "/lib" * 400 + "/python3.11/json/decoder.py", False),
        ("C:\\Python311\\Lib\\contextlib.py", False),
    ],
    ids=["package", "posix", "windows"],
)
def test_the_standard_library_is_not_the_users_code(path, is_the_users):
    assert (users_frame(Failure("KeyError", "", (Frame(path, 1),))) is not None) == is_the_users


def test_a_form_has_no_class_and_no_scopes():
    scopes = f"{'x' * 900}.<locals>.inner.<locals>."
    assert form_of(f"{'x' * 900}TypeError: {scopes}forward() takes 2") == "forward() takes N"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (MESSAGE.partition(": ")[2], ["works on: 4.37 to 4.55", "kvcompat.view(cache)", "Legacy mode covers it"]),
        ("ModuleNotFoundError: No module named 'transformers.models.glm'", ["works on: 4.46 and later"]),
        (
            "ImportError: cannot import name 'LlamaFlashAttention2' from 'transformers.models.llama.modeling_llama'",
            ["works on: 4.37 to 4.47", "Legacy mode covers it"],
        ),
        ("AttributeError: 'LlamaModel' object has no attribute '_update_causal_mask'", ["Legacy mode cannot"]),
        ("TypeError: MixtralRotaryEmbedding.forward() got an unexpected keyword argument 'seq_len'", ["4.37 to 4.47"]),
        (
            "ImportError: cannot import name 'StaticCache' from 'transformers.models.llama.modeling_llama'",
            ["Import it from `transformers.cache_utils`"],
        ),
    ],
)
def test_a_message_alone(explain, message, expected):
    output = explain(message)
    assert (output.status, [text for text in expected if text not in output.out]) == (0, [])


@pytest.mark.parametrize(
    "text",
    [
        "ZeroDivisionError: division by zero",
        "AttributeError: 'NoneType' object has no attribute 'key_cache'",
        'File "it.py", line 1\n  a, b = text.split()\nValueError: too many values to unpack (expected 2)',
        "AttributeError: 'Image' object has no attribute 'crop'",
        "ImportError: cannot import name 'KVCacheConfig' from 'vllm.v1.kv_cache_interface'",
        "AttributeError: module 'vllm.config' has no attribute 'CacheConfig'",
        "AttributeError: 'PagedAttention' object has no attribute 'key_cache'",
        "NameError: name 'SinkCache' is not defined",
        "KeyError: 'x'\nThis started when I used SinkCache",
        "hello",
        "AttributeError: 'LlamaModel' object has no attribute 'model'",
        "TypeError: Logger.log() takes 2 positional arguments but 3 were given",
        "TypeError: SentenceTransformer.__init__() got an unexpected keyword argument 'load_in_8bit'",
        "AttributeError: 'SFTConfig' object has no attribute 'max_length'",
        'File "it.py", line 1\n  loss.item()\nRuntimeError: Tensor.item() cannot be called on meta tensors',
        "ModuleNotFoundError: No module named 'transformers.models.qwen3.modeling_qwen33'",
        "ValueError: 'my_model' is already used by a Transformers config, pick another name.",
        "TypeError: 'LRUCache' object is not subscriptable",
        "AttributeError: 'MultiheadAttention' object has no attribute 'hidden_size'",
        "File \"it.py\", line 1\n  image.crop(box)\nValueError: Coordinate 'right' is less than 'left'",
        'File "it.py", line 1\n  StaticCache(config, 1, 8)\nRuntimeError: CUDA out of memory',
        'File "it.py", line 1\n  for k, v in cache_files:\nValueError: too many values to unpack (expected 2)',
        "File \"it.py\", line 1\n  x.unsqueeze(y)\nTypeError: unsqueeze(): argument 'dim' must be int, not Tensor",
    ],
)
def test_what_it_does_not_know(explain, text):
    output = explain(text)
    assert (output.status, output.out[:22]) == (1, "kvcompat does not know")


@pytest.mark.parametrize(
    ("text", "message"), [(" \n", "no text"), ("x" * 5_000_001, "limit of")], ids=["empty", "huge"]
)
def test_bad_input(explain, text, message):
    output = explain(text)
    assert (output.status, message in output.err) == (2, True)


@pytest.mark.parametrize(
    ("code", "message", "title", "works_on"),
    [
        (
            "k, at, ends, most = unpad_input(k, mask)",
            "ValueError: too many values to unpack (expected 4)",
            "five",
            ">=4.49.0",
        ),
        (
            "out, lse = flash_attn_gpu.varlen_fwd(",
            "RuntimeError: CUDA error: an illegal memory access was encountered",
            "lengths that do not fit",
            "!=4.54.*,!=4.55.0,!=4.55.2",
        ),
        ("s_aux=s_aux.to(query.dtype),", "AttributeError: 'NoneType' object has no attribute 'to'", "sinks", "!=5.6.0"),
        ("generate()", "NameError: name 'prepare_fa_kwargs_from_position_ids' is not defined", "import", "!=4.55.1"),
        ("n += past_key_value[0].shape[-2]", "KeyError: 'Cache only has 0 layers, attempted'", "whole cache", "<0"),
        (
            "past_key, past_value = layer_past",
            "ValueError: too many values to unpack (expected 2)",
            "only tuples",
            "<5.1",
        ),
        ("import it", "ImportError: cannot import name 'BeamSearchScorer' from 'transformers'", "its beams", "<4.57"),
    ],
)
def test_an_error_is_known_by_its_line(code, message, title, works_on):
    text = f'Traceback (most recent call last):\n  File "/transformers/it.py", line 5, in f\n    {code}\n{message}\n'
    (found,) = map(as_record, explain_text(text)[0])
    assert title in found["title"]
    assert works_on in found["works_on"]


@pytest.mark.parametrize(
    "message",
    ["ValueError: too many values to unpack (expected 4)", "RuntimeError: CUDA error: an illegal memory access"],
)
def test_a_common_error_elsewhere_is_not_blamed_on_flash_attention(message):
    assert explain_text(f'  File "it.py", line 5, in forward\n    a, b, c, d = kernel(x)\n{message}\n')[0] == []


def test_a_flash_error_outside_transformers_is_not_blamed_on_a_release():
    def explained(code, message):
        return [found.works for found in explain_text(f'  File "it.py", line 5, in f\n    {code}\n{message}\n')[0]]

    assert explained("a, b, c, d = unpad_input(k, mask)", "ValueError: too many values to unpack (expected 4)") == [0]
    assert explained("flash_attn_varlen_func(q)", "RuntimeError: CUDA error: an illegal memory access") == []
