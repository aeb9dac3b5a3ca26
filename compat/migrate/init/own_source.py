"""Finds out where another machine can get this kvcompat. Its name on a package index may be a stranger's."""

import json
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from ...matrix.downstream.requirement_files import git_url
from ...matrix.system.processes import environment_without

ASK_FOR_SOURCE = (
    "Where can it install kvcompat from? Set the repository variable KVCOMPAT_SOURCE to a git URL or a wheel, "
    "or delete the workflow and run: kvcompat init --source URL"
)


def own_source() -> str | None:
    origin = json.loads(metadata.distribution("kvcompat").read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:") and "archive_info" not in origin:
        url, commit = _origin_of(Path(url2pathname(urlparse(url).path)), commit)
    # A runner has no SSH key, and a login must not end up in a workflow.
    found = re.fullmatch(
        r"git\+(?:https://(?:[^/]+@)?([^/@]+)|ssh://(?:[^/]+@)?([^/@:]+)(?::\d+)?)(/[^?]+)", git_url(url, None)
    )
    if not (found and commit):
        return None
    return git_url(f"https://{found[1] or found[2]}{found[3]}", commit, origin.get("subdirectory"))


def _origin_of(checkout: Path, commit: str | None) -> tuple[str, str]:
    """A commit that was never pushed is of no use."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(checkout), *arguments]
        return subprocess.run(command, env=environment_without("GIT_"), capture_output=True, text=True).stdout.strip()

    if not (shutil.which("git") and (checkout / ".git").exists()):
        return "", ""
    commit = commit or git("rev-parse", "HEAD")
    is_pushed = git("for-each-ref", "--contains", commit, "refs/remotes/origin")
    return (git("remote", "get-url", "origin"), commit) if is_pushed else ("", "")
