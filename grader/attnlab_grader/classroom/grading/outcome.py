"""Enters one student's results in the gradebook, and reads back where that leaves them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.gradebook import Automatic, Book, Grade, Grades
from attnlab_grader.classroom.grading.lateness import assess
from attnlab_grader.classroom.grading.records import Record, Records, Student
from attnlab_grader.classroom.grading.store import Results
from attnlab_grader.classroom.intake.sheet import Place
from attnlab_grader.classroom.intake.submission import Submission
from attnlab_grader.classroom.jobs.job import digest
from attnlab_grader.classroom.jobs.scheme import Mark, Scheme

REPLACED = "it replaces a different submission from an earlier run"

_NOTHING = Grade(0, False, None)
_WHY_NO_POINTS = {
    "not-started": "not started",
    "compile-error": "does not compile",
    "refused": "uses what the checker refuses",
    "wrong-signature": "has the wrong name or parameters",
    "stopped": "stopped at a limit",
}


@dataclass
class Outcome:
    student: Student
    submission: Submission
    marks: Sequence[Mark]
    points: Mapping[Place, float]
    grades: Grades | None
    time: datetime | None = None
    penalty: float = 0
    unanswered: int = 0
    notes: list[str] = field(default_factory=list)

    def grade(self, place: Place) -> Grade:
        return self.grades.by_cell[place] if self.grades else _NOTHING

    @property
    def pending(self) -> list[Place]:
        return [place for place in self.points if self.grade(place).is_pending]

    @property
    def errors(self) -> list[Mark]:
        failed = (mark for mark in self.marks if mark.result.status == "error")
        return [mark for mark in failed if self.grade((mark.sheet, mark.cell)).by_hand is None]

    @property
    def earned(self) -> float:
        return sum(self.grade(place).score for place in self.points)

    @property
    def score(self) -> float | None:
        return None if self.errors else round(self.earned - self.penalty, 2)

    @property
    def max_score(self) -> float:
        return round(sum(self.points.values()), 2)

    @property
    def status(self) -> str:
        if self.errors:
            return "error"
        if self.submission.state != "answered":
            return self.submission.state
        return "pending" if self.pending else "graded"

    @property
    def reason(self) -> str:
        checks = self.marks if self.submission.state == "answered" else ()
        said = [f"{mark.exercise or mark.cell}: {why}" for mark in checks if (why := _why(mark))]
        if waiting := len(self.pending) - len(self.errors):
            said.append(f"{waiting} to mark by hand")
        said = said or ["every check passed"] * bool(checks)
        if checks and self.unanswered:
            said.append(f"{self.unanswered} written left blank")
        return "; ".join([*said, *self.notes])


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


def answer_digest(scheme: Scheme, submission: Submission, place: Place) -> str:
    """Of what a cell marks. Empty if nothing was answered."""
    (sheet,) = (sheet for sheet in scheme.sheets if sheet.name == place[0])
    (cell,) = (cell for cell in sheet.cells if cell.grade_id == place[1])
    answers = submission.on(sheet)
    kernel = sheet.kernel_in(cell) or cell.grades
    answer = answers.written.get(cell.grade_id) or answers.kernels.get(kernel)
    return digest(asdict(answer)) if answer else ""


@dataclass(frozen=True)
class Recorder:
    assignment: Assignment
    scheme: Scheme
    records: Records
    results: Results
    book: Book

    def enter(self, student: Student) -> Outcome:
        """Doing it twice is the same as doing it once."""
        scheme, record = self.scheme, student.sender and self.records.read(student.key)
        submission = (
            record.submission if record else Submission("missing", ["nothing was handed in"])
        )
        marks = list(scheme.marks(submission, self.results.of))
        cells = {(s.name, c.grade_id): c for s in scheme.sheets for c in s.cells if c.grade_id}
        points = {place: scheme.points(cell) for place, cell in cells.items() if cell.is_marked}
        outcome = Outcome(student, submission, marks, points, None, notes=[*submission.notes])
        if record and record.has_replaced:
            outcome.notes.append(REPLACED)
        self.book.enrol(student.key, student.person)
        outcome.grades = self.book.grades(student.key)
        if record and submission.state != "missing":
            recorded = self._enter_scores(outcome, record, cells)
            self._enter_lateness(outcome, record)
            self.book.commit()
            if recorded != record.recorded:  # only now: after a kill, a change is noticed again
                self.records.write(student.key, replace(record, recorded=recorded))
        self.book.commit()
        outcome.notes += self._notes(outcome)
        return outcome

    def _enter_scores(
        self, outcome: Outcome, record: Record, cells: Mapping[Place, Cell]
    ) -> dict[str, list[str]]:
        """Returns what the record should remember."""
        scores = {(mark.sheet, mark.cell): mark.score for mark in outcome.marks}
        answers = {
            place: answer_digest(self.scheme, outcome.submission, place)
            for place, cell in cells.items()
            if cell.is_answer
        }
        automatic, recorded = {}, {}
        for place in outcome.points:
            # A task cell has no answer of its own.
            is_answered = answers.get(place, outcome.submission.state == "answered")
            now = f"{cells[place].points:g} points for {answers.get(place, '')}"
            marked, shown = record.recorded.get("/".join(place), (now, now))
            grade = outcome.grade(place)
            marked = now if grade.by_hand is None else marked if grade.is_pending else shown
            is_stale = None if marked == shown == now else marked != now
            automatic[place] = Automatic(scores.get(place, None if is_answered else 0), is_stale)
            recorded["/".join(place)] = [marked, now]
        blank = {place for place, answer in answers.items() if not answer}
        outcome.unanswered = len(blank & outcome.points.keys())
        self.book.record(outcome.student.key, automatic, blank)
        outcome.grades = self.book.grades(outcome.student.key)
        return recorded

    def _enter_lateness(self, outcome: Outcome, record: Record) -> None:
        assert outcome.grades
        worth = dict.fromkeys((sheet.name for sheet in self.scheme.sheets), (0.0, 0.0))
        for place, points in outcome.points.items():
            grade, (score, total) = outcome.grade(place), worth[place[0]]
            worth[place[0]] = (
                score + (points if grade.is_pending else grade.score),
                total + points,
            )
        student, extension = outcome.student, outcome.grades.extension
        late = assess(self.assignment, student, record, self.book.due, extension, worth)
        self.book.set_lateness(student.key, late.time, late.extension, late.penalties)
        outcome.time, outcome.penalty = late.time, min(sum(late.penalties.values()), outcome.earned)
        outcome.notes += late.notes

    def _notes(self, outcome: Outcome) -> Iterator[str]:
        overrides = self.assignment.policy.overrides.get(outcome.student.key, {})
        tests = {(mark.sheet, mark.cell): mark.exercise for mark in outcome.marks}
        for place in outcome.points:
            grade, override = outcome.grade(place), overrides.get("/".join(place))
            if grade.by_hand is None:
                continue
            name = tests.get(place) or place[1]
            if override and override["points"] == grade.by_hand:
                is_same = override["answer"] == answer_digest(
                    self.scheme, outcome.submission, place
                )
                since = "" if is_same else ", and the answer has changed since"
                yield f"{name} was set to {grade.by_hand:g} ({override['reason']}){since}"
            elif place in tests:
                yield f"{name} was set to {grade.by_hand:g} in formgrader"
            if grade.is_pending:
                yield f"{name} needs marking again, as the answer or its points have changed"
        if not outcome.student.is_listed:
            yield "not in the roster"
