"""Kills, lost workers and the outer limits."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest
from nbgrader.api import Gradebook

from attnlab_grader.classroom.intake.answers import Code
from attnlab_grader.classroom.jobs.job import Job
from attnlab_grader.classroom.jobs.supervisor import OuterLimits, run_job
from tests.classes.synthetic import KV_HEAD, KV_HEAD_WRONG, answered, table, write_files
from tests.classes.term import dies_at
from tests.support import is_running, wait_until

A = "01_tensors"
STUDENTS = 8


def hand_in(folder, count=STUDENTS):
    codes = [f"{(KV_HEAD, KV_HEAD_WRONG)[n % 2]}// {n}" for n in range(count)]
    books = (answered(A, {"answer-slice": "Mine"}, kv_head=code) for code in codes)
    return write_files(folder, {f"student{n:02}/a.ipynb": book for n, book in enumerate(books)})


def in_gradebook():
    with Gradebook("sqlite:///gradebook.db", "attnlab") as gradebook:
        return sorted((s.student_id, s.score) for s in gradebook.assignment_submissions(A))


@contextlib.contextmanager
def started(*arguments, **settings):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **settings) as process:
        try:
            yield process
        finally:
            process.kill()


def judges(process):
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(process.pid).children()
        return [child for child in children if "judge_main" in " ".join(child.cmdline())]


@pytest.mark.slow
def test_a_run_that_dies_at_any_write_loses_and_doubles_nothing(course, attnlab, tmp_path):
    arguments = ["grade", A, str(hand_in(tmp_path / "in", 2)), "--csv", "out.csv"]
    attnlab("release", A)
    shutil.copytree(course, tmp_path / "before")
    attnlab(*arguments)
    expected = table("out.csv"), in_gradebook()
    shutil.copytree(course / "grading" / "private", tmp_path / "before" / "grading" / "private")
    results = course / "grading" / A / "results"
    shutil.copytree(results, tmp_path / "before" / results.relative_to(course))

    for point in range(100):
        os.chdir(shutil.copytree(tmp_path / "before", tmp_path / str(point)))
        died = dies_at(point, arguments)
        attnlab(*arguments)
        assert (table("out.csv"), in_gradebook()) == expected, point
        if not died:
            break
    assert 12 < point < 99


@pytest.mark.slow
def test_a_killed_run_resumes_and_a_cluster_that_loses_a_worker_agrees(course, attnlab, tmp_path):
    pytest.importorskip("distributed")
    inbox, results = hand_in(tmp_path / "in"), course / "grading" / A / "results"
    with started("attnlab_grader", "grade", A, inbox, "--jobs", 2) as run:
        wait_until(lambda: len(list(results.glob("*/*.json"))) >= 2)
        orphans = wait_until(lambda: judges(run))
    wait_until(lambda: not any(is_running(judge.pid) for judge in orphans), 20)
    done = len(list(results.glob("*/*.json")))
    assert done < STUDENTS
    said = attnlab("grade", A, inbox, "--csv", "one machine.csv")
    assert f"{STUDENTS - done} checked now, {done} known" in said
    scores = in_gradebook()
    assert [score == 3 for _, score in scores] == [True, False] * (STUDENTS // 2)

    shutil.rmtree(results)
    card = tmp_path / "scheduler.json"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            started("dask", "scheduler", "--port=0", "--scheduler-file", card, *local)
        )
        wait_until(lambda: card.exists() and card.read_text().rstrip().endswith("}"))
        address = json.loads(card.read_text())["address"]
        # The workers cannot see the course or the submissions.
        blind = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--chdir", "/"]
        blind += ["--tmpfs", course, "--tmpfs", inbox, sys.executable, "-m", "dask", "worker"]
        workers = []
        for _ in range(2):
            command = [*blind, address, "--nthreads=1", "--no-nanny", *local]
            workers.append(stack.enter_context(subprocess.Popen(command)))
            stack.callback(workers[-1].kill)
        options = ["--scheduler", address, "--csv", "cluster.csv"]
        run = stack.enter_context(started("attnlab_grader", "grade", A, *options))
        (victim,) = wait_until(psutil.Process(workers[0].pid).children)
        wait_until(lambda: judges(victim))
        victim.kill()
        assert run.wait(300) == 0
    assert (course / "cluster.csv").read_bytes() == (course / "one machine.csv").read_bytes()
    assert in_gradebook() == scores


def kv_head(statements):
    code = f"int64_t kv_head(int64_t h, int64_t Hq, int64_t Hkv) {{ {statements}; return 0; }}"
    return Job(1, "bubblewrap", "kv_head", [Code("kv_head", code)])


@pytest.mark.parametrize(
    "limits, words",
    [
        ({"seconds": 2}, "2 s"),
        ({"memory": 2**20}, "1 MiB of memory"),
        ({"threads": 1}, "1 threads"),
    ],
)
def test_the_outer_limits_stop_a_check(limits, words, course):
    result = run_job(kv_head("for (volatile int n = 0;;) n = 1"), limits=OuterLimits(**limits))
    assert (result.status, result.score()) == ("stopped", 0)
    assert words in result.text


def test_a_worker_with_another_checker_refuses(course):
    result = run_job(Job(1, "bubblewrap", "kv_head", checker="0.0+other"))
    assert result.status == "error"
    assert "Install the same" in result.text


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_stores_no_mark_and_the_next_run_gives_one(course, attnlab, break_compiler):
    book = answered("01_tensors", kv_head=KV_HEAD)
    inbox, state = (
        write_files(course / "in", {"student01/a.ipynb": book}),
        course / "grading/01_tensors",
    )
    with break_compiler('case "$*" in *" main.o"*) set -- "$@" -o /dev/full;; esac'):
        attnlab("grade", "01_tensors", inbox, "--no-sandbox", status=1)
    row = table(state / "marks.csv")["student01"]
    assert (row["status"], row["score"]) == ("error", "") and "No space" in row["reason"]
    assert not list(state.glob("results/*"))
    attnlab("grade", "01_tensors", "--no-sandbox")
    assert table(state / "marks.csv")["student01"]["score"] == "3"
