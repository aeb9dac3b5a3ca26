"""Recognises failures that come from the machine or the network, and so say nothing about a release."""

import re
import signal
from collections.abc import Sequence

from ..system.processes import describe_exit

_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT")
_OWN_DOING = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")
_OF_TIMEOUT_COMMAND = 124
_KILLED = "one of its processes was killed, or was still running at the end"
_CRASH = re.compile(r"Fatal Python error|Segmentation fault|core dumped")
_DEAD_WORKER = re.compile(r"worker '\w+' crashed while running")
_MAKE_SAW_A_KILL = re.compile(r"(?m)^g?make\S*: \*\*\* \[.*\] (Killed|Terminated|Error (124|137|143))$")
_EXCEPTION = re.compile(r"(?m)^(?:E {3,})?((?:\w+\.)*\w*(?:Error|Exception|Timeout|gaierror|Disconnected)\b(?::.*)?)$")
_CAUSES = {
    "a network error": re.compile(
        r"^[\w.]*(Connect\w*(Error|Timeout)|ReadTimeout\w*|ProxyError|SSLError|gaierror|RemoteDisconnected"
        r"|ChunkedEncodingError|(Remote)?ProtocolError|MaxRetryError|URLError|LocalEntryNotFoundError)\b"
        r"|couldn't connect to|Temporary failure in name resolution|Network is unreachable"
        r"|\b(429 Client|50[0234] Server) Error|HTTP Error (429|50[0234])|error '(429|50[0234]) "
    ),
    "a lack of memory or disk": re.compile(
        r"^[\w.]*MemoryError\b|CUDA (error: )?out of memory|can't allocate memory|Cannot allocate memory"
        r"|No space left on device"
    ),
    "a timeout": re.compile(r"^[\w.]*(TimeoutError|TimeoutExpired)\b"),
}
_PYTEST_TIMEOUT = re.compile(r"(?m)^E +Failed: Timeout\b")


def find_infrastructure_error(
    status: int, failures: Sequence[str], output: str = "", *, has_vanished: bool = False
) -> str:
    """`failures` has the text of each, or else the `output`. One real failure among them still counts."""
    crashes = [getattr(signal, name) for name in _OWN_DOING]
    has_crashed = -status in crashes or status - 128 in crashes or _CRASH.search(output)
    causes = [_KILLED if _DEAD_WORKER.search(text) and not has_crashed else _cause(text) for text in failures]
    if causes and all(causes):
        return causes[0]
    signals = [getattr(signal, name) for name in _SENT_FROM_OUTSIDE]
    if -status in signals or status - 128 in signals:  # A shell adds 128.
        return f"it {describe_exit(status if status < 0 else 128 - status)}"
    if list(failures) != [output]:
        return ""
    if status == _OF_TIMEOUT_COMMAND:
        return "a timeout"
    return _KILLED if (has_vanished or _MAKE_SAW_A_KILL.search(output)) and not has_crashed else ""


def _cause(text: str) -> str:
    if _PYTEST_TIMEOUT.search(text):
        return "a timeout of pytest's"
    last = [*_EXCEPTION.findall(text)][-1:]
    return next((f"{name}: {line[:300]}" for line in last for name, sign in _CAUSES.items() if sign.search(line)), "")
