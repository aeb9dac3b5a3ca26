"""Writes shims/legacy/_imports/lost_members.py from the history, since the shims cannot read that."""

import re
import textwrap
from collections import defaultdict

from ...matrix.releases import Minor, minor_of
from ..history.api import History, load_history, union

_HEAD = '''"""For each class, the minor in which it lost each member. `nox -s history -- guide` makes this file."""

# fmt: off
LOST: dict[str, dict[tuple[int, int], str]] = {
'''
_BACKENDS_HEAD = """\
# The attention classes for one backend, by their first minor and the first without them.
BACKEND_CLASSES: dict[tuple[tuple[int, int], tuple[int, int]], str] = {"""
_OF_A_BACKEND = re.compile(r"\w+(FlashAttention2|SdpaAttention)")


def lost_members(history: History) -> dict[str, dict[tuple[int, int], list[str]]]:
    releases = history.timeline.releases
    lost: dict[str, dict[tuple[int, int], list[str]]] = defaultdict(lambda: defaultdict(list))
    for module, names in history.modules.items():
        for name in names:
            owner, _, member = name.partition(".")
            if not member.isidentifier() or member.startswith("__"):
                continue
            after_last = union(history.member(module, owner, member)).bit_length()
            if after_last and history.exists(module, owner) >> after_last:
                gone_in = releases[after_last]
                lost[f"{module}.{owner}"][gone_in.major, gone_in.minor].append(member)
    return lost


def backend_classes(history: History) -> dict[tuple[Minor, Minor], list[str]]:
    """Group the attention classes for one backend by the minors in which they came and went."""
    releases, found = history.timeline.releases, defaultdict(list)
    for module in history.model_files():
        for name in filter(_OF_A_BACKEND.fullmatch, history.names(module)):
            mask = union(form for form in history.forms(module, name) if form.kind in ("class", "opaque"))
            if 0 < mask.bit_length() < len(releases):
                first, gone = releases[(mask & -mask).bit_length() - 1], releases[mask.bit_length()]
                found[minor_of(first), minor_of(gone)].append(name)
    return found


def _entry(key: object, names: list[str], indent: str) -> str:
    pieces = textwrap.wrap(" ".join(names), 96 if len(indent) > 4 else 88)
    return f'{indent}{key}: "' + f' "\n{indent}    "'.join(pieces) + '",'


def lost_members_text() -> str:
    lines = []
    for owner, by_minor in sorted(lost_members(load_history()).items()):
        lines += [f'    "{owner}": {{', *(_entry(*item, " " * 8) for item in sorted(by_minor.items())), "    },"]
    backends = [_entry(span, sorted(names), " " * 4) for span, names in sorted(backend_classes(load_history()).items())]
    return _HEAD + "\n".join([*lines, "}", "", _BACKENDS_HEAD, *backends, "}", ""])
