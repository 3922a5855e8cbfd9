"""docs/exercises.md, followed as it is written, and an instructor's other changes to a course."""

import fcntl
import re
import shlex
import shutil

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from attnlab.building.cache import cache_root
from attnlab_grader.classroom.jobs import supervisor
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.exercises import find_exercise
from tests.classes.synthetic import KV_HEAD, KV_HEAD_WRONG, answered, table, write_files
from tests.support import ROOT, run_module

GUIDE = (ROOT / "docs" / "exercises.md").read_text()


def follow(heading, attnlab, course):
    """Saves each listing under the last file name that the prose gave, and runs each command."""
    section = GUIDE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    for prose, language, code in re.findall(r"(.*?)```(\w+)\n(.*?)```", section, re.DOTALL):
        if language != "sh":
            write_files(course, {re.findall(r"`(attnlab_exercises/[\w.]+)`", prose)[-1]: code})
        for line in code.splitlines() if language == "sh" else ():
            attnlab(*shlex.split(line)[1:])


def hand_in(course, assignment, name, *codes):
    for number, code in enumerate(codes, 1):
        book = nbformat.read(course / "release" / assignment / f"{assignment}.ipynb", 4)
        next(cell for cell in book.cells if cell.id == name).source = f"%%kernel {name}\n{code}"
        write_files(course / "in", {f"student0{number}/a.ipynb": nbformat.writes(book)})


def column(assignment, name):
    return [row[name] for row in table(f"grading/{assignment}/marks.csv").values()]


@pytest.mark.slow
def test_the_guide_adds_an_exercise(course, attnlab, tmp_path):
    follow("Add an exercise", attnlab, course)
    key = find_exercise("row_max").solution
    hand_in(course, "extra_softmax", "row_max", key, key.replace("-INFINITY", "0"), "")
    attnlab("grade", "extra_softmax", "in")
    assert column("extra_softmax", "score") == ["10", "7", "0"]
    page = course / "grading" / "extra_softmax" / "feedback" / "student02.html"
    assert "Start from -INFINITY" in page.read_text()

    at_home = shutil.copytree(course / "release" / "extra_softmax", tmp_path / "home")
    assert "largest =" not in "".join(p.read_text() for p in at_home.rglob("*.*"))
    book = nbformat.read(course / "in" / "student02" / "a.ipynb", 4)
    NotebookClient(book, timeout=300, resources={"metadata": {"path": at_home}}).execute()
    assert book.cells[-2].outputs[-1].data["text/plain"] == "7.0"


def test_points_change_by_check_or_in_the_notebook_alone(course, attnlab):
    follow("Change the points", attnlab, course)
    assert "worth 50 points" in (course / "release" / "06_flash" / "06_flash.ipynb").read_text()

    source = course / "source" / "01_tensors" / "01_tensors.ipynb"
    write_files(course / "in", {"student01/a.ipynb": answered("01_tensors", kv_head=KV_HEAD)})
    attnlab("grade", "01_tensors", "in")
    book = nbformat.read(source, 4)
    next(cell for cell in book.cells if cell.id == "kv_head-test").metadata.nbgrader.points = 1.5
    nbformat.write(book, source)
    attnlab("release", "01_tensors")
    assert "points=1.5" in (course / "release" / "01_tensors" / source.name).read_text()
    assert " 0 checked now" in attnlab("grade", "01_tensors")
    assert column("01_tensors", "score") + column("01_tensors", "max_score") == ["1.5", "26.5"]


TIMED = """
from dataclasses import replace
from attnlab_grader.exercises import EXERCISES
from attnlab_grader.exercises.model import Budget
from attnlab_grader.exercises.model import Reading

kv_head = EXERCISES["kv_head"]

def speed(probe, rng):
    seconds = probe.seconds(next(iter(kv_head.families[0].cases(rng))))
    return Reading(0 < seconds < float("inf"), "it was timed")

EXERCISE = replace(kv_head, budgets=[Budget("speed", "", 2, speed, "", (), timed=True)])
"""


def test_timed_points_have_a_column_and_can_be_switched_off(course, attnlab):
    write_files(course, {"attnlab_exercises/kv_head.py": TIMED})
    attnlab("sync", "kv_head")
    write_files(course / "in", {"student01/a.ipynb": answered("01_tensors", kv_head=KV_HEAD)})

    def row(*options):
        attnlab("grade", "01_tensors", "in", *options)
        return [column("01_tensors", name)[0] for name in ("autograded", "timed", "max_score")]

    assert row() == ["3", "2", "30"]
    assert row("--no-timing") == row() == ["3", "0", "28"]


@pytest.mark.parametrize("timed", [False, True])
def test_only_a_timed_job_keeps_other_jobs_out(timed, course, tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNLAB_CACHE", str(tmp_path / "cache"))

    def try_to_join(*_):
        with (cache_root() / "timing.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return Result("alone", "")
        return Result("in company", "")

    monkeypatch.setattr(supervisor, "_supervise", try_to_join)
    result = supervisor.run_job(Job(1, "bubblewrap", timed=timed))
    assert result.status == ("alone" if timed else "in company")


@pytest.mark.parametrize(
    "text, words",
    [
        ("\n1 / 0", r"mine.py, line 2: division by zero"),
        ("EXERCISE = 1", "must set EXERCISE"),
        (TIMED.replace("budgets=[", 'name="mine", budgets=['), "no mine.cpp"),
    ],
)
def test_a_faulty_declaration_is_explained(text, words, course, attnlab):
    write_files(course, {"attnlab_exercises/mine.py": text})
    assert words in attnlab("list", status=2)


def test_a_submission_cannot_bring_exercises(course, attnlab, monkeypatch):
    planted = {"attnlab_exercises/a.py": "1 / 0", "nbgrader_config.py": "", "source/x": ""}
    monkeypatch.chdir(write_files(course / "submitted" / "student01", planted))
    assert "kv_head" in attnlab("list")


@pytest.mark.slow
def test_an_instructors_python_test_runs_and_stays_hidden(course, attnlab):
    source = course / "source" / "01_tensors" / "01_tensors.ipynb"
    book = nbformat.read(source, 4)
    book.cells = [cell for cell in book.cells if cell.id.startswith("kv_head")]
    roles = {"grade": True, "solution": False, "locked": True, "task": False, "schema_version": 3}
    check = "assert kv_head(77, 80, 2) == kv_head(78, 80, 2)"
    hidden = f"### BEGIN HIDDEN TESTS\n{check}\n### END HIDDEN TESTS\n5"
    mine = new_code_cell(hidden, metadata={"nbgrader": {**roles, "grade_id": "mine", "points": 5}})
    book.cells = [new_code_cell("%load_ext attnlab"), *book.cells, mine]
    nbformat.write(book, source)
    attnlab("release", "01_tensors")
    hand_in(course, "01_tensors", "kv_head", KV_HEAD, KV_HEAD_WRONG)
    attnlab("grade", "01_tensors", "in")
    assert column("01_tensors", "mine") == ["5", "0"]
    assert run_module("nbgrader", "generate_feedback", "01_tensors").returncode == 0
    assert not [page for page in course.rglob("*.html") if "kv_head(77" in page.read_text()]
