"""Turns the trial of a project's own tests into a result, so that `run`, `report` and `pin` serve it too."""

from collections.abc import Callable, Sequence

from ..errors import SetupError
from ..record.config import PROJECT_FEATURE, Matrix, Project
from ..record.results import Result, Verdict
from ..record.support import Base
from ..states import State
from .job import Job
from .project import find_root
from .trials import Trial


def project_job(matrix: Matrix, project: Project, arguments: Sequence[str] = ()) -> Job:
    folder = matrix.path.absolute().parent
    return Job([*project.command, *arguments], find_root(folder), [(text, folder) for text in project.install], folder)


def as_result(trial: Trial, base: Callable[[], Base], code: str, *, filtered: bool) -> Result:
    if trial.state is State.ENVIRONMENT_ERROR:
        raise SetupError(trial.reason)
    states = {"passed": State.PASS, "failed": State.FAIL}
    verdicts = [
        Verdict(test, PROJECT_FEATURE, states.get(outcome, State.NOT_RUN), message, excused=outcome not in states)
        for test, outcome, message in trial.tests
    ]
    if not any(verdict.state is trial.state and not verdict.excused for verdict in verdicts):
        detail = ": ".join(filter(None, [trial.reason, *trial.output.strip().splitlines()[-1:]]))
        verdicts.append(Verdict("the command", PROJECT_FEATURE, trial.state, detail))
    return Result(
        trial.release,
        {PROJECT_FEATURE: State.NOT_RUN if trial.state is State.TIMEOUT else trial.state},  # It must not move a pin.
        tuple(verdicts),
        base=base(),
        code=code,
        commit=trial.commit,
        filtered=filtered,
        reused=trial.reused,
        log=trial.log,
    )
