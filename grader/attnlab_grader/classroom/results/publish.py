"""Writes everything that an instructor takes away, one student at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from attnlab.files import atomic_write
from attnlab_grader.classroom.grading.records import Student
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.handouts.archive import File, write_zip
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.classroom.results import tables
from attnlab_grader.classroom.results.class_report import ClassReport
from attnlab_grader.classroom.results.pages import as_notebook, feedback_page


def publish(
    grading: Grading, students: Sequence[Student]
) -> tuple[list[tables.Row], dict[Path, str]]:
    """Returns the rows, and what each file or folder is for."""
    assignment, folder = grading.assignment, grading.assignment.state
    report, rows = ClassReport(assignment), []
    for outcome in grading.enter(students):
        grading.write_notebooks(outcome)
        page = folder / "feedback" / f"{outcome.student.key}.html"
        atomic_write(page, feedback_page(assignment, outcome))
        report.add(outcome)
        rows.append(tables.row_of(outcome))
    current = {f"{row.key}.html" for row in rows}
    for page in (folder / "feedback").glob("*.html"):
        if page.name not in current:
            page.unlink()
    files = {"marks.csv": ("every mark, with its reason", tables.full_table(rows))}
    if any(row.moodle_id for row in rows):
        files["moodle.csv"] = ("for Moodle's Upload grading worksheet", tables.moodle_table(rows))
    else:
        files["canvas.csv"] = ("for Canvas's gradebook", tables.canvas_table(rows, assignment.name))
    files["report.html"] = ("the class report", report.page(rows, grading.scheme.sandbox))
    for name in {"moodle.csv", "canvas.csv"} - files.keys():
        (folder / name).unlink(missing_ok=True)
    for name, (_, text) in files.items():
        atomic_write(folder / name, text)
    written = {folder / name: purpose for name, (purpose, _) in files.items()}
    written[folder / "feedback"] = "a page for each student"
    if any(student.sender and student.sender.reply_to for student in students):
        write_zip(folder / "feedback.zip", _replies(folder / "feedback", students))
        written[folder / "feedback.zip"] = "those pages, named for the LMS's upload"
    return rows, written


def _replies(pages: Path, students: Sequence[Student]) -> Iterator[File]:
    for student in students:
        if name := student.sender and student.sender.reply_to:
            page = (pages / f"{student.key}.html").read_text("utf-8")
            # Canvas gives the file the name of the one that was handed in.
            yield printable(name), (as_notebook(page) if name.endswith(".ipynb") else page).encode()
