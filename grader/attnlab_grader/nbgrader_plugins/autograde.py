"""Makes `nbgrader autograde`, and formgrader's button, grade as `attnlab grade` does.

It is an exporter because that is what opens a submission's file: a preprocessor would never see
a notebook that is renamed, or that nbformat cannot read.
"""

import fnmatch
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
from nbconvert.exporters import NotebookExporter
from nbgrader.converters import NbGraderException
from traitlets import Bool

from attnlab.errors import AttnlabError
from attnlab.sandbox import Kind
from attnlab_grader.checking.version import checker_version
from attnlab_grader.classroom.grading.course import Assignment, Course
from attnlab_grader.classroom.grading.downloads import Downloads
from attnlab_grader.classroom.grading.migration import opened
from attnlab_grader.classroom.grading.receiving import Receiver
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.grading.students import Student
from attnlab_grader.classroom.intake.layouts import from_submitted
from attnlab_grader.classroom.intake.lms_names import Sender
from attnlab_grader.classroom.jobs.pools import local_pool
from attnlab_grader.classroom.jobs.supervisor import unavailable_reason
from attnlab_grader.nbgrader_plugins.patches import glob_below


class Marking(NotebookExporter):
    sandbox = Bool(True, help="With False, students' C++ runs with your own rights.").tag(
        config=True
    )

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._converter = settings["parent"]
        self._course = Course.of(self._converter)
        self._gradings: dict[str, tuple[Grading, dict[Sender, Student]]] = {}
        self._kind: Kind = "bubblewrap" if self.sandbox else "none"
        try:
            if why := unavailable_reason(self._kind, checker_version()):
                raise AttnlabError(why)
            self._converter.assignments = self._notebooks_to_write()
        except AttnlabError as error:
            self._converter.log.error(error)
            raise NbGraderException(error) from None

    def _notebooks_to_write(self) -> dict[str, list[str]]:
        """The release's notebooks for every student, whatever their own files are called."""
        layout, wanted = self._course.layout, dict[str, list[str]]()
        for name in fnmatch.filter(self._course.assignments, layout.assignment_id):
            pattern = layout.format_path(layout.submitted_directory, layout.student_id, name)
            if folders := glob_below(pattern):
                grading = self._take_in(self._course.assignment(name), folders)
                sheets = fnmatch.filter([s.name for s in grading.scheme.sheets], layout.notebook_id)
                wanted |= {f: [f"{f}/{sheet}.ipynb" for sheet in sheets] for f in folders}
        return wanted

    def _take_in(self, assignment: Assignment, folders: list[str]) -> Grading:
        form = self._converter._format_source(re.escape(assignment.name), "(.*)", escape=True)
        handed = (from_submitted(re.split(form, folder)[1], Path(folder)) for folder in folders)
        with opened(assignment):
            Receiver(assignment, Downloads(assignment.state)).take_in_collected(handed)
            grading = Grading(assignment, self._kind)
            with grading.assessor():  # clears rows that have moved, once for the class
                students = {sender: s for s in grading.students for sender in s.senders}
        self._gradings[assignment.name] = grading, students
        return grading

    def from_filename(self, filename: str, resources: Any = None, **options: Any) -> Any:
        names = resources["nbgrader"]
        assignment, key = self._course.assignment(names["assignment"]), names["student"]
        if Path(filename).parent.resolve() != assignment.folder("submitted", key).resolve():
            return super().from_filename(filename, resources, **options)  # nbgrader's second pass
        grading, students = self._gradings[assignment.name]
        student = students[Sender("folder", key)]
        # nbgrader has copied the student's other files, and feedback would hand them back.
        shutil.rmtree(assignment.folder("autograded", key), ignore_errors=True)
        with assignment.locked():
            grading.check([student], partial(local_pool, 1, self._kind, [str(self._course.root)]))
            with grading.assessor(is_settled=True) as assessor:
                grading.write_notebooks(outcome := assessor.enter(student))
        self._converter.log.info("%s: %s (%s)", key, outcome.status, outcome.reason)
        if outcome.errors:
            raise AttnlabError(outcome.reason)
        notebook = nbformat.reads(grading.notebook(outcome, names["notebook"]), 4)
        return self.from_notebook_node(notebook, resources, **options)
