"""The marks as CSV: in full, and as Canvas and Moodle import them."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from attnlab_grader.classroom.grading.outcome import Outcome
from attnlab_grader.classroom.grading.students import Student
from attnlab_grader.classroom.intake.roster import Column
from attnlab_grader.classroom.intake.worksheet import Worksheet

EXCUSED = "EX"


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return f"{round(value, 2):g}"
    text = "" if value is None else str(value).replace("\r", " ")
    # A spreadsheet would take these for the start of a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


@dataclass(frozen=True)
class Row:
    columns: dict[str, Any]
    student: Student
    final: float | None
    is_adjusted: bool

    def __getitem__(self, column: str) -> Any:
        return self.columns[column]

    def out_of(self, maximum: float | None) -> float | None:
        """Neither LMS scales what it imports."""
        if self.final is None or not (maximum and self["max_score"]):
            return self.final
        return float(self.final * maximum / self["max_score"])


def row_of(outcome: Outcome) -> Row:
    student, tests, grades = outcome.student, outcome.tests, outcome.grades
    timed = sum(mark.timed for place, mark in tests.items() if grades[place].by_hand is None)
    autograded = sum(grades[place].score for place in tests)
    columns = {
        "student": student.person.id,
        "name": student.person.name,
        "email": student.person.email,
        "score": outcome.score,
        "max_score": outcome.max_score,
        "status": outcome.status,
        "reason": outcome.reason,
        "autograded": autograded - timed,
        "timed": timed,
        "written": outcome.earned - autograded,
        "pending": len(outcome.pending) - len(outcome.errors),
        "late_penalty": outcome.penalty,
        "submitted": outcome.late.time.isoformat(timespec="seconds") if outcome.late.time else "",
        "gradebook_id": student.key,
    }
    for place, grade in grades.items():
        name = tests[place].exercise or place[1] if place in tests else place[1]
        name = "/".join(place) if name in columns else name
        is_unmarked = grade.automatic is None and grade.by_hand is None
        columns[name] = "pending" if is_unmarked else grade.score
    return Row(columns, student, outcome.final, outcome.is_adjusted)


def full_table(rows: Sequence[Row]) -> str:
    return as_csv([list(rows[0].columns), *(list(row.columns.values()) for row in rows)])


def canvas_identity(student: Student) -> list[str] | None:
    """The cells that begin a row. None for work that Canvas keeps anonymous."""
    person, senders = student.person, [s for s in student.senders if s.layout == "canvas"]
    # A group's file has one member's number, and a roster's groups do not say whose.
    shared = student.teams if student.listing and student.listing.group else {}
    numbers = (sender.id for sender in senders if not (sender.is_anonymous or sender in shared))
    number = person.canvas_id or next(numbers, "")
    if not number and any(sender.is_anonymous for sender in senders):
        return None
    # Without Canvas's own number, the id is offered as either of the other two.
    id = "" if number else person.id
    return [person.name or person.id, number, id, id, ""]


def canvas_csv(title: str, points: float, marks: Iterable[tuple[list[str] | None, Any]]) -> str:
    """An empty cell would clear a mark or an excusal, so a student without a mark has no row."""
    head: list[list[Any]] = [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", title],
        ["    Points Possible", "", "", "", "", points],
    ]
    return as_csv([*head, *([*who, mark] for who, mark in marks if who and mark is not None)])


def canvas_table(rows: Sequence[Row], assignment: str, column: Column | None) -> str:
    title, points = (column.title, column.points) if column else (assignment, None)
    marks = (
        (
            canvas_identity(row.student),
            EXCUSED if row["status"] == "excused" else row.out_of(points),
        )
        for row in rows
    )
    return canvas_csv(title, points or rows[0]["max_score"], marks)


def moodle_table(rows: Sequence[Row], worksheet: Worksheet) -> str:
    """In the worksheet's own language, since Moodle finds its columns by their titles."""
    names = ("identifier", "fullname", "grade", "maximumgrade", "lastmodifiedgrade")
    titles = {"fullname": "Full name", "maximumgrade": "Maximum grade", **worksheet.titles}
    lines = (
        [
            f"{worksheet.prefix}{listing.participant}",
            row["name"],
            mark,
            worksheet.maximum or row["max_score"],
            "",
        ]
        for row in rows
        if (listing := row.student.listing)
        and listing.participant
        and (mark := row.out_of(worksheet.maximum)) is not None
    )
    return as_csv([[titles[name] for name in names], *lines])
