"""The marks as CSV: in full, and as Canvas and Moodle import them."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from attnlab_grader.classroom.grading.outcome import Outcome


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
    key: str
    canvas_id: str
    moodle_id: str

    def __getitem__(self, column: str) -> Any:
        return self.columns[column]


def row_of(outcome: Outcome) -> Row:
    student = outcome.student
    person, sender = student.person, student.sender
    tests = {(mark.sheet, mark.cell): mark for mark in outcome.marks}
    timed = sum(mark.timed for place, mark in tests.items() if outcome.grade(place).by_hand is None)
    autograded = sum(outcome.grade(place).score for place in tests)
    columns = {
        "student": person.id,
        "name": person.name,
        "email": person.email,
        "score": outcome.score,
        "max_score": outcome.max_score,
        "status": outcome.status,
        "reason": outcome.reason,
        "autograded": autograded - timed,
        "timed": timed,
        "written": outcome.earned - autograded,
        "pending": len(outcome.pending) - len(outcome.errors),
        "late_penalty": outcome.penalty,
        "submitted": outcome.time.isoformat(timespec="seconds") if outcome.time else "",
    }
    columns["gradebook_id"] = student.key
    for place in outcome.points:
        name = tests[place].exercise or place[1] if place in tests else place[1]
        grade = outcome.grade(place)
        name = "/".join(place) if name in columns else name
        columns[name] = "pending" if grade.is_pending and grade.by_hand is None else grade.score
    # Canvas cannot import the marks of an anonymous download.
    is_numbered = sender and sender.id.isdigit() and sender.name != "anon"
    ids = {sender.layout: sender.id} if sender and is_numbered else {}
    canvas_id = person.canvas_id or ids.get("canvas", "")
    moodle_id = person.moodle_id or ids.get("moodle", "")
    return Row(columns, student.key, canvas_id, moodle_id)


def full_table(rows: Sequence[Row]) -> str:
    return as_csv([list(rows[0].columns), *(list(row.columns.values()) for row in rows)])


def _with_a_score(rows: Sequence[Row]) -> list[Row]:
    """An empty cell would clear a mark in the LMS, so a row without a score is left out."""
    return [row for row in rows if row["score"] is not None]


def canvas_table(rows: Sequence[Row], title: str) -> str:
    lines: list[list[Any]] = [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", title],
        ["    Points Possible", "", "", "", "", rows[0]["max_score"]],
    ]
    for row in _with_a_score(rows):
        # Without Canvas's own number, the id is offered as either of the other two.
        id = "" if row.canvas_id else row["student"]
        lines.append([row["name"] or row["student"], row.canvas_id, id, id, "", row["score"]])
    return as_csv(lines)


def moodle_table(rows: Sequence[Row]) -> str:
    """An assignment's offline grading worksheet."""
    header = ["Identifier", "Full name", "Grade", "Maximum grade", "Last modified (grade)"]
    lines = (
        [f"Participant {row.moodle_id}", row["name"], row["score"], row["max_score"], ""]
        for row in _with_a_score(rows)
        if row.moodle_id.isdigit()
    )
    return as_csv([header, *lines])
