"""The judge: a process for one job. It has the seed and the expected values, and runs no answer."""

import contextlib
import json
import os
import shutil
import socket
import sys
import threading
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from attnlab.building.toolchain import find_toolchain
from attnlab.errors import AttnlabError, CompileError
from attnlab.sandbox import active_sandbox
from attnlab_grader.checking.judge import check_source
from attnlab_grader.checking.verdict import Verdict
from attnlab_grader.classroom.intake.answers import KernelAnswer
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.classroom.jobs.shapes import shape_of
from attnlab_grader.classroom.jobs.supervisor import end_descendants
from attnlab_grader.exercises import find_exercise
from attnlab_grader.exercises.model import Exercise, Reading
from attnlab_grader.reports import html_report, text_report

_DROPPED = "dropped for the whole class, so every answer that runs earns it"


def _with_dropped(exercise: Exercise, dropped: Sequence[str]) -> Exercise:
    # A stub is known by its first family, so that one has to keep its cases.
    families = [family for family in exercise.families if family.name not in dropped]
    families += [
        replace(family, summary=_DROPPED, cases=lambda rng: ())
        for family in exercise.families
        if family.name in dropped
    ]
    # A variant may need the very feature that was dropped.
    keeps_variants = not any(family.name in dropped for family in exercise.families)
    budgets = [
        replace(
            budget, summary=_DROPPED, measure=lambda *_: Reading(True, ""), requires=(), variants=()
        )
        if budget.name in dropped
        else replace(budget, variants=budget.variants if keeps_variants else ())
        for budget in exercise.budgets
    ]
    # A name that no budget has, so that a race costs nothing.
    race_budget = _DROPPED if exercise.race_budget in dropped else exercise.race_budget
    return replace(exercise, families=families, budgets=budgets, race_budget=race_budget)


def _with_dropped_earned(verdict: Verdict, dropped: Sequence[str]) -> Verdict:
    """Even a family with no cases waits, if a simpler one has run out of time."""
    items = (
        replace(item, state="passed", detail="") if item.name in dropped else item
        for item in verdict.items
    )
    return replace(verdict, items=tuple(items))


def _check(job: Job) -> Result:
    exercise = _with_dropped(find_exercise(job.exercise), job.dropped)
    try:
        source = KernelAnswer(job.answer).source()
    except CompileError as error:
        verdict = Verdict(exercise.name, "compile-error", exercise.points, message=str(error))
    else:
        verdict = check_source(exercise, source, seed=job.seed, timing=job.timed, suspects=True)
        verdict = _with_dropped_earned(verdict, job.dropped)
    if verdict.status == "error":
        return Result("error", verdict.message)
    timed = {budget.name for budget in exercise.budgets if budget.timed}
    items = [
        {
            "name": item.name,
            "score": item.earned,
            "max_score": item.points,
            "state": item.state,
            "timed": item.name in timed,
            "cause": item.failure.cause.name if item.failure else "",
            "sentence": item.failure.cause.sentence if item.failure else "",
        }
        for item in verdict.items
    ]
    shape = shape_of("\n".join(cell.text for cell in job.answer), exercise.stub)
    reports = text_report(verdict), html_report(verdict)
    return Result(verdict.status, *reports, items, shape, find_toolchain().version)


def _carry_out(job: Job, folder: Path) -> Result:
    folder.mkdir(mode=0o700)
    os.chdir(folder)
    for name, content in job.files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode("latin-1"))
    if not job.script:
        return _check(job)
    from attnlab_grader.classroom.jobs.own_tests import run_own_tests

    return run_own_tests(job)


def _end_with_parent(channel: socket.socket, scratch: str) -> None:
    with contextlib.suppress(OSError):
        channel.recv(1)
    end_descendants(os.getpid())
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def main() -> None:
    channel, sandbox = socket.socket(fileno=int(sys.argv[1])), active_sandbox()
    assert sandbox
    job = Job.from_json(json.loads(channel.makefile("rb").readline()))
    threading.Thread(target=_end_with_parent, args=(channel, sandbox.scratch), daemon=True).start()
    try:
        result = _carry_out(job, Path(sandbox.scratch, "files"))
    except AttnlabError as error:
        result = Result("error", str(error))
    channel.sendall(json.dumps(asdict(result)).encode() + b"\n")
    threading.Event().wait()  # the parent ends this process, and whatever it has left running


if __name__ == "__main__":
    main()
