"""Why a budget could not be measured."""

from attnlab.backends.interface import Backend
from attnlab_grader.checking.attempt import Attempt
from attnlab_grader.checking.verdict import Basis, Example, Failure
from attnlab_grader.exercises.model import Cause

_AT_SCALE = Cause(
    "large-case",
    "The small cases pass, but this larger one fails. Look for a buffer of fixed size, or for work "
    "that is repeated needlessly.",
)
_EXPLAINED_BY_SIZE = ("timeout", "out-of-bounds", "memory", "crash")


class NotMeasurable(Exception):
    def __init__(self, failed: Attempt, backend: Backend) -> None:
        failed = failed.stopped_by(failed.stop or failed.outcome.finding("race"))
        cause, finding = _AT_SCALE, failed.stop
        if finding and finding.kind not in _EXPLAINED_BY_SIZE:
            cause = Cause(finding.kind, backend.likely_cause(finding.kind))
        case = failed.case.description
        basis: Basis = "guess" if cause is _AT_SCALE else "finding"
        example = Example(failed.case, failed.threads)
        self.failure = Failure(
            cause, case, finding, failed.mismatch, failed.printed, basis, example
        )
