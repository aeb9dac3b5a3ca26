"""Turns the run of a project's own tests into a result, so that `run`, `report` and `pin` serve it too."""

from collections.abc import Callable, Sequence

from ..errors import SetupError
from ..record.config import PROJECT_FEATURE, Matrix, Project
from ..record.results import Result, Verdict
from ..record.support import Platform
from ..states import State
from .command_runner import RunResult
from .job import Job
from .project import find_root

WHOLE_COMMAND = "the command"  # In place of a test's name.


def project_job(matrix: Matrix, project: Project, arguments: Sequence[str] = ()) -> Job:
    folder = matrix.path.absolute().parent
    return Job([*project.command, *arguments], find_root(folder), [(text, folder) for text in project.install], folder)


def as_result(result: RunResult, platform: Callable[[], Platform], code: str, *, filtered: bool) -> Result:
    if result.state is State.ENVIRONMENT_ERROR:
        raise SetupError(result.reason)
    states = {"passed": State.PASS, "failed": State.FAIL}
    verdicts = [
        Verdict(test, PROJECT_FEATURE, states.get(outcome, State.NOT_RUN), message, excused=outcome not in states)
        for test, outcome, message in result.tests
    ]
    if not any(verdict.state is result.state and not verdict.excused for verdict in verdicts):
        detail = ": ".join(filter(None, [result.reason, *result.output.strip().splitlines()[-1:]]))
        verdicts.append(Verdict(WHOLE_COMMAND, PROJECT_FEATURE, result.state, detail))
    return Result(
        result.release,
        {PROJECT_FEATURE: State.NOT_RUN if result.state is State.TIMEOUT else result.state},  # It must not move a pin.
        tuple(verdicts),
        platform=platform(),
        code=code,
        commit=result.commit,
        filtered=filtered,
        reused=result.reused,
        log=result.log,
    )
