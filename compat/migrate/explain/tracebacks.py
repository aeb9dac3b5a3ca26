"""Finds the exceptions in text as people paste it: from Python, IPython, pytest or Rich, coloured or logged."""

import html
import re
from dataclasses import dataclass, replace

MAX_LINE = 2000

_RECORDER = re.compile(r"/kvcompat/differential/")  # `diff` puts its frames between those that matter.
_COLOUR = re.compile(
    r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|\u241b|\ufffd)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"
)
_PLAIN = str.maketrans({"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\xa0": " ", "\u2502": " "})
# A search tries every start. Each pattern here allows one start in a stretch of text, or a long line would take
# quadratic time.
_SPACED_PATH = r"(?<![^\s:])(?<![^\s:] )(?P<path>[^\s:]+(?: [^\s:]+)*\.py)"
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        r'File "\[?(?P<path>[^"\]]+)(?:\][^"]*)?", line (?P<line>\d+)',
        r'(?:^|")(?:(?!File \S)[^"])*File \[?(?P<path>[^"\s][^"]*?\.py):(?P<line>\d+)',
        r"(?P<path>Cell In ?\[\d+\]),? line (?P<line>\d+)",
        rf"{_SPACED_PATH}:(?P<line>\d+):? in ",
        r"(?P<path>(?<![^\s\[])[^\s\[]+\.py|<ipython-input-[\w-]+>)(?:\]\([^\s(]*\))? in (?P<line>)[\w<]",
    )
]
_PYTEST_PLACE = re.compile(rf"{_SPACED_PATH}:(?P<line>\d+):(?: \w+)? *$")
_ARROW = re.compile(r"(?:->|\u2771) *(?P<line>\d+) (?P<code>.*)")
_PYTEST_CODE = re.compile(r"(?:^| )> {3,}(?P<code>\S.*)")
_PYTEST_ASSERT = re.compile(r"(?:^| )E {3,}(?P<message>assert .*)")
_EXCEPTION = re.compile(
    r"(?<![\w'\".])(?:\w+\.)*(?P<kind>(?:[A-Z]\w*)?(?:Error|Exception|Failed))(?:: *(?P<message>.*))?$"
)
_CODE = re.compile(r"(?<![\w ,.(])(?=[\w ,.(]*$).*\b(raise|except|class|import)\b")


@dataclass(frozen=True)
class Frame:
    path: str
    line: int
    code: str = ""


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    frames: tuple[Frame, ...] = ()
    continued: str = ""  # The next line, since long messages get wrapped.

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.kind, self.message)))


def clean_lines(text: str) -> list[str]:
    if re.search(r'\\n +File \\?"|\\n\w*Error', text):  # A traceback inside a JSON log or a notebook.
        text = text.replace("\\n", "\n").replace('\\"', '"')
    if re.search(r"&(#39|#x27|quot|apos);", text):  # Copied from a page's source.
        text = html.unescape(text)
    text = text.replace("\\'", "'")
    return [line[:MAX_LINE].rstrip() for line in _COLOUR.sub("", text).translate(_PLAIN).splitlines()]


def parse_failures(text: str) -> list[Failure]:
    lines = [line for line in clean_lines(text) if line]
    failures: list[Failure] = []
    frames: list[Frame] = []
    pending_code, awaits_code, is_ended = "", False, False
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        could_be_frame = ".py" in line or "line " in line or "<ipython" in line
        frame = next(filter(None, (pattern.search(line) for pattern in _FRAMES)), None) if could_be_frame else None
        error = _error(line)
        if pending_code and (place := _PYTEST_PLACE.search(line) if ".py:" in line else None):
            # pytest's long form gives the place after the code, and the last place after the message.
            frames.append(Frame(place["path"].strip(), int(place["line"]), pending_code))
            if is_ended:
                failures[-1], frames = replace(failures[-1], frames=(*failures[-1].frames, *frames)), []
            pending_code, is_ended = "", False
        elif frame and not (error and error[0] < frame.start("path")):
            frames.append(Frame(frame["path"].strip(), int(frame["line"] or 0)))
            awaits_code, is_ended = True, False
            continue
        elif frames and (arrow := _ARROW.search(line)):
            frames[-1] = Frame(frames[-1].path, int(arrow["line"]), arrow["code"].strip())
        elif error and not (is_ended and pending_code):
            shown = tuple(frame for frame in frames if not _RECORDER.search(frame.path))
            failures.append(Failure(error[1], error[2], shown, following))
            frames, is_ended = [], True
        elif marked := _PYTEST_CODE.search(line):
            pending_code, is_ended = marked["code"], False
        elif awaits_code:
            frames[-1] = replace(frames[-1], code=line.strip())
        awaits_code = False
    return failures


def _error(line: str) -> tuple[int, str, str] | None:
    """Return where an exception starts in the line, its class and its message."""
    if asserted := _PYTEST_ASSERT.search(line):
        return asserted.start(), "AssertionError", asserted["message"]
    if "Error" in line or "Exception" in line or "Failed" in line:
        found = _EXCEPTION.search(line)
        if found and not _CODE.search(line[: found.start()]):
            return found.start(), found["kind"], found["message"] or ""
    return None
