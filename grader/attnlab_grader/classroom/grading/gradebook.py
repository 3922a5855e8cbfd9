"""nbgrader's gradebook, through its tables.

Its own objects work out a dozen totals whenever one is loaded, each by a scan, so with them a
class would take quadratic time. A statement here goes by a unique key, or reads the class once.
"""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from nbgrader import api
from sqlalchemy import delete, insert, select, update
from sqlalchemy.exc import OperationalError

from attnlab.errors import AttnlabError
from attnlab_grader.cells import Cell
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.intake.people import Person
from attnlab_grader.classroom.intake.sheet import Place, Sheet

_GRADED, _COMMENTED = ("GradeCell", "TaskCell"), ("SolutionCell", "TaskCell")


def score_of(grade: Any) -> float:
    """Of a row of the grade table, by nbgrader's own rule."""
    given = grade.auto_score if grade.manual_score is None else grade.manual_score
    return 0.0 if given is None else float(given + (grade.extra_credit or 0))


def _naive(time: datetime | None) -> datetime | None:
    return time and time.astimezone(UTC).replace(tzinfo=None)


def _roles(cell: Cell) -> dict[str, dict[str, Any]]:
    """The tables that have a row for this cell, with its values."""
    worth = {"max_score": cell.points, "cell_type": cell.kind}
    roles = {"grade": worth, "task": worth, "solution": {}}
    return {role: values for role, values in roles.items() if cell.nbgrader.get(role)}


@contextlib.contextmanager
def open_book(assignment: Assignment) -> Iterator["Book"]:
    layout = assignment.course.layout
    try:
        with api.Gradebook(layout.db_url, layout.course_id) as gradebook:
            yield Book(gradebook, assignment.name)
    except OperationalError as error:
        advice = "Close whatever else is writing to it, or run `nbgrader db upgrade`, and repeat."
        raise AttnlabError(f"The gradebook cannot be used: {error.orig}. {advice}") from error


