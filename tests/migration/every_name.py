"""Each name that history.zip calls gone is gone, or `scan` would report an import that works. See `nox -s history`."""

import json
import zipfile

from kvcompat.migrate.history.api import ARCHIVE, DEPRECATED, load_history

HISTORY = load_history()


def gone_names(release):
    here = HISTORY.timeline.only(release)
    with zipfile.ZipFile(ARCHIVE) as archive:
        entries = [json.loads(archive.read(name)) for name in archive.namelist() if name != DEPRECATED]
    for module, names in (item for entry in entries for item in entry.items()):
        for name in (name for name in names if not name.endswith("TokenizerFast")):  # Any lazy package makes these.
            mask = HISTORY.exists(module, name) | HISTORY.exists(f"{module}.{name}".lstrip("."))
            if (
                "." not in name
                and mask & (here - 1)
                and not mask & here
                and (not name or HISTORY.exists(module) & here)
            ):
                yield module, name


def test_a_name_that_is_gone_cannot_be_imported(inside_each_release):
    found = inside_each_release("gone_names.py", lambda releases: {str(r): list(gone_names(r)) for r in releases})
    assert {release: result["there"] for release, result in found.items() if result["there"]} == {}
    assert max(result["tried"] for result in found.values()) > 1000
