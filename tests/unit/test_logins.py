import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvcompat.matrix.logins import redact
from kvcompat.matrix.system import logs


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://me:secret@host/a", "https://****@host/a"),
        (
            "x @ git+https://secret@host/a.git@main#subdirectory=b",
            "x @ git+https://****@host/a.git@main#subdirectory=b",
        ),
        ("`http://me:se/cr@t@host:80/a`", "`http://****@host:80/a`"),
        ("(http://host/a.whl?token=secret&b=c#sha256=0)", "(http://host/a.whl?****#sha256=0)"),
        ("http://host?secret", "http://host?****"),
        (
            "Max retries exceeded with url: /links?key=secret (Caused",
            "Max retries exceeded with url: /links?**** (Caused",
        ),
        ("['https://host/a?sig=a(b)secret&c=it's']", "['https://host/a?****']"),
        ("assert 'https://me:secr...host/simple' == 1", "assert 'https://****...host/simple' == 1"),
        ("pytest tests/test_?.py -k 'test_x[a/b?c]'", None),
        ("ssh://git:secret@host/a", "ssh://****@host/a"),
        ("git+ssh://git@host/a.git@main", None),
        ("http://127.0.0.1:8000/a.git@refs/pull/1/head", None),
        ("http://[::1]:8000/a.git@main", None),
        ("is it a/b? Ask me@host, x?y=1", None),
    ],
)
def test_only_the_login_goes(text, clean):
    assert redact(text) == (clean or text)


@given(st.lists(st.sampled_from(["http://", "a", ":", "@", "/", "?", '"', "\\", "\n", "é", " ", "="])).map("".join))
def test_json_stays_json(text):
    assert json.loads(redact(json.dumps([text, "end"])))[1] == "end"


def test_a_log_has_no_login_that_came_in_two_writes(tmp_path):
    with logs.writing_to(log := tmp_path / "log") as pipe:
        os.write(pipe.fileno(), b"first \xff\nhttp://me:sec")
        while not log.read_bytes():
            pass
        os.write(pipe.fileno(), b"ret@host/")
        still_open = os.dup(pipe.fileno())  # As a server that the command left running has it.
    os.close(still_open)
    assert log.read_bytes() == b"first \xff\nhttp://****@host/"


URL = "https://me:secret@example.invalid/a.whl"


@pytest.mark.parametrize(
    "arguments",
    [
        ["init", "--with", f"a @ {URL}"],
        ["init", "--source", "https://example.invalid/a.whl?token=secret"],
        ["init", "--", "pytest", f"--server={URL}"],
        ["pin", URL],
        ["range", URL, "--", "true"],
        ["models", "--model", URL],
        ["report", f"--format={URL}"],
    ],
)
def test_a_refusal_repeats_no_login(project, arguments):
    project.matrix.unlink()
    before, done = project.files(), project(*arguments)
    assert (done.status, "****" in done.err, "secret" in done.err, project.files()) == (2, True, False, before)


def test_init_names_a_group_that_has_a_login_and_does_not_copy_it(project):
    project.matrix.unlink()
    project.pyproject.write_text(f'[dependency-groups]\ntest = ["a @ {URL}"]')
    assert project("init").status == 0
    assert 'install = ["--group test"]' in project.matrix.read_text()
