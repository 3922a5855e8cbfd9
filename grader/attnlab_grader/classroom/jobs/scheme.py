"""A marking scheme: from a submission to its jobs, and from their results to marks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from attnlab.sandbox import Kind
from attnlab_grader.cells import Cell
from attnlab_grader.classroom.intake.answers import Answers
from attnlab_grader.classroom.intake.sheet import Sheet
from attnlab_grader.classroom.intake.submission import Submission
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.exercises.model import Exercise

_UNANSWERED = Result("not-started", "No answer was found.")
_NEEDS_PYTHON = Result(
    "by-hand", "This test may need the student's Python, which is never run. Mark it by hand."
)


@dataclass(frozen=True)
class Mark:
    """One test cell's. `score` is None if the checker could not give one."""

    sheet: str
    cell: str
    exercise: str  # empty for an instructor's own test
    points: float
    score: float | None
    timed: float
    result: Result

    @property
    def is_scaled(self) -> bool:
        """Whether its cell is worth other points than the checker counts."""
        return self.points != sum(item["max_score"] for item in self.result.items)


@dataclass(frozen=True)
class Scheme:
    sheets: Sequence[Sheet]
    exercises: Mapping[str, Exercise]
    seed: int
    sandbox: Kind
    timing: bool = True
    dropped: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # with the reasons
    files: Mapping[str, str] = field(default_factory=dict)  # the instructor's own exercises
    data: Mapping[str, str] = field(default_factory=dict)  # what their own tests may read
    hidden_tests: Mapping[tuple[str, str], str] = field(default_factory=dict)

    def check_job(self, exercise: str, answers: Answers) -> Job | None:
        if exercise not in answers.kernels:
            return None
        return Job(
            self.seed,
            self.sandbox,
            exercise,
            answers.kernels[exercise].cells,
            self.timing and any(budget.timed for budget in self.exercises[exercise].budgets),
            sorted(self.dropped.get(exercise, ())),
            files={path: text for path, text in self.files.items() if f"/{exercise}." in path},
        )

    def _script_job(self, sheet: Sheet, answers: Answers) -> Job | None:
        if not sheet.own_tests or not len(answers) or _takes_python(sheet):
            return None
        script = []
        for cell in sheet.cells[: sheet.cells.index(sheet.own_tests[-1]) + 1]:
            sources = [self.hidden_tests.get((sheet.name, cell.grade_id), cell.text)]
            if answer := answers.kernels.get(sheet.kernel_in(cell)):
                sources = [code.as_cell() for code in answer.cells]
            if cell.kind == "code" and cell not in sheet.checks:
                test = cell.grade_id if cell.is_test else ""
                script += [{"source": s, "test": test, "points": cell.points} for s in sources]
        return Job(self.seed, self.sandbox, script=script, files={**self.data, **self.files})

    def jobs(self, submission: Submission) -> Iterator[Job]:
        for sheet in self.sheets:
            answers = submission.on(sheet)
            checks = (self.check_job(cell.grades, answers) for cell in sheet.checks)
            yield from filter(None, (*checks, self._script_job(sheet, answers)))

    def points(self, cell: Cell) -> float:
        """What a cell is worth, less any timed points that are switched off."""
        exercise = self.exercises.get(cell.grades)
        if self.timing or not exercise:
            return cell.points
        timed = sum(budget.points for budget in exercise.budgets if budget.timed)
        return round(cell.points * (1 - timed / exercise.points), 2)

    def marks(self, submission: Submission, result_of: Callable[[Job], Result]) -> Iterator[Mark]:
        for sheet in self.sheets:
            answers = submission.on(sheet)
            for cell in sheet.checks:
                job = self.check_job(cell.grades, answers)
                yield self._check_mark(sheet, cell, result_of(job) if job else _UNANSWERED)
            job = self._script_job(sheet, answers)
            result = result_of(job) if job else _NEEDS_PYTHON if len(answers) else _UNANSWERED
            for cell in sheet.own_tests:
                yield _own_mark(sheet, cell, result)

    def _check_mark(self, sheet: Sheet, cell: Cell, result: Result) -> Mark:
        scale, points = cell.points / self.exercises[cell.grades].points, self.points(cell)
        score = None if result.status == "error" else min(round(scale * result.score(), 2), points)
        timed = round(scale * result.score(only_timed=True), 2)
        return Mark(sheet.name, cell.grade_id, cell.grades, points, score, timed, result)


def _takes_python(sheet: Sheet) -> bool:
    return any(c.kind == "code" and not c.is_answer_by_hand for c in sheet.written.values())


def _own_mark(sheet: Sheet, cell: Cell, result: Result) -> Mark:
    score: float | None = sum(i["score"] for i in result.items if i["name"] == cell.grade_id)
    if result.status in ("error", "by-hand"):
        score = None
    elif result.items:
        (status,) = (item["state"] for item in result.items if item["name"] == cell.grade_id)
        result = Result(status, f"{cell.grade_id}: {score:g} of {cell.points:g} points.")
    return Mark(sheet.name, cell.grade_id, "", cell.points, score, 0, replace(result, items=()))
