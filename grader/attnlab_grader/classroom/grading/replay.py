"""Checks one student's answer again, on the data that graded it, and changes no mark."""

from collections.abc import Iterator
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab.files import atomic_write
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.grading.students import find_student
from attnlab_grader.classroom.intake.answers import KernelAnswer
from attnlab_grader.classroom.jobs.supervisor import run_job


def replay(grading: Grading, wanted: str, exercise: str | None, save: Path | None) -> Iterator[str]:
    """With no exercise named, each one that lost points."""
    student = find_student(grading.students, wanted)
    jobs = [job for job in grading.jobs([student]) if job.exercise]
    if not jobs or exercise not in (None, *(job.exercise for job in jobs)):
        answered = ", ".join(job.exercise for job in jobs) or "none"
        raise AttnlabError(f"There is no such answer from {wanted}. They answered: {answered}.")
    if exercise:
        jobs = [job for job in jobs if job.exercise == exercise]
    else:
        jobs = [job for job in jobs if grading.results.of(job).status != "passed"]
    if not jobs:
        yield f"Every answer from {wanted} passed. To replay one, name its exercise."
    for job in jobs:
        result = run_job(job, [str(grading.assignment.course.root)])
        if result.status == "error":
            raise AttnlabError(result.text)
        yield result.text
        if stored := grading.results.find(job):
            is_same = stored.score() == result.score()
            yield "That is the score on record." if is_same else f"On record: {stored.score():g}."
            if not is_same and job.checker != grading.results.checker:
                yield f"That is from attnlab {grading.results.checker}, and this is {job.checker}."
        if save:
            suffix = grading.scheme.exercises[job.exercise].backend.suffix
            path = save / f"{student.key}-{job.exercise}{suffix}"
            atomic_write(path, KernelAnswer(job.answer).source().flattened())
            yield f"The answer is in {path}. Outside replay it would run with no sandbox."
