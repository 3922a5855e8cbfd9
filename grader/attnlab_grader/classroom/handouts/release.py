"""`attnlab release`: nbgrader's generate_assignment, with its errors put plainly."""

import contextlib
import logging
import shutil
import sys
import tempfile

from nbgrader.converters import GenerateAssignment, NbGraderException
from nbgrader.coursedir import CourseDirectory

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Assignment


class _FirstCause(logging.Handler):
    """nbgrader logs the exception that stopped it, and raises another that says to see the log."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR and not self.cause:
            self.cause = str(sys.exception() or record.getMessage())


def release(assignment: Assignment) -> None:
    """If it fails, the release before it stays."""
    course, folder = assignment.course, assignment.folder("release")
    layout = CourseDirectory(config=course.config, assignment_id=assignment.name)
    log, errors = logging.Logger("release"), _FirstCause()
    log.addHandler(errors)
    converter = GenerateAssignment(layout, config=course.config, force=True, log=log)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(course.root):
        earlier = shutil.copytree(folder, f"{scratch}/earlier") if folder.is_dir() else None
        try:
            converter.start()
        except NbGraderException as error:
            if earlier:
                shutil.copytree(earlier, folder, dirs_exist_ok=True)
            notebooks = sorted(path.name for path in assignment.folder("source").glob("*.ipynb"))
            hint = f"\nIts notebooks are {', '.join(notebooks)}." * (len(notebooks) > 1)
            cause = errors.cause or error
            raise AttnlabError(f"{assignment.name} was not released. {cause}{hint}") from None
