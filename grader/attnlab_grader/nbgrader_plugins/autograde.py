"""Makes `nbgrader autograde`, and formgrader's button, grade as `attnlab grade` does.

It is an exporter because that is what opens a submission's file: a preprocessor would never see
a notebook that is renamed, or that nbformat cannot read.
"""

import fnmatch
import glob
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
from attnlab_grader.classroom.grading.course import Course
from attnlab_grader.classroom.grading.outcome import Outcome
from attnlab_grader.classroom.grading.records import Student
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.intake.layouts import from_submitted
from attnlab_grader.classroom.intake.roster import Person
from attnlab_grader.classroom.jobs.pools import local_pool
from attnlab_grader.classroom.jobs.supervisor import unavailable_reason


class Marking(NotebookExporter):
    sandbox = Bool(True, help="With False, students' C++ runs with your own rights.").tag(
        config=True
    )

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._converter = settings["parent"]
        self._course = Course.of(self._converter)
        self._gradings: dict[str, Grading] = {}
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
        layout, wanted = self._course.layout, {}
        for name in fnmatch.filter(self._course.assignments, layout.assignment_id):
            pattern = layout.format_path(layout.submitted_directory, layout.student_id, name)
            for folder in glob.glob(pattern):
                if name not in self._gradings:
                    self._gradings[name] = Grading(self._course.assignment(name), self._kind)
                sheets = [sheet.name for sheet in self._gradings[name].scheme.sheets]
                sheets = fnmatch.filter(sheets, layout.notebook_id)
                wanted[folder] = [f"{folder}/{sheet}.ipynb" for sheet in sheets]
        return wanted

    def from_filename(self, filename: str, resources: Any = None, **options: Any) -> Any:
        names = resources["nbgrader"]
        grading = self._gradings[names["assignment"]]
        submitted = grading.assignment.folder("submitted", names["student"])
        if Path(filename).parent.resolve() != submitted.resolve():  # nbgrader's second pass
            return super().from_filename(filename, resources, **options)
        with grading.assignment.locked():
            outcome = self._mark(grading, names["student"], submitted)
        self._converter.log.info("%s: %s (%s)", names["student"], outcome.status, outcome.reason)
        if outcome.errors:
            raise AttnlabError(outcome.reason)
        notebook = nbformat.reads(grading.notebook(outcome, names["notebook"]), 4)
        return self.from_notebook_node(notebook, resources, **options)

    def _mark(self, grading: Grading, key: str, submitted: Path) -> Outcome:
        # nbgrader has copied the student's other files, and feedback would hand them back.
        shutil.rmtree(grading.assignment.folder("autograded", key), ignore_errors=True)
        handed = from_submitted(key, submitted)
        grading.records.put(key, handed, grading.read(handed))
        person = grading.records.roster.identify([handed.sender]).get(handed.sender)
        students = [Student(key, person or Person(key), handed.sender)]
        pool = partial(local_pool, 1, self._kind, [str(self._course.root)])
        grading.check(students, pool)
        (outcome,) = grading.enter(students)
        grading.write_notebooks(outcome)
        return outcome
