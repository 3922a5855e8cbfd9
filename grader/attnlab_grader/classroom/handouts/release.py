"""nbgrader's generate_assignment, for a live assignment too. If it fails, nothing has changed."""

import contextlib
import fnmatch
import logging
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nbgrader.converters import GenerateAssignment, NbGraderException
from nbgrader.coursedir import CourseDirectory

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Assignment, Course
from attnlab_grader.classroom.grading.gradebook import open_book
from attnlab_grader.classroom.grading.ledger import Ledger
from attnlab_grader.classroom.grading.migration import opened
from attnlab_grader.classroom.grading.releases import sheets_in
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.handouts.contents import Contents, contents_of
from attnlab_grader.classroom.intake.sheet import Sheet

_LEFT_OUT = "Left out, as no notebook of the assignment names them: %s"


@contextlib.contextmanager
def _setting(layout: Any, **values: Any) -> Iterator[None]:
    """Formgrader keeps one layout for as long as it runs, so even a failure must restore it."""
    with contextlib.ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, layout, name, getattr(layout, name))
            setattr(layout, name, value)
        yield


def _refuse_renaming(before: Sequence[Sheet], now: Mapping[str, Sheet]) -> None:
    """Answers and marks are stored under a cell's grade id, and would all count for nothing."""
    for sheet in (sheet for sheet in before if sheet.name in now):
        kept = {cell.grade_id for cell in now[sheet.name].cells}
        gone = {
            c.ids[1:]: c.grade_id for c in sheet.cells if c.is_marked and c.grade_id not in kept
        }
        for cell in now[sheet.name].cells:
            if cell.is_marked and cell.ids[1:] and (old := gone.get(cell.ids[1:])):
                advice = "Put the id back. For a different question, make a new cell."
                raise AttnlabError(
                    f"{old} has been graded, and is now called {cell.grade_id}. {advice}"
                )


class Generate(GenerateAssignment):  # type: ignore[misc]
    """Stands in for nbgrader's own, on its command line and in formgrader."""

    def _contents(self, folder: str) -> Contents:
        return contents_of(Path(folder), self.coursedir.ignore)

    def init_notebooks(self) -> None:
        super().init_notebooks()
        for folder, notebooks in self.assignments.items():
            meant = {path.name for path in self._contents(folder).notebooks}
            notebooks[:] = [name for name in notebooks if Path(name).name in meant]

    def init_assignment(self, assignment_id: str, student_id: str) -> None:
        with _setting(self.coursedir, ignore=["*", ".*"]):
            super().init_assignment(assignment_id, student_id)
        source = self._format_source(assignment_id, student_id)
        contents = self._contents(source)
        for path in contents.files:
            copy = Path(self._format_dest(assignment_id, student_id), path.relative_to(source))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        if contents.left_out and not self.no_database:
            self.log.warning(
                _LEFT_OUT, ", ".join(str(p.relative_to(source)) for p in contents.left_out)
            )

    def start(self) -> None:
        course = Course.of(self)
        names = fnmatch.filter(course.assignments, self.coursedir.assignment_id)
        if self.no_database or not names:
            return super().start()  # type: ignore[no-any-return]
        try:
            for name in names:
                with opened(assignment := course.assignment(name)):
                    self._replace(assignment)
        except AttnlabError as error:
            self.log.error(error)
            raise NbGraderException(error) from None

    def _replace(self, assignment: Assignment) -> None:
        """nbgrader deletes the old release before it makes the new, so it is tried elsewhere."""
        folder = assignment.folder("release")
        with _setting(self.coursedir, assignment_id=assignment.name):
            if self.force or not folder.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    sheets = {s.name: s for s in sheets_in(self._rehearse(assignment, scratch))}
                if self.coursedir.notebook_id != "*" and assignment.has_release:
                    sheets = {sheet.name: sheet for sheet in assignment.sheets} | sheets
                if assignment.has_downloads:
                    _refuse_renaming(assignment.sheets, sheets)
                with open_book(assignment) as book:
                    Ledger(book).align(list(sheets.values()))
            super().start()
        assignment.releases.keep(sheets_in(folder))
        # Formgrader may be used at once, so it must show marks out of the new points.
        if assignment.has_downloads:
            deque(Grading(assignment, "none").enter(), maxlen=0)

    def _rehearse(self, assignment: Assignment, scratch: str) -> Path:
        config = self.config.copy()
        config.SaveCells = type(config)(enabled=False)
        quiet = logging.Logger("rehearsal", logging.ERROR)
        quiet.parent = self.log
        with _setting(self.coursedir, release_directory=scratch):
            trial = Generate(self.coursedir, config=config, log=quiet, no_database=True)
            trial.run_pre_convert_hook = trial.run_post_convert_hook = lambda: None
            trial.start()
            return assignment.folder("release")


class _Messages(logging.Handler):
    """nbgrader logs the exception that stopped it, and raises another that says to see the log."""

    def __init__(self, tell: Callable[[str], object]) -> None:
        super().__init__()
        self._tell, self.cause = tell, ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR and not self.cause:
            self.cause = str(sys.exception() or record.getMessage())
        elif record.msg == _LEFT_OUT:
            self._tell(record.getMessage())


def release(assignment: Assignment, tell: Callable[[str], object]) -> None:
    """`attnlab release`, with nbgrader's errors put plainly."""
    course = assignment.course
    layout = CourseDirectory(config=course.config, assignment_id=assignment.name)
    log, messages = logging.Logger("release"), _Messages(tell)
    log.addHandler(messages)
    with contextlib.chdir(course.root):
        try:
            Generate(layout, config=course.config, force=True, log=log).start()
        except NbGraderException as error:
            notebooks = sorted(path.name for path in assignment.folder("source").glob("*.ipynb"))
            hint = f"\nIts notebooks are {', '.join(notebooks)}." * (len(notebooks) > 1)
            cause = messages.cause or error
            raise AttnlabError(f"{assignment.name} was not released. {cause}{hint}") from None
