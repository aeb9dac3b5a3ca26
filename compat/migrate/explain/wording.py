"""Puts a message back into Python's own words, after a person or a page has changed its quotes or cut it short."""

import re
from collections.abc import Iterator

from ..history.api import ROOT, History
from ..history.locate import definition_of

_OTHER_QUOTES = re.compile(r"""(?:``|''|["`´«„‚])([\w.]+)(?:``|''|["`´»'])""")  # noqa: RUF001
_NO_QUOTES = re.compile(
    r"(?:(?<=no attribute )|(?<=keyword argument )|(?<=import name )|(?<=module named )|(?<=al argument: ))"
    r"([\w.]*\w)|(?<![\w'])(\w+)(?= object (?:has no|is not))|(?<= from )(transformers[\w.]*)"
)
_CUT = re.compile(r"(?<= ')(?P<start>[\w.]*?)(?:\.\.\.|…)?$")
_SHORTEST_START = 4


def requoted(message: str) -> str:
    return _NO_QUOTES.sub(r"'\g<0>'", _OTHER_QUOTES.sub(r"'\1'", message))


def completed(message: str, history: History) -> str:
    """Finish a name at the end, if just one that some release lacks begins like it. Otherwise return nothing."""
    cut = _CUT.search(message)
    if not cut or len(cut["start"]) < _SHORTEST_START:
        return ""
    before, start = message[: cut.start()], cut["start"]
    names = {name for name in _candidates(before, history) if name.startswith(start)}
    if start in names or before.endswith(" from '"):  # A name that several modules lost has one cause.
        names = set(sorted(names, key=len)[:1])
    return f"{before}{names.pop()}'" if len(names) == 1 else ""


def _candidates(before: str, history: History) -> Iterator[str]:
    if imported := re.search(r"import name '(\w+)' from '$", before):
        yield from (f"{ROOT}.{module}".rstrip(".") for module in history.modules if history.exists(module, imported[1]))
    elif before.endswith("import name '"):
        names = (
            (module, name) for module in history.modules for name in history.modules[module] if name.isidentifier()
        )
        yield from (name for module, name in names if history.exists(module, name) != history.timeline.all)
    elif (owner := re.search(r"'(\w+)'(?: object)? has no attribute '$", before)) and (
        found := definition_of(owner[1], history)
    ):
        for base in history.lineage(found.module, found.name):
            members = (key.partition(".") for key in history.names(base.module))
            yield from (member for name, _, member in members if name == base.name and member.isidentifier())
