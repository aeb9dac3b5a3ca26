"""The `report` command."""

from dataclasses import asdict
from enum import Enum
from typing import Annotated

import typer

from ...matrix.errors import InputError
from ...matrix.record.config import Matrix, load_matrix
from ...matrix.record.models import ModelTable
from ...matrix.reports.comparing import compare_releases
from ...matrix.reports.report import build_report
from ..render import grids
from ..render.overview import overview
from ..render.summaries import comparison_lines, support_summary, titled_lists
from ..render.terminal import print_json, say
from .options import Json, MatrixPath

_JSON_KEYS = {"platform": "base", "new_bugs": "new_faults", "gone_bugs": "gone_faults"}


class Format(str, Enum):
    overview = "overview"
    table = "table"
    markdown = "markdown"
    summary = "summary"
    html = "html"


_AS_MARKDOWN = Format.markdown, Format.summary


def report(
    form: Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to show it.")] = Format.overview,
    diff: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Show what changed between two releases.")
    ] = None,
    matrix_path: MatrixPath = None,
    as_json: Json = False,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show one model: a type, a class, a folder or a Hub name.")
    ] = None,
) -> None:
    matrix = load_matrix(matrix_path)
    if model is not None:
        if diff or form is Format.html:
            raise InputError("--model prints a table, Markdown or JSON, and takes no --diff")
        from .model_reports import report_model

        report_model(
            model, matrix, as_json=as_json, as_markdown=form in _AS_MARKDOWN, in_full=form is not Format.overview
        )
    elif diff:
        _print_comparison(matrix, diff, form, as_json=as_json)
    elif as_json:
        print_json(grids.as_json(build_report(matrix)))
    elif form is Format.html:
        from ..render.page import html_page
        from .model_reports import current_models

        print(html_page(build_report(matrix), matrix, ModelTable() if matrix.project else current_models(matrix)))
    elif form is Format.overview:
        say(overview(build_report(matrix)))
    elif form is Format.table:
        grids.print_table(build_report(matrix))
    else:
        say((grids.markdown if form is Format.markdown else support_summary)(build_report(matrix)))


def _print_comparison(matrix: Matrix, versions: tuple[str, str], form: Format, *, as_json: bool) -> None:
    releases = [release for version in versions for release in matrix.catalog.select([version])]
    if len(releases) != 2 or form is Format.html:
        raise InputError("--diff takes two releases, as in --diff 4.53 4.54, and prints a table, Markdown or JSON")
    comparisons = compare_releases(matrix, *releases)
    if as_json:
        stored = [{_JSON_KEYS.get(name, name): value for name, value in asdict(found).items()} for found in comparisons]
        print_json({"old": releases[0], "new": releases[1], "bases": stored})
        return
    lists = {
        f"{releases[0]} -> {releases[1]} on {found.platform}{' (STALE)' if found.is_stale else ''}": comparison_lines(
            found
        )
        for found in comparisons
    }
    say(titled_lists(lists, as_markdown=form in _AS_MARKDOWN))
