"""`attnlab grade`: take in, check, enter, publish. Each step can be killed, and run again."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from attnlab.errors import AttnlabError
from attnlab.files import atomic_write
from attnlab.sandbox import Kind
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.gradebook import open_book
from attnlab_grader.classroom.grading.outcome import Outcome, Recorder
from attnlab_grader.classroom.grading.rebuild import rebuilt
from attnlab_grader.classroom.grading.records import Records, Student
from attnlab_grader.classroom.grading.store import Results
from attnlab_grader.classroom.intake.files import file_entry
from attnlab_grader.classroom.intake.layouts import Handed, open_class
from attnlab_grader.classroom.intake.submission import Submission, printable, read_submission
from attnlab_grader.classroom.jobs.job import Job
from attnlab_grader.classroom.jobs.pools import Pool

T = TypeVar("T")
EXCHANGE_FILES = ("timestamp.txt", "submission_secret.txt")


def _progress(items: Iterable[T], what: str, total: int) -> Iterator[T]:
    form = "{desc:9}{bar:30} {n_fmt} of {total_fmt}, {remaining} left"
    pace = 0.5 if sys.stderr.isatty() else 30  # a log needs few lines
    yield from tqdm(
        items, what, total, bar_format=form, mininterval=pace, smoothing=0, disable=total < 2
    )


class Grading:
    def __init__(self, assignment: Assignment, sandbox: Kind) -> None:
        self.assignment = assignment
        self.scheme = assignment.scheme(sandbox)
        self.records = Records(assignment.state)
        self.results = Results(assignment.state)

    def read(self, handed: Handed) -> Submission:
        try:
            return read_submission(handed.entries(), self.scheme.sheets)
        except Exception as error:  # one submission must not stop the class, whatever it holds
            return Submission("unreadable", [printable(f"reading it failed: {error!r}"[:300])])

    def _is_another_assignment(self, handed: Sequence[Handed], keys: Iterable[str]) -> bool:
        """One or two may really have sent the wrong file, but not on top of a right one."""
        wrong = 0
        for state in (self.read(one).state for one in handed):
            if state in ("answered", "blank"):
                return False
            wrong += state == "wrong-notebook"
        earlier = filter(None, map(self.records.read, keys))
        return wrong > 2 or (wrong > 0 and any(r.submission.state == "answered" for r in earlier))

    def take_in(self, path: Path) -> list[str]:
        """Returns the names of the files that belong to nobody."""
        name, course = self.assignment.name, self.assignment.course
        if course.root.is_relative_to(path.resolve()):
            raise AttnlabError(f"{path} holds the course itself. Give only the submissions.")
        with open_class(path, name, course.assignments) as (handed, strays):
            senders = [one.sender for one in handed]
            collected = {
                s for s in senders if os.path.isdir(self.assignment.folder("submitted", s.id))
            }
            keys = self.records.keys_for(senders, collected)
            if self._is_another_assignment(handed, keys.values()):
                problem = f"No notebook in {path} is of {name}, so nothing was changed"
                raise AttnlabError(f"{problem}. Is it the right download?")
            by_key: dict[str, Handed] = {}
            for one in handed:
                if (first := by_key.setdefault(keys[one.sender], one)) is not one:
                    first.parts += one.parts
            for key, one in _progress(by_key.items(), "reading", len(by_key)):
                self.records.put(key, one, self.read(one))
        return strays

    def students(self) -> list[Student]:
        with open_book(self.assignment) as book:
            return self.records.students(book.enrolled())

    def _jobs(self, students: Sequence[Student]) -> Iterator[Job]:
        for student in students:
            if record := self.records.read(student.key):
                yield from self.scheme.jobs(record.submission)

    def check(
        self,
        students: Sequence[Student],
        open_pool: Callable[[], AbstractContextManager[Pool]],
        *,
        force: bool = False,
    ) -> tuple[int, int]:
        """Returns how many different answers were checked, and how many had been before."""
        is_new = {job.key: force or not self.results.find(job) for job in self._jobs(students)}
        total, kept = sum(is_new.values()), len(is_new) - sum(is_new.values())
        if total:
            jobs = (
                job
                for timed in (False, True)
                for job in self._jobs(students)
                if job.timed == timed and is_new.pop(job.key, False)
            )
            with open_pool() as pool:
                for job, result in _progress(pool.run(jobs), "checking", total):
                    self.results.put(job, result)
        return total, kept

    def enter(self, students: Sequence[Student]) -> Iterator[Outcome]:
        with open_book(self.assignment) as book:
            recorder = Recorder(self.assignment, self.scheme, self.records, self.results, book)
            yield from map(recorder.enter, _progress(students, "entering", len(students)))

    def notebook(self, outcome: Outcome, name: str) -> str:
        (sheet,) = (sheet for sheet in self.scheme.sheets if sheet.name == name)
        answers = outcome.submission.on(sheet)
        return json.dumps(rebuilt(sheet, answers, outcome.marks, self.assignment.key_cells))

    def write_notebooks(self, outcome: Outcome) -> None:
        """Where formgrader and generate_feedback look, with what the exchange needs beside them."""
        if outcome.submission.state == "missing":
            return
        key = outcome.student.key
        folder = self.assignment.folder("autograded", key)
        for sheet in self.scheme.sheets:
            atomic_write(folder / f"{sheet.name}.ipynb", self.notebook(outcome, sheet.name))
        for name in EXCHANGE_FILES:
            given = self.assignment.folder("submitted", key) / name
            with contextlib.suppress(OSError), file_entry(given, name).open() as file:
                atomic_write(folder / name, file.read(1000))
