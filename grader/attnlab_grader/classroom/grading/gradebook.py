"""nbgrader's gradebook, through its tables.

Its own objects work out a dozen totals whenever one is loaded, each by a scan, so with them a
class would take quadratic time. Every statement here goes by a unique key.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from nbgrader import api
from sqlalchemy import delete, insert, select, update
from sqlalchemy.exc import OperationalError

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.intake.roster import Person
from attnlab_grader.classroom.intake.sheet import Place, marked_cells


@dataclass(frozen=True)
class Automatic:
    score: float | None  # None leaves it to a person
    is_stale: bool | None = None  # whether a mark by hand is of something else; None if unknown


@dataclass(frozen=True)
class Grade:
    score: float
    is_pending: bool
    by_hand: float | None


@dataclass(frozen=True)
class Grades:
    by_cell: Mapping[Place, Grade]
    comments: Mapping[Place, str]
    extension: timedelta


def score_of(grade: Any) -> float:
    """Of a row of the grade table, by nbgrader's own rule."""
    given = grade.auto_score if grade.manual_score is None else grade.manual_score
    return 0.0 if given is None else float(given + (grade.extra_credit or 0))


def _naive(time: datetime | None) -> datetime | None:
    return time and time.astimezone(UTC).replace(tzinfo=None)


@contextlib.contextmanager
def open_book(assignment: Assignment) -> Iterator["Book"]:
    layout = assignment.course.layout
    try:
        with api.Gradebook(layout.db_url, layout.course_id) as gradebook:
            yield Book(gradebook.db(), assignment)
    except OperationalError as error:
        advice = "Close whatever else is writing to it, or run `nbgrader db upgrade`, and repeat."
        raise AttnlabError(f"The gradebook cannot be used: {error.orig}. {advice}") from error


