"""`nbgrader export`: the stock columns, quoted, with no live formula, and in linear time."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nbgrader import api
from nbgrader.plugins import ExportPlugin
from sqlalchemy import select

from attnlab.files import atomic_write
from attnlab_grader.classroom.grading.gradebook import score_of
from attnlab_grader.classroom.results.tables import as_csv

_COLUMNS = (
    *("assignment", "duedate", "timestamp", "student_id", "last_name", "first_name", "email"),
    *("raw_score", "late_submission_penalty", "score", "max_score"),
)


class QuotedCsvExport(ExportPlugin):  # type: ignore[misc]
    def export(self, gradebook: Any) -> None:
        destination = self.to or "grades.csv"
        self.log.info("Exporting grades to %s", destination)
        rows = (
            ["" if cell is None else str(cell) for cell in row] for row in self._rows(gradebook)
        )
        atomic_write(Path(destination), as_csv([_COLUMNS, *rows]))

    def _rows(self, gradebook: Any) -> Iterator[list[Any]]:
        def table(model: Any, *order: str) -> list[Any]:
            return list(gradebook.db.execute(select(model.__table__).order_by(*order)))

        scores, penalties = defaultdict[str, float](float), defaultdict[str, float](float)
        submission_of = {}
        for notebook in table(api.SubmittedNotebook):
            submission_of[notebook.id] = notebook.assignment_id
            penalties[notebook.assignment_id] += notebook.late_submission_penalty or 0
        for grade in table(api.Grade):
            scores[submission_of[grade.notebook_id]] += score_of(grade)
        submissions = {(s.assignment_id, s.student_id): s for s in table(api.SubmittedAssignment)}
        students = table(api.Student, "last_name", "first_name")
        students = [s for s in students if _is_wanted(s.id, self.student)]
        for assignment in (a for a in gradebook.assignments if _is_wanted(a.name, self.assignment)):
            for student in students:
                handed = submissions.get((assignment.id, student.id))
                raw, penalty = (scores[handed.id], penalties[handed.id]) if handed else (0.0, 0.0)
                yield [
                    *(assignment.name, assignment.duedate, handed and handed.timestamp),
                    *(student.id, student.last_name, student.first_name, student.email),
                    *(raw, penalty, max(0.0, raw - penalty), assignment.max_score),
                ]


def _is_wanted(name: str, chosen: list[Any]) -> bool:
    return not chosen or name in map(str, chosen)
