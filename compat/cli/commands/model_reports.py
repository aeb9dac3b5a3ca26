"""`report --model`: the recorded results of one model."""

from ...matrix.errors import InputError
from ...matrix.record.config import Matrix
from ...matrix.record.model_history import changes_of
from ...matrix.record.models import ModelTable
from ...matrix.record.models_file import known_table
from ...matrix.record.source_bundle import models_code
from ...matrix.releases import compact, in_order
from ...matrix.reports.model_names import did_you_mean, guessed_type, named_type
from ...matrix.runs.model_fetching import why_outdated
from ...matrix.runs.model_sources import CONFIG, ModelSource, find_source
from ...matrix.system.files import user_path
from ...matrix.system.settings import read_settings
from ..render import models as shown
from ..render.terminal import notice, print_json, say


def current_models(matrix: Matrix) -> ModelTable:
    """Give the recorded results, without those of a configuration that has changed."""
    table = known_table(matrix)
    for name in sorted(table.named):
        if reason := why_outdated(name, table, matrix, read_settings(), notice):
            notice(f"The results for {name} are left out: {reason}")
            table.forget(name)
    return table


def _recorded_name(text: str, table: ModelTable) -> tuple[str, bool, list[str]]:
    """Give the name under which results are recorded, whether a pin follows from them, and what qualifies it."""
    models = table.models
    if "/" not in text and not (user_path(text) / CONFIG).exists() and (found := named_type(text, models)):
        found = text if text in models else found
        has_twin = f"{found}_text" in models
        return found, True, [f"Text-only checkpoints have the type {found}_text, with a pin of its own."] * has_twin
    is_words = " " in text.strip() and not user_path(text).exists()
    source = ModelSource(text.strip()) if is_words else find_source(text)
    if source.name in models:
        return source.name, True, []
    measure = f"kvcompat models --model {'NAME' if is_words else source.name}"
    if source.folder and not source.has_own_code and source.model_type in models:
        notice(f"These results are for the defaults of {source.model_type}. For this config: {measure}")
        return source.model_type, False, []
    if not source.folder and (guess := guessed_type(source.name, models)):
        kin = ", ".join(name for name in models if name.startswith(guess) and name != guess)
        caveats = [
            f"This is a guess: judging by its name, {source.name} has the type {guess}{kin and f' (similar: {kin})'}.",
            "The results are for that type's default settings. Your checkpoint may need a newer release.",
            f"To read its config.json and measure it: {measure}",
        ]
        return guess, True, caveats
    hint = "" if source.folder else f" ({did_you_mean(source.name, models)})"
    raise InputError(f"no results are recorded for {source.name}{hint}. To measure it: {measure}")


def report_model(text: str, matrix: Matrix, *, as_json: bool, as_markdown: bool, in_full: bool) -> None:
    table = known_table(matrix)
    name, is_own, caveats = _recorded_name(text, table)
    if reason := why_outdated(name, table, matrix, read_settings(), notice):
        raise InputError(f"the results for {name} are stale: {reason}. To measure it: kvcompat models --model {name}")
    stale = in_order(origin.release for origin in table.of_model(name) if origin.code != models_code())
    changes = changes_of(table, name)
    if as_json:
        print_json(
            {
                **shown.as_json(table, [name], changes, matrix),
                **({} if is_own else {"pins": {name: None}}),
                "stale": stale,
                "caveats": caveats,
            }
        )
        return
    say(
        shown.one_model(
            name, table, changes, matrix, as_markdown=as_markdown, has_pin=is_own, in_full=in_full, caveats=caveats
        )
    )
    if stale:
        releases = ", ".join(compact(stale, table.releases))
        say(f"\nSTALE on {releases}: kvcompat has changed since. To measure again: kvcompat models --model {name}")
