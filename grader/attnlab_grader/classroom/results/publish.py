"""Writes everything that an instructor takes away, one student at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from attnlab.files import atomic_write
from attnlab_grader.classroom.grading.progress import some
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.grading.students import Student
from attnlab_grader.classroom.handouts.archive import File, write_zip
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.classroom.results import tables
from attnlab_grader.classroom.results.class_report import ClassReport
from attnlab_grader.classroom.results.pages import as_notebook, feedback_page

_HAS_A_SCALE = (
    "There is no moodle.csv, as the assignment has a scale in Moodle. Give it points there, and a "
    "new worksheet here."
)
_NO_WORKSHEET = (
    "Only Moodle's grading worksheet tells groups from students, and has the maximum grade. For "
    "moodle.csv and feedback.zip: attnlab grade {} --roster WORKSHEET.csv"
)
_ANONYMOUS = (
    "There is no canvas.csv, as the download is anonymous. Once Canvas shows the names, grade a "
    "new download: your marks are kept."
)
_NO_COLUMN = (
    "canvas.csv is out of {:g}. To fit it to a column of Canvas's, with its points and excusals: "
    "attnlab grade {} --column TITLE"
)
_LEFT_OUT = (
    "Not in feedback.zip, as their work came another way, or their page differs from their "
    "group's: {}. Send these from feedback/."
)


@dataclass
class Published:
    rows: list[tables.Row] = field(default_factory=list)
    files: dict[Path, str] = field(default_factory=dict)  # with what each is for
    remarks: list[str] = field(default_factory=list)


def publish(grading: Grading) -> Published:
    assignment, folder = grading.assignment, grading.assignment.state
    report, done = ClassReport(assignment, grading.results.checker), Published()
    for outcome in grading.enter():
        page = folder / "feedback" / f"{outcome.student.key}.html"
        atomic_write(page, feedback_page(assignment, outcome))
        report.add(outcome)
        done.rows.append(tables.row_of(outcome))
    current = {f"{row.student.key}.html" for row in done.rows}
    for page in (folder / "feedback").glob("*.html"):
        if page.name not in current:
            page.unlink()
    files = {"marks.csv": ("every mark, with its reason", tables.full_table(done.rows))}
    files |= _for_the_lms(grading, done)
    files["report.html"] = ("the class report", report.page(done.rows, grading.scheme.sandbox))
    for name, (purpose, text) in files.items():
        atomic_write(folder / name, text)
        done.files[folder / name] = purpose
    done.files[folder / "feedback"] = "a page for each student"
    if replies := _replies(done):
        write_zip(folder / "feedback.zip", _pages(folder / "feedback", replies))
        done.files[folder / "feedback.zip"] = "those pages, named for the LMS's upload"
    for path in {
        folder / name for name in ("moodle.csv", "canvas.csv", "feedback.zip")
    } - done.files.keys():
        path.unlink(missing_ok=True)
    return done


def _for_the_lms(grading: Grading, done: Published) -> dict[str, tuple[str, str]]:
    rows, worksheet, name = done.rows, grading.listings.moodle, grading.assignment.name
    if worksheet and not worksheet.has_scale:
        scaled = f", out of {worksheet.maximum:g}" if worksheet.maximum else ""
        purpose = f"for Moodle's Upload grading worksheet{scaled}"
        return {"moodle.csv": (purpose, tables.moodle_table(rows, worksheet))}
    if worksheet or any(s.layout == "moodle" for row in rows for s in row.student.senders):
        done.remarks.append(_HAS_A_SCALE if worksheet else _NO_WORKSHEET.format(name))
        return {}
    if not any(row.student.work and tables.canvas_identity(row.student) for row in rows):
        done.remarks.append(_ANONYMOUS)
        return {}
    if not (column := grading.columns.own) and grading.roll.columns:
        done.remarks.append(_NO_COLUMN.format(rows[0]["max_score"], name))
    purpose = "for Canvas's gradebook" + (f": {column.title}" if column else "")
    return {"canvas.csv": (printable(purpose), tables.canvas_table(rows, name, column))}


def _reply_names(student: Student) -> dict[str, bool]:
    """What the LMS takes as their feedback, and whether that goes to a whole group."""
    listing, names = student.listing, {}
    number = listing.participant if listing else ""
    own = f"Participant_{number}_assignsubmission_file_feedback.html"
    for sender in student.senders:
        is_shared = student.teams.get(sender) == sender.name
        if sender.layout != "moodle":
            names[sender.reply_to] = is_shared
        elif number:  # without the worksheet, a number may be anybody's
            names[sender.reply_to.replace("Participant", sender.name, 1) if is_shared else own] = (
                is_shared
            )
    if listing and number and not listing.group:
        names[own] = False  # by whichever route their work came
    return {printable(name): is_shared for name, is_shared in names.items() if name}


def _replies(done: Published) -> dict[str, str]:
    """Whose page goes under each name. A group's reaches every member, so it is nobody's own."""
    replies, left_out = dict[str, str](), []
    for row in (row for row in done.rows if row.student.has_handed_in):
        is_personal = row.is_adjusted or not row.student.team
        names = [
            n
            for n, is_shared in _reply_names(row.student).items()
            if not (is_shared and is_personal)
        ]
        replies |= {name: row.student.key for name in names if name not in replies}
        left_out += [] if names else [row["student"]]
    if left_out and any(_reply_names(row.student) for row in done.rows):
        done.remarks.append(_LEFT_OUT.format(some(left_out)))
    return replies


def _pages(folder: Path, replies: dict[str, str]) -> Iterator[File]:
    for name, key in replies.items():
        page = (folder / f"{key}.html").read_text("utf-8")
        # Canvas gives the file the name of the one that was handed in.
        yield name, (as_notebook(page) if name.endswith(".ipynb") else page).encode()
