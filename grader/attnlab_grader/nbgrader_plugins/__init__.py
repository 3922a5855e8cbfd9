"""Fits the course into nbgrader, at its own plug-in points."""

from nbgrader.converters import Autograde, GenerateAssignment, GenerateFeedback
from nbgrader.preprocessors import ClearSolutions, Execute
from nbgrader.validator import Validator
from traitlets.config import Config

from attnlab_grader.classroom.jobs.scores import CELL_SECONDS, RequireScores
from attnlab_grader.nbgrader_plugins import patches
from attnlab_grader.nbgrader_plugins.autograde import Marking
from attnlab_grader.nbgrader_plugins.exchange import (
    CollectWithoutLinks,
    ReleaseFeedbackToSubmitters,
)
from attnlab_grader.nbgrader_plugins.export import QuotedCsvExport
from attnlab_grader.nbgrader_plugins.release import (
    FinishRelease,
    RemoveRubrics,
)
from attnlab_grader.study.stubs import ClearKernelSolutions, PrepareRelease


def _swapped(owner: type, setting: str, old: type, new: list[type]) -> list[type]:
    stock = getattr(owner, setting).default()
    return [step for original in stock for step in (new if original is old else [original])]


def configure(config: Config, *, run_notebooks: bool = False) -> None:
    """Called from nbgrader_config.py.

    With `run_notebooks`, `nbgrader autograde` executes each student's whole notebook, unconfined.
    """
    patches.install()
    stubs: list[type] = [ClearKernelSolutions, PrepareRelease]
    releasing = _swapped(GenerateAssignment, "preprocessors", ClearSolutions, stubs)
    config.GenerateAssignment.preprocessors = [*releasing, FinishRelease]
    config.GenerateFeedback.preprocessors = [
        RemoveRubrics,
        *GenerateFeedback.preprocessors.default(),
    ]
    executed = [Execute, RequireScores]
    config.Validator.preprocessors = _swapped(Validator, "preprocessors", Execute, executed)
    config.Execute.timeout = CELL_SECONDS
    config.ExchangeFactory.setdefault("collect", CollectWithoutLinks)
    config.ExchangeFactory.setdefault("release_feedback", ReleaseFeedbackToSubmitters)
    config.ExportApp.setdefault("plugin_class", QuotedCsvExport)
    if run_notebooks:
        config.Autograde.autograde_preprocessors = _swapped(
            Autograde, "autograde_preprocessors", Execute, executed
        )
    else:
        config.Autograde.exporter_class = Marking
        config.Autograde.sanitize_preprocessors = []
        config.Autograde.autograde_preprocessors = []
