"""Runs on Gradescope: from submission/ to results/results.json. It needs no nbgrader or torch."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from attnlab.files import atomic_write
from attnlab.sandbox import Kind, bubblewrap
from attnlab_grader.classroom.intake.files import folder_entries
from attnlab_grader.classroom.intake.sheet import Sheet
from attnlab_grader.classroom.intake.submission import read_submission
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.classroom.jobs.scheme import Mark, Scheme
from attnlab_grader.classroom.jobs.supervisor import OUTER_LIMITS, run_job
from attnlab_grader.exercises import EXERCISES, own

_PRIVATE = ("source/private", "submission", "results", "submission_metadata.json")
_SPARE_SECONDS = 45  # for the container's start and end, which its timeout includes
_OUT_OF_TIME = Result(
    "stopped",
    "Time ran out before this check ended. Look for an endless loop, or a very slow kernel. If it "
    "passes on your own machine, ask your instructor to give the autograder more time.",
)


def _sandbox(root: Path) -> Kind:
    """A container usually forbids namespaces. There the answer runs as a user who owns nothing."""
    if not bubblewrap.unavailable_reason() or os.geteuid() != 0:
        return "bubblewrap"
    (root / "results").mkdir(exist_ok=True)
    for path in (root / name for name in _PRIVATE):
        if path.exists():
            path.chmod(0o700)
    return "user"


def _scheme(root: Path, settings: dict[str, Any], sheets: list[Sheet]) -> Scheme:
    folder = root / "source" / own.FOLDER
    files = {f"{own.FOLDER}/{p.name}": p.read_bytes().decode("latin-1") for p in folder.glob("*.*")}
    exercises = EXERCISES | own.load(folder)
    return Scheme(sheets, exercises, sandbox=_sandbox(root), files=files, **settings)


def check_in_time(
    jobs: Sequence[Job], run: Callable[[Job, float], Result], left: Callable[[], float]
) -> dict[str, Result]:
    """Each job has an equal share of what is left, so that one endless answer costs only itself.

    One that is cut short has a second turn, if the others have left it more than it had.
    """
    results, had = dict.fromkeys((job.key for job in jobs), _OUT_OF_TIME), dict[str, float]()
    for _ in range(2):
        waiting = [job for job in jobs if results[job.key] is _OUT_OF_TIME]
        for position, job in enumerate(waiting):
            before = left()
            share = before / (1 if job.key in had else len(waiting) - position)
            if share > had.get(job.key, 0):
                result, had[job.key] = run(job, share), share
                if result.status != "stopped" or before - left() < share:
                    results[job.key] = result
    return results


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
    started = time.monotonic()
    settings = json.loads((root / "source" / "private" / "scheme.json").read_bytes())
    releases = [[Sheet(*item) for item in release.items()] for release in settings.pop("releases")]
    deadline = started + 60 * settings.pop("minutes") - _SPARE_SECONDS
    scheme, names = _scheme(root, settings, releases[0]), {sheet.name for sheet in releases[0]}
    sheets = [sheet for release in releases for sheet in release if sheet.name in names]
    submission = read_submission(folder_entries(root / "submission"), sheets)
    checked = check_in_time(
        [job for job in scheme.jobs(submission) if job.exercise],
        lambda job, seconds: run_job(job, [str(root)], replace(OUTER_LIMITS, seconds=seconds)),
        lambda: deadline - time.monotonic(),
    )
    marks = scheme.marks(submission, lambda job: checked.get(job.key, Result("by-hand", "")))
    kernels = [mark for mark in marks if mark.exercise]
    if failed := next((mark for mark in kernels if mark.score is None), None):
        sys.exit(failed.result.text)  # with no results, Gradescope reports a failure and not a 0
    notes = [*submission.notes, "This score is for the kernels. Your instructor marks the rest."]
    if unchecked := [mark.exercise for mark in kernels if mark.result is _OUT_OF_TIME]:
        notes.insert(0, f"Time ran out before {', '.join(unchecked)} had been checked.")
    results = {
        "score": sum(mark.score or 0 for mark in kernels),
        "execution_time": round(time.monotonic() - started),
        "output": "\n".join(notes),
        "output_format": "text",  # the default would show a file's name as HTML
        "stdout_visibility": "hidden",
        "tests": list(map(_test, kernels)),
    }
    atomic_write(root / "results" / "results.json", json.dumps(results, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
