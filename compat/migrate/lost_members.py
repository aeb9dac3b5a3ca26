"""Writes shims/legacy/_imports/lost_members.py from the history, since the shims cannot read that."""

import textwrap
from collections import defaultdict

from .history import History, load_history, union

_HEAD = '''"""For each class, the minor in which it lost each member. `nox -s history -- guide` makes this file."""

# fmt: off
LOST: dict[str, dict[tuple[int, int], str]] = {
'''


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


def lost_members_text() -> str:
    lines = []
    for owner, by_minor in sorted(lost_members(load_history()).items()):
        lines.append(f'    "{owner}": {{')
        for minor, members in sorted(by_minor.items()):
            pieces = textwrap.wrap(" ".join(members), 96)
            lines.append(f'        {minor}: "' + ' "\n            "'.join(pieces) + '",')
        lines.append("    },")
    return _HEAD + "\n".join(lines) + "\n}\n"
