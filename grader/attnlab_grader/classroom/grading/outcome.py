"""Where one student stands in one assignment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from attnlab_grader.classroom.grading.lateness import Lateness
from attnlab_grader.classroom.grading.students import Student
from attnlab_grader.classroom.intake.sheet import Place
from attnlab_grader.classroom.intake.submission import Submission
from attnlab_grader.classroom.jobs.scheme import Mark

_WHY_NO_POINTS = {
    "not-started": "not started",
    "compile-error": "does not compile",
    "refused": "uses what the checker refuses",
    "wrong-signature": "has the wrong name or parameters",
    "stopped": "stopped at a limit",
}


@dataclass(frozen=True)
class Grade:
    points: float
    automatic: float | None  # None leaves it to a person
    is_pending: bool
    by_hand: float | None = None
    extra: float | None = None

    @property
    def score(self) -> float:
        """By nbgrader's own rule."""
        given = self.automatic if self.by_hand is None else self.by_hand
        return 0 if given is None else given + (self.extra or 0)


@dataclass
class Outcome:
    student: Student
    submission: Submission
    marks: Sequence[Mark]
    grades: dict[Place, Grade] = field(default_factory=dict)
    comments: dict[Place, str | None] = field(default_factory=dict)
    seen: dict[Place, dict[str, Any]] = field(default_factory=dict)  # what a marker would mark
    late: Lateness = field(default_factory=Lateness)
    is_excused: bool = False
    is_provisional: bool = False  # for another reason than a pending answer
    is_adjusted: bool = False  # has a mark, a comment or an extension that their group has not
    unanswered: int = 0
    notes: list[str] = field(default_factory=list)  # the student sees these
    staff_notes: list[str] = field(default_factory=list)

    @property
    def tests(self) -> Mapping[Place, Mark]:
        return {(mark.sheet, mark.cell): mark for mark in self.marks}

    @property
    def pending(self) -> list[Place]:
        return [place for place, grade in self.grades.items() if grade.is_pending]

    @property
    def errors(self) -> list[Mark]:
        failed = (mark for mark in self.marks if mark.result.status == "error")
        return [mark for mark in failed if self.grades[mark.sheet, mark.cell].by_hand is None]

    @property
    def earned(self) -> float:
        return sum(grade.score for grade in self.grades.values())

    @property
    def penalty(self) -> float:
        return min(sum(self.late.penalties.values()), self.earned)

    @property
    def is_marked_by_hand(self) -> bool:
        return any(grade.by_hand is not None for grade in self.grades.values())

    @property
    def doubt(self) -> str:
        return "" if self.is_marked_by_hand or self.is_excused else self.student.doubt

    @property
    def score(self) -> float | None:
        if self.errors or self.is_excused or self.doubt:
            return None
        return round(self.earned - self.penalty, 2)

    @property
    def final(self) -> float | None:
        """The score, once nothing but a new decision can change it."""
        return None if self.pending or self.is_provisional else self.score

    @property
    def max_score(self) -> float:
        return round(sum(grade.points for grade in self.grades.values()), 2)

    @property
    def status(self) -> str:
        if self.is_excused:
            return "excused"
        if self.errors:
            return "error"
        if self.pending:
            return "pending"
        return "graded" if self.submission.state == "answered" else self.submission.state

    @property
    def reason(self) -> str:
        checks = self.marks if self.submission.state == "answered" else ()
        said = [f"{mark.exercise or mark.cell}: {why}" for mark in checks if (why := _why(mark))]
        if waiting := len(self.pending) - len(self.errors):
            said.append(f"{waiting} to mark by hand")
        said = said or ["every check passed"] * bool(checks)
        if checks and self.unanswered:
            said.append(f"{self.unanswered} written left blank")
        return "; ".join([*said, *self.notes, *self.staff_notes])


def _why(mark: Mark) -> str:
    result = mark.result
    if result.status == "error":
        return f"not checked ({' '.join(result.text.split())[:300]})"
    if result.status == "no-score":
        return "0, as the test cell did not end in a number"
    if result.status != "failed":
        return _WHY_NO_POINTS.get(result.status, "")
    causes = dict.fromkeys(item["cause"] for item in result.items if item["cause"])
    return f"{mark.score:g} of {mark.points:g}" + (f" ({', '.join(causes)})" if causes else "")
