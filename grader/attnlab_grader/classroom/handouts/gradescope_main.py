"""Runs on Gradescope: from submission/ to results/results.json. It needs no nbgrader or torch."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from attnlab.files import atomic_write
from attnlab.sandbox import Kind, bubblewrap
from attnlab_grader.classroom.intake.files import folder_entries
from attnlab_grader.classroom.intake.sheet import Sheet
from attnlab_grader.classroom.intake.submission import read_submission
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.classroom.jobs.scheme import Mark, Scheme
from attnlab_grader.classroom.jobs.supervisor import run_job
from attnlab_grader.exercises import EXERCISES, own

_PRIVATE = ("source/private", "submission", "results", "submission_metadata.json")


def _sandbox(root: Path) -> Kind:
    """A container usually forbids namespaces. There the answer runs as a user who owns nothing."""
    if not bubblewrap.unavailable_reason() or os.geteuid() != 0:
        return "bubblewrap"
    (root / "results").mkdir(exist_ok=True)
    for path in (root / name for name in _PRIVATE):
        if path.exists():
            path.chmod(0o700)
    return "user"


def _scheme(root: Path) -> Scheme:
    settings = json.loads((root / "source" / "private" / "scheme.json").read_bytes())
    sheets = [Sheet(name, notebook) for name, notebook in settings.pop("sheets").items()]
    folder = root / "source" / own.FOLDER
    files = {f"{own.FOLDER}/{p.name}": p.read_bytes().decode("latin-1") for p in folder.glob("*.*")}
    exercises = EXERCISES | own.load(folder)
    return Scheme(sheets, exercises, sandbox=_sandbox(root), files=files, **settings)


def _test(mark: Mark) -> dict[str, Any]:
    return {
        "name": mark.exercise,
        "score": mark.score,
        "max_score": mark.points,
        "status": "passed" if mark.score == mark.points else "failed",
        "output": mark.result.text,
        "output_format": "text",
    }


def main(root: Path) -> None:
    started, scheme = time.monotonic(), _scheme(root)
    submission = read_submission(folder_entries(root / "submission"), scheme.sheets)

    def result_of(job: Job) -> Result:
        return run_job(job, [str(root)]) if job.exercise else Result("by-hand", "")

    marks = [mark for mark in scheme.marks(submission, result_of) if mark.exercise]
    if failed := next((mark for mark in marks if mark.score is None), None):
        sys.exit(failed.result.text)  # with no results, Gradescope reports a failure and not a 0
    notes = [*submission.notes, "This score is for the kernels. Your instructor marks the rest."]
    results = {
        "score": sum(mark.score or 0 for mark in marks),
        "execution_time": round(time.monotonic() - started),
        "output": "\n".join(notes),
        "output_format": "text",  # the default would show a file's name as HTML
        "stdout_visibility": "hidden",
        "tests": list(map(_test, marks)),
    }
    atomic_write(root / "results" / "results.json", json.dumps(results, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
