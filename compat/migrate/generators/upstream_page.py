"""Writes docs/upstream.md from changes.toml."""

from ..changes.entries import load_changes, load_differences
from ..history.api import load_history

_INTRODUCTION = """\
# Upstream changes and bugs

<!-- `nox -s history -- guide` makes this page from compat/migrate/changes/changes.toml. -->

## Bugs

[upstream_bugs.toml](../compat/suite/upstream_bugs.toml) and [flash_bugs.toml](../compat/suite/flash_bugs.toml) record
each bug of stock transformers that the suite reproduces, with its releases and symptom.
`kvcompat report --format table` lists them beside the result of the same steps through the shims:

| Shimmed | Meaning |
| --- | --- |
| fixed | Both were run on that release. Stock is wrong, and the shims pass. |
| upstream bug | The shims do not help, or have no part in it. |
| absent | The shims refuse that release. |

Some bugs exist only in an earlier patch of a minor, such as 4.42.0, 4.54.0 and 5.6.0.

## Silent changes

These change meaning between releases with no exception. Each named test runs on every release that has the feature.
The [list of changes](migration.md) has the changes that raise an exception too, with code before and after.

| What changes upstream | What to use | Test |
| --- | --- | --- |\
"""


def upstream_text() -> str:
    timeline = load_history().timeline
    rows: list[tuple[str, str, tuple[str, ...]]] = [
        (f"{change.title}. Old code is wrong on {timeline.describe(change.silent)}.", change.fix, (change.proof,))
        for change in load_changes().values()
        if change.silent
    ]
    rows += [(found.title + ".", found.fix, found.proofs) for found in load_differences()]
    lines = [f"| {title} | {fix} | {', '.join(f'`{test}`' for test in tests)} |" for title, fix, tests in rows]
    return "\n".join([_INTRODUCTION, *lines, ""])