class Book:
    def __init__(self, session: Any, assignment: Assignment) -> None:
        self._db = session
        self._assignment = self._find(api.Assignment, name=assignment.name)
        self._notebooks: dict[str, str] = {}
        self._graded: dict[Place, str] = {}
        self._commented: dict[Place, str] = {}
        notebooks = self._assignment and self._all(api.Notebook, assignment_id=self._assignment.id)
        for notebook in notebooks or ():
            self._notebooks[notebook.name] = notebook.id
            for cell in self._all(api.BaseCell, notebook_id=notebook.id):
                if cell.type in ("GradeCell", "TaskCell"):
                    self._graded[notebook.name, cell.name] = cell.id
                if cell.type in ("SolutionCell", "TaskCell"):
                    self._commented[notebook.name, cell.name] = cell.id
        if not self._assignment or marked_cells(assignment.sheets).keys() != self._graded.keys():
            problem = f"The gradebook does not match the release of {assignment.name}"
            raise AttnlabError(f"{problem}. Run: attnlab release {assignment.name}")

    def commit(self) -> None:
        self._db.commit()

    def _all(self, model: Any, **keys: Any) -> list[Any]:
        return list(self._db.execute(select(model.__table__).filter_by(**keys)))

    def _find(self, model: Any, **keys: Any) -> Any:
        return next(iter(self._all(model, **keys)), None)

    def _ensure(self, model: Any, **keys: Any) -> Any:
        if row := self._find(model, **keys):
            return row
        self._db.execute(insert(model.__table__), keys)
        return self._find(model, **keys)

    def _set(self, model: Any, row: Any, **values: Any) -> None:
        if any(getattr(row, name) != value for name, value in values.items()):
            self._db.execute(update(model.__table__).filter_by(id=row.id).values(values))

    @property
    def due(self) -> datetime | None:
        due: datetime | None = self._assignment.duedate
        return due and due.replace(tzinfo=UTC)

    def set_due(self, due: datetime) -> None:
        self._set(api.Assignment, self._assignment, duedate=_naive(due))

    def enrolled(self) -> list[Person]:
        return [
            Person(row.id, f"{row.first_name or ''} {row.last_name or ''}".strip(), row.email or "")
            for row in self._all(api.Student)
        ]

    def enrol(self, key: str, person: Person) -> None:
        """Fills in what the gradebook lacks. Formgrader shows names as HTML."""
        row = self._ensure(api.Student, id=key)
        name, email = (re.sub(r"[<>]", "", text)[:128] for text in (person.name, person.email))
        first, last = name.split(", ", 1)[::-1] if ", " in name else name.rpartition(" ")[::2]
        if name and not (row.first_name or row.last_name):
            self._set(api.Student, row, first_name=first, last_name=last)
        self._set(api.Student, row, email=row.email or email or None)

    def _submission(self, key: str) -> Any:
        return self._find(
            api.SubmittedAssignment, assignment_id=self._assignment.id, student_id=key
        )

    def _submitted_notebooks(self, key: str) -> dict[str, Any]:
        keys = {"assignment_id": self._assignment.id, "student_id": key}
        submission = self._ensure(api.SubmittedAssignment, **keys)
        return {
            name: self._ensure(api.SubmittedNotebook, notebook_id=id, assignment_id=submission.id)
            for name, id in self._notebooks.items()
        }

    def record(self, key: str, automatic: Mapping[Place, Automatic], blank: set[Place]) -> None:
        """Whatever a person has entered stays."""
        notebooks = self._submitted_notebooks(key)
        for place, cell in self._graded.items():
            row = self._ensure(api.Grade, cell_id=cell, notebook_id=notebooks[place[0]].id)
            new = automatic[place]
            is_pending = new.score is None
            if row.manual_score is not None:
                is_pending = row.needs_manual_grade if new.is_stale is None else new.is_stale
            self._set(api.Grade, row, auto_score=new.score, needs_manual_grade=is_pending)
        for place, cell in self._commented.items():
            row = self._ensure(api.Comment, cell_id=cell, notebook_id=notebooks[place[0]].id)
            self._set(api.Comment, row, auto_comment="No response." if place in blank else None)

    def mark_by_hand(self, key: str, place: Place, score: float | None) -> None:
        notebook = self._submitted_notebooks(key)[place[0]]
        row = self._ensure(api.Grade, cell_id=self._graded[place], notebook_id=notebook.id)
        is_pending = score is None and row.auto_score is None
        self._set(api.Grade, row, manual_score=score, needs_manual_grade=is_pending)

    def remove(self, key: str) -> None:
        """The submission, and the student too if they have no other."""

        def drop(model: Any, **keys: Any) -> None:
            self._db.execute(delete(model.__table__).filter_by(**keys))

        if submission := self._submission(key):
            for notebook in self._submitted_notebooks(key).values():
                drop(api.Grade, notebook_id=notebook.id)
                drop(api.Comment, notebook_id=notebook.id)
            drop(api.SubmittedNotebook, assignment_id=submission.id)
            drop(api.SubmittedAssignment, id=submission.id)
        if not self._find(api.SubmittedAssignment, student_id=key):
            drop(api.Student, id=key)

    def set_lateness(
        self, key: str, time: datetime | None, extension: timedelta, penalties: Mapping[str, float]
    ) -> None:
        times = {"timestamp": _naive(time), "extension": extension or None}
        self._set(api.SubmittedAssignment, self._submission(key), **times)
        for name, row in self._submitted_notebooks(key).items():
            self._set(api.SubmittedNotebook, row, late_submission_penalty=penalties.get(name))

    def grades(self, key: str) -> Grades | None:
        if not (submission := self._submission(key)):
            return None
        notebooks = self._submitted_notebooks(key)
        grades, comments = {}, {}
        for place, cell in self._graded.items():
            row = self._ensure(api.Grade, cell_id=cell, notebook_id=notebooks[place[0]].id)
            grades[place] = Grade(score_of(row), row.needs_manual_grade, row.manual_score)
        for place, cell in self._commented.items():
            row = self._ensure(api.Comment, cell_id=cell, notebook_id=notebooks[place[0]].id)
            comments[place] = row.manual_comment or ""
        return Grades(grades, comments, submission.extension or timedelta())