class Book:
    def __init__(self, gradebook: Any, assignment: str) -> None:
        self._gradebook, self.db, self.name = gradebook, gradebook.db(), assignment
        if not self._find(api.Assignment, name=assignment):
            gradebook.add_assignment(assignment)
        self._assignment = self._find(api.Assignment, name=assignment)
        self._load_cells()

    def _load_cells(self) -> None:
        notebooks = self._all(api.Notebook, assignment_id=self._assignment.id)
        self._notebooks = {notebook.name: notebook.id for notebook in notebooks}
        self._cells = {
            ((name, cell.name), cell.type): cell.id
            for name, id in self._notebooks.items()
            for cell in self._all(api.BaseCell, notebook_id=id)
        }

    def commit(self) -> None:
        self.db.commit()

    def _all(self, model: Any, **keys: Any) -> list[Any]:
        return list(self.db.execute(select(model.__table__).filter_by(**keys)))

    def _find(self, model: Any, **keys: Any) -> Any:
        return next(iter(self._all(model, **keys)), None)

    def _ensure(self, model: Any, **keys: Any) -> Any:
        if row := self._find(model, **keys):
            return row
        self.db.execute(insert(model.__table__), keys)
        return self._find(model, **keys)

    def _set(self, model: Any, row: Any, **values: Any) -> None:
        if any(getattr(row, name) != value for name, value in values.items()):
            self.db.execute(update(model.__table__).filter_by(id=row.id).values(values))

    def _drop(self, model: Any, **keys: Any) -> None:
        self.db.execute(delete(model.__table__).filter_by(**keys))

    def align(self, sheets: Sequence[Sheet]) -> None:
        """Gives it these notebooks' cells, which nbgrader refuses once there are submissions.

        The marks of a cell that goes are deleted, so they must have been read first.
        """
        cells = {(s.name, c.grade_id): c for s in sheets for c in s.cells if c.grade_id}
        wanted = {(p, f"{role.title()}Cell") for p, cell in cells.items() for role in _roles(cell)}
        names, before = {sheet.name for sheet in sheets}, dict(self._cells)
        for key in before.keys() - wanted:
            self._drop(api.Grade, cell_id=before[key])
            self._drop(api.Comment, cell_id=before[key])
            self._drop(getattr(api, key[1]), id=before[key])
            self._drop(api.BaseCell, id=before[key])
        sources = {p for p, cell in cells.items() if _roles(cell) or cell.nbgrader.get("locked")}
        for name, id in self._notebooks.items():
            for source in self._all(api.SourceCell, notebook_id=id):
                if (name, source.name) in sources:
                    sources.remove((name, source.name))
                else:
                    self._drop(api.SourceCell, id=source.id)
            if name not in names:
                self._drop(api.SubmittedNotebook, notebook_id=id)
                self._drop(api.Notebook, id=id)
        self.commit()
        for sheet in (sheet for sheet in sheets if sheet.name not in self._notebooks):
            kernel = json.dumps(sheet.notebook["metadata"].get("kernelspec", {}))
            self._gradebook.add_notebook(sheet.name, self.name, kernelspec=kernel)
        for place, cell in cells.items():
            where = (cell.grade_id, place[0], self.name)
            for role, values in _roles(cell).items():
                table = f"{role.title()}Cell"
                if (place, table) not in before:
                    getattr(self._gradebook, f"add_{role}_cell")(*where, **values)
                elif values:
                    model = getattr(api, table)
                    self._set(model, self._find(model, id=before[place, table]), **values)
            if place in sources:
                self._gradebook.add_source_cell(*where, cell_type=cell.kind, source=cell.text)
        self._load_cells()
        if self._cells != before:
            for submission in self._all(api.SubmittedAssignment, assignment_id=self._assignment.id):
                self.write(submission.student_id, {}, {})
        self.commit()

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
        """A roster's name replaces one from a file's. Formgrader shows names as HTML."""
        row = self._ensure(api.Student, id=key)
        name, email = (re.sub(r"[<>]", "", text)[:128] for text in (person.name, person.email))
        first, last = name.split(", ", 1)[::-1] if ", " in name else name.rpartition(" ")[::2]
        if name and (person.roster or not (row.first_name or row.last_name)):
            self._set(api.Student, row, first_name=first, last_name=last)
        self._set(api.Student, row, email=email or row.email)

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

    def _rows(self, model: Any, key: str | None) -> dict[str, dict[Place, Any]]:
        table, notebook, submission = (
            each.__table__ for each in (model, api.SubmittedNotebook, api.SubmittedAssignment)
        )
        found = defaultdict[str, dict[Place, Any]](dict)
        places = {id: place for (place, _), id in self._cells.items()}
        query = select(table, submission.c.student_id).select_from(
            table.join(notebook).join(submission)
        )
        query = query.where(submission.c.assignment_id == self._assignment.id)
        if key is not None:
            if not self._submission(key):
                return found
            notebooks = [row.id for row in self._submitted_notebooks(key).values()]
            query = query.where(table.c.cell_id.in_(places), table.c.notebook_id.in_(notebooks))
        for row in self.db.execute(query):
            found[row.student_id][places[row.cell_id]] = row
        return found

    def grades(self, key: str | None = None) -> dict[str, dict[Place, Any]]:
        """Rows of the grade table, by student and cell. With no key, the whole class's."""
        return self._rows(api.Grade, key)

    def comments(self, key: str | None = None) -> dict[str, dict[Place, Any]]:
        return self._rows(api.Comment, key)

    def write(
        self,
        key: str,
        grades: Mapping[Place, dict[str, Any]],
        comments: Mapping[Place, dict[str, Any]],
    ) -> dict[tuple[Place, str], str]:
        """Sets these columns, making any row that is missing. Returns each row's id."""
        notebooks, ids = self._submitted_notebooks(key), {}
        for model, kinds, values in (
            (api.Grade, _GRADED, grades),
            (api.Comment, _COMMENTED, comments),
        ):
            for (place, kind), cell in self._cells.items():
                if kind in kinds:
                    row = self._ensure(model, cell_id=cell, notebook_id=notebooks[place[0]].id)
                    self._set(model, row, **values.get(place, {}))
                    ids[place, model.__tablename__] = row.id
        return ids

    def remove(self, key: str) -> None:
        """The submission, and the student too if they have no other."""
        if submission := self._submission(key):
            for notebook in self._submitted_notebooks(key).values():
                self._drop(api.Grade, notebook_id=notebook.id)
                self._drop(api.Comment, notebook_id=notebook.id)
            self._drop(api.SubmittedNotebook, assignment_id=submission.id)
            self._drop(api.SubmittedAssignment, id=submission.id)
        if not self._find(api.SubmittedAssignment, student_id=key):
            self._drop(api.Student, id=key)

    def extension(self, key: str) -> timedelta:
        submission = self._submission(key)
        return (submission and submission.extension) or timedelta()

    def set_lateness(
        self, key: str, time: datetime | None, extension: timedelta, penalties: Mapping[str, float]
    ) -> None:
        times = {"timestamp": _naive(time), "extension": extension or None}
        self._set(api.SubmittedAssignment, self._submission(key), **times)
        for name, row in self._submitted_notebooks(key).items():
            self._set(api.SubmittedNotebook, row, late_submission_penalty=penalties.get(name))
