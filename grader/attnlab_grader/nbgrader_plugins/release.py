"""Keeps answers out of a release, and model answers out of feedback."""

from pathlib import Path
from typing import Any

from nbconvert.preprocessors import Preprocessor
from nbformat import NotebookNode
from nbgrader.preprocessors import NbGraderPreprocessor
from traitlets import Bool

from attnlab.files import atomic_write
from attnlab_grader.cells import Cell
from attnlab_grader.classroom.grading.course import Course
from attnlab_grader.classroom.grading.rebuild import RUBRIC_TAG
from attnlab_grader.classroom.handouts.leaks import refuse_leak, refuse_leaks_in
from attnlab_grader.exercises import own


class FinishRelease(NbGraderPreprocessor):  # type: ignore[misc]
    """Adds the instructor's own exercises, and stops a release that would give an answer away."""

    def preprocess(self, notebook: NotebookNode, resources: Any) -> Any:
        course, names = Course.of(self.parent.parent), resources["nbgrader"]
        folder = course.folder("release", names["assignment"])
        for exercise in filter(None, (Cell.of(cell).grades for cell in notebook.cells)):
            for file, text in own.public_files(course.root / own.FOLDER, exercise).items():
                atomic_write(folder / own.FOLDER / file, text)
        source = Path("source", names["assignment"])
        text = "\n".join(cell.source for cell in notebook.cells)
        refuse_leak(source / f"{names['notebook']}.ipynb", text, course.exercises.values())
        for path in filter(Path.is_file, folder.rglob("*")):
            refuse_leaks_in(
                source / path.relative_to(folder), path.read_bytes(), course.exercises.values()
            )
        return notebook, resources


class RemoveRubrics(Preprocessor):
    """Formgrader shows a marker the model answers. Feedback must not."""

    enabled = Bool(True)

    def preprocess(self, notebook: NotebookNode, resources: Any) -> Any:
        notebook.cells = [c for c in notebook.cells if RUBRIC_TAG not in c.metadata.get("tags", ())]
        return notebook, resources
