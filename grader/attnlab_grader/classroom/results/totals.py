"""`attnlab totals`: each student's marks for the whole course."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from attnlab_grader.classroom.grading.students import Student
from attnlab_grader.classroom.results.tables import (
    EXCUSED,
    Row,
    as_csv,
    canvas_csv,
    canvas_identity,
)

PENDING = "pending"


@dataclass
class Total:
    student: Student
    marks: dict[str, float | str] = field(default_factory=dict)

    @property
    def total(self) -> float | str | None:
        if set(self.marks.values()) == {EXCUSED}:
            return EXCUSED
        if PENDING in self.marks.values():
            return None
        return sum(mark for mark in self.marks.values() if not isinstance(mark, str))


class Totals:
    def __init__(self, rows: Mapping[str, Sequence[Row]]) -> None:
        self._points = {name: float(own[0]["max_score"]) for name, own in rows.items()}
        by_key: dict[str, Total] = {}
        for name, own in rows.items():
            for row in (row for row in own if not row.student.person.has_left):
                total = by_key.setdefault(row.student.key, Total(row.student))
                mark = PENDING if row.final is None else row.final
                total.marks[name] = EXCUSED if row["status"] == "excused" else mark
                total.student = (
                    row.student if row.student.work and not total.student.work else total.student
                )
        self.students = sorted(by_key.values(), key=lambda total: total.student.person.id)

    def table(self) -> str:
        lines = (
            [
                each.student.key if each.student.person.is_numbered else each.student.person.id,
                *map(each.marks.get, self._points),
                each.total,
            ]
            for each in self.students
        )
        return as_csv([["student", *self._points, "total"], *lines])

    def _for_canvas(self, each: Total) -> float | str | None:
        """An excused assignment counts neither for nor against, as in Canvas's own totals."""
        owed = sum(
            points for name, points in self._points.items() if each.marks.get(name) != EXCUSED
        )
        if not isinstance(each.total, int | float) or not owed:
            return each.total
        return each.total * sum(self._points.values()) / owed

    def canvas_table(self) -> str:
        marks = ((canvas_identity(each.student), self._for_canvas(each)) for each in self.students)
        return canvas_csv("attnlab total", sum(self._points.values()), marks)
