"""Gets what a model needs from the Hub, with the client in a release's environment."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from ..environments.context import RunContext, run_context
from ..errors import InputError
from ..record.config import Matrix
from ..record.models import ModelTable
from ..releases import Release
from ..system.settings import Settings
from .model_sources import ModelSource, find_source

_FETCH_SECONDS = 300


@dataclass(frozen=True)
class Fetcher:
    context: RunContext
    release: Release

    def source(self, name: str, *, with_code: bool) -> ModelSource:
        def fetch(name: str) -> Path:
            folder = self.context.store.new_folder("runs", prefix="config-")
            problem = f"{name} is no folder, and the Hub does not give its config.json"
            self._run(problem, name, str(folder), *(["--code"] if with_code else []))
            return folder

        source = find_source(name, fetch)
        if with_code and source.code_from:
            problem = f"the Hub does not give the code of {name}, which is in {', '.join(source.code_from)}"
            return replace(source, commits=self._run(problem, "--code-of", *source.code_from))
        return source

    def _run(self, problem: str, *arguments: str) -> str:
        environment = self.context.environments.prepare(
            self.release, lambda: self.context.notify(f"{self.release}: installing")
        )
        command = [str(environment.folder / "bin" / "python"), "-m", "kvcompat.architectures.custom.fetching"]
        done = self.context.children.run(
            [*command, *arguments],
            cwd=self.context.store.folder("empty"),
            env=environment.variables(),
            timeout=_FETCH_SECONDS,
        )
        if done.returncode:
            raise InputError(f"{problem}: {done.stderr.strip().rpartition(chr(10))[2]}")
        return done.stdout.strip()


def why_outdated(
    name: str, table: ModelTable, matrix: Matrix, settings: Settings, notify: Callable[[str], None]
) -> str:
    """Say why the recorded results of a folder or a Hub name may be those of another configuration."""
    try:
        source = find_source(name)
        if source.is_a_type:
            return ""
        with_code = table.configs.get(name, "").startswith(ModelSource.WITH_CODE)
        if source.folder is None or (with_code and source.code_from):
            with run_context(matrix, settings, notify) as context:
                source = Fetcher(context, next(reversed(table.by_release(name)))).source(name, with_code=with_code)
            if context.signal:
                raise SystemExit(128 + context.signal)
    except InputError as error:
        return str(error)
    if name not in table.configs:
        return "they do not say which configuration they were measured with"
    is_same = table.configs[name] in (source.content(trust=False), source.content(trust=True))
    return "" if is_same else "its configuration or its code has changed since"
