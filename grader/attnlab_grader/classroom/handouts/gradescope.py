"""One assignment as a Gradescope autograder."""

import json
from collections.abc import Iterator
from pathlib import Path

from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.handouts.archive import File, packages, write_zip
from attnlab_grader.classroom.jobs.job import digest


def _files(assignment: Assignment) -> Iterator[File]:
    scheme, here = assignment.scheme("bubblewrap"), Path(__file__).parent
    yield "setup.sh", (here / "gradescope_setup.sh").read_bytes()
    yield "run_autograder", (here / "gradescope_run.sh").read_bytes()
    yield from packages("lib", "lib")
    yield from ((name, text.encode("latin-1")) for name, text in scheme.files.items())
    settings = {
        "sheets": {sheet.name: sheet.notebook for sheet in scheme.sheets},
        # Derived, so that the course's own seed never leaves the course.
        "seed": int(digest([scheme.seed, assignment.name]), 16),
        "timing": scheme.timing,
        "dropped": scheme.dropped,
    }
    yield "private/scheme.json", json.dumps(settings).encode()


def write_autograder(assignment: Assignment, path: Path) -> None:
    write_zip(path, _files(assignment))
