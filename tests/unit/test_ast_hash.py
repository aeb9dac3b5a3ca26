"""What counts as a change of code. Python's own compiler is the oracle."""

import io
import re
import tokenize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvcompat.matrix.record.code_hashes import code_hash
from kvcompat.matrix.record.source_bundle import SourceBundle, hashed_files
from kvcompat.matrix.system.ast_hash import ast_hash

SOURCES = {name: text for name, text in SourceBundle.take().files.items() if name.startswith("shims/_")}

PROGRAM = '''\
"""A module."""
class Cache[[BASES]]:
    """A class."""
    async def crop(self, n: int = 0, *, keep=None) -> None:
        """A method."""
        match n:
            case [1, *_] | {"a": 2}: return f"{n!r:>{keep}} " "left" f"{n=}" f"" f"{n:}"
        return lambda: (yield), b"#", "\\N{SNOWMAN}\\U0001fae8", 1e3, ..., n[::2], {**keep}
'''.replace("[[BASES]]", "(dict, flag=True)")


def test_it_is_the_same_on_every_python():
    # Python 3.10, 3.11, 3.12 and 3.13 each gave this.
    assert ast_hash("a.py", PROGRAM) == "1cb4a2878ea467ff"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"""A module."""', "# A comment."),
        ("A class.", "Other words,\n\n    on two lines."),
        ('        """A method."""\n', ""),
        ("n: int = 0, ", "\n  n: int = 0,  # Why.\n  "),
        ('"left"', "'left'"),
        ("\n", "\r\n"),
    ],
)
def test_prose_and_layout_do_not_count(old, new):
    assert old in PROGRAM
    assert ast_hash("a.py", PROGRAM.replace(old, new)) == ast_hash("a.py", PROGRAM)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *((f"x = {a}", f"x = {b}") for a, b in [(0, False), (1, 1.0), (None, "'None'"), ("''", "b''"), ("()", "[]")]),
        ('x = """a\n# b\n"""', 'x = """a\n# c\n"""'),
        ('x = """a\n\nb"""', 'x = """a\nb"""'),
        ('f"{run()}"', 'f"{stop()}"'),
        ('x = f"{a} "', 'x = f"{a}"'),
        ("x[1:]", "x[:1]"),
        ("if a:\n b\nc", "if a:\n b\n c"),
        ("def f(*, a=1, b): ...", "def f(*, a, b=1): ..."),
        ("x = 'é'", "# coding: latin-1\nx = 'é'"),
        ("def broken(", "def broken(("),
    ],
)
def test_any_change_of_code_counts(one, other):
    assert ast_hash("a.py", one) != ast_hash("a.py", other)


def compiled(text):
    """The bytecode without docstrings, or None if it is no program."""
    try:
        pending, found = [compile(text, "a.py", "exec", optimize=2)], []
    except SyntaxError:
        return None
    for code in pending:
        pending += [constant for constant in code.co_consts if hasattr(constant, "co_code")]
        found.append((code.co_code, code.co_names, [repr(c) for c in code.co_consts if not hasattr(c, "co_code")]))
    return found


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
@settings(max_examples=150)
@given(st.sampled_from(sorted(SOURCES)), st.data())
def test_an_edit_to_a_shim_counts_if_it_changes_the_bytecode(name, data):
    text = SOURCES[name]
    word = data.draw(st.sampled_from(list(re.finditer(r"\w+|[-+<>]", text))))
    edited = text[: word.start()] + data.draw(st.sampled_from(["", "x", "1", "-", "None"])) + text[word.end() :]
    assert ast_hash(name, edited) != ast_hash(name, text) or compiled(edited) == compiled(text)


@settings(max_examples=40)
@given(st.sampled_from(sorted(SOURCES)), st.data())
def test_a_comment_on_any_line_of_a_shim_does_not(name, data):
    text = SOURCES[name]
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    row = data.draw(st.sampled_from([t.start[0] for t in tokens if t.type in (tokenize.NEWLINE, tokenize.NL)]))
    lines = text.split("\n")
    lines[row - 1] += '  # It\'s """so""".'
    assert ast_hash(name, "\n".join(lines)) == ast_hash(name, text)


def test_comments_in_pytests_settings():
    assert ast_hash("a.ini", "[pytest]\n# Why.\n\nx = 1\n") == ast_hash("a.ini", "[pytest]\nx = 1")
    assert ast_hash("a.ini", "[pytest]\nx = 1") != ast_hash("a.ini", "[pytest]\nx = 2")


def test_a_stored_hash_is_the_one_that_would_be_computed():
    files = hashed_files()
    assert {name: code_hash(name, text) for name, text in files.items()} == {
        name: ast_hash(name, text) for name, text in files.items()
    }
    edited = files["fa2.py"] + "x = 1\n"
    assert code_hash("fa2.py", edited) == ast_hash("fa2.py", edited) != code_hash("fa2.py", files["fa2.py"])
