"""For the tests of a term. Assignment 02 has a kernel of 20 points, and two questions of 2."""

import itertools
import os
from pathlib import Path

import nbformat
from nbgrader.api import Gradebook

import attnlab
from attnlab_grader.checking.version import checker_version
from attnlab_grader.classroom.grading.gradebook import Book
from attnlab_grader.classroom.jobs import pools
from attnlab_grader.classroom.jobs.job import Result
from attnlab_grader.commands.cli import main
from attnlab_grader.exercises import EXERCISES
from tests.classes.synthetic import answered, table, write_files, zipped

A, KERNEL = "02_naive", "naive_attention"
STATE = Path("grading", A)
CANVAS = "Student,ID,SIS User ID,SIS Login ID,Section"
MOODLE = (
    "Identifier,Full name,Email address,Status,Group,Grade,Maximum grade,Grade can be changed,"
    "Last modified (submission),Last modified (grade)"
)
ON_TIME, LATE = "Sunday, 14 March 2027, 9:05 PM", "Monday, 15 March 2027, 9:05 AM"
DUE = ("due", A, "2027-03-14 23:59", "--zone", "Europe/Berlin", "--per-day", 10)


class StandIn:
    """An answer fails the families that it names, and any that this checker is strict about."""

    def __init__(self, monkeypatch):
        self._monkeypatch, self.strict, self.runs = monkeypatch, (), 0
        monkeypatch.setattr(pools, "run_job", self.run)

    def update(self, *strict):
        self.strict = strict
        self._monkeypatch.setattr(attnlab, "__version__", f"{attnlab.__version__}.1")
        checker_version.cache_clear()

    def run(self, job, hidden):
        self.runs += 1
        failing = {*job.answer[-1].text.split(), *self.strict} - set(job.dropped)
        items = [
            {
                "name": part.name,
                "score": part.points * (part.name not in failing),
                "max_score": part.points,
                "state": "failed" if part.name in failing else "passed",
                "timed": False,
                "cause": "a-bug" * (part.name in failing),
                "sentence": f"It fails {part.name}." * (part.name in failing),
            }
            for part in EXERCISES[job.exercise].parts
        ]
        is_whole = all(item["score"] for item in items)
        return Result("passed" if is_whole else "failed", "A report.", items=items)


def work(fails="", **written):
    """gqa and causal are worth 3 points each."""
    answers = {f"answer-{name}": text for name, text in written.items()}
    return answered(A, answers, **{KERNEL: f"void mine(); // {fails}"})


def download(name, files, year=2020):
    write_files(Path(), {name: zipped(files, dict.fromkeys(files, year))})
    os.utime(name, ((year - 1970) * 365 * 86400,) * 2)
    return name


def saved(name, text):
    return write_files(Path(), {name: text}) / name


def canvas_export(*numbers, name="export.csv", section="A"):
    rows = [f'"{n:02}, Student",{1000 + n},s{n:02},student{n:02},{section}' for n in numbers]
    return saved(name, "\n".join([CANVAS, "    Points Possible,,,,", *rows]))


def from_canvas(number, upload, file="a.ipynb"):
    return f"{number:02}student_{1000 + number}_{upload}_{file}"


def worksheet(rows, name="worksheet.csv", maximum="24.00", first=30):
    """`rows` has each student's number, and their time or their time and group."""
    lines = [MOODLE]
    for n, row in rows.items():
        time, group = (row, "") if isinstance(row, str) else row
        person = f"Participant {first + n},Student {n:02},student{n:02}@example.org"
        lines.append(f'{person},Submitted,{group},,{maximum},Yes,"{time}",-')
    return saved(name, "\n".join(lines))


def from_moodle(number, first=30):
    return f"Student {number:02}_{first + number}_assignsubmission_file/a.ipynb"


def marks(column="score", assignment=A):
    rows = table(Path("grading", assignment, "marks.csv"))
    return {id.removesuffix("@example.org"): row[column] for id, row in rows.items()}


def for_canvas(path=STATE / "canvas.csv"):
    return {id: list(row.values())[-1] for id, row in table(path, "ID").items() if id}


def for_moodle():
    return {id: row["Grade"] for id, row in table(STATE / "moodle.csv", "Identifier").items()}


def page(student):
    return (STATE / "feedback" / f"{marks('gradebook_id')[student]}.html").read_text()


def mark(student, score, comment=None, cell="answer-decode"):
    """As formgrader's handlers do it."""
    where = (A, A, marks("gradebook_id")[student])
    with Gradebook("sqlite:///gradebook.db", "attnlab") as gradebook:
        grade = gradebook.find_grade(cell, *where)
        grade.manual_score = score
        grade.needs_manual_grade = score is None and grade.auto_score is None
        if comment:
            gradebook.find_comment(cell, *where).manual_comment = comment
        gradebook.db.commit()


def edit_source(change):
    book = nbformat.read(path := Path("source", A, f"{A}.ipynb"), 4)
    book.cells = change({cell.id: cell for cell in book.cells}) or book.cells
    nbformat.write(book, path)


def set_points(cell, points):
    edit_source(lambda cells: cells[cell].metadata.nbgrader.update(points=points))


def new_question(name="extra", points=3):
    roles = {"grade": True, "solution": True, "locked": False, "task": False, "schema_version": 3}
    metadata = {"nbgrader": {**roles, "grade_id": f"answer-{name}", "points": points}}
    return [
        nbformat.v4.new_markdown_cell(f"What is {name} for?", id=f"question-{name}"),
        nbformat.v4.new_markdown_cell("The model's.", id=f"answer-{name}", metadata=metadata),
    ]


def dies_at(point, arguments):
    """Runs the command in a fork that ends, as by SIGKILL, just before that rename or commit."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    steps = itertools.count()

    def counted(step):
        return lambda *given: os._exit(9) if next(steps) == point else step(*given)

    os.replace, Book.commit = counted(os.replace), counted(Book.commit)
    try:
        main(arguments)
    finally:
        os._exit(0)
