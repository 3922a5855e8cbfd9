"""`attnlab grade`: checks what has been taken in, and enters it. Any step can be killed."""

import contextlib
import json
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from attnlab.files import atomic_write
from attnlab.sandbox import Kind
from attnlab_grader.checking.version import checker_version
from attnlab_grader.classroom.grading.assessor import Assessor, own_tokens
from attnlab_grader.classroom.grading.canvas import CanvasColumns
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.downloads import Downloads
from attnlab_grader.classroom.grading.gradebook import open_book
from attnlab_grader.classroom.grading.ledger import Ledger
from attnlab_grader.classroom.grading.matching import Matcher
from attnlab_grader.classroom.grading.outcome import Outcome
from attnlab_grader.classroom.grading.progress import progress
from attnlab_grader.classroom.grading.rebuild import rebuilt
from attnlab_grader.classroom.grading.roll import Listings, Roll
from attnlab_grader.classroom.grading.store import Results
from attnlab_grader.classroom.grading.students import Student, find_students
from attnlab_grader.classroom.intake.files import file_entry
from attnlab_grader.classroom.intake.layouts import from_submitted
from attnlab_grader.classroom.jobs.job import Job
from attnlab_grader.classroom.jobs.pools import Pool

EXCHANGE_FILES = ("timestamp.txt", "submission_secret.txt")

OpenPool = Callable[[Collection[str]], AbstractContextManager[Pool]]  # given the jobs' languages


class Grading:
    """Of what is stored when it is made."""

    def __init__(self, assignment: Assignment, sandbox: Kind) -> None:
        self.assignment, policy = assignment, assignment.policy
        self.scheme = assignment.scheme(sandbox)
        self.downloads = Downloads(assignment.state)
        self.roll = Roll.read(assignment.course.state)
        self.listings = Listings.read(assignment.state)
        self.columns = CanvasColumns(assignment, self.roll.columns)
        self.results = Results(assignment.state, policy.round, policy.checker)
        if self.results.is_empty:
            self.results = Results(assignment.state, policy.round, checker_version())
        with open_book(assignment) as book:
            enrolled = book.enrolled()
        matcher, collected = Matcher(self.roll.roster, self.listings), assignment.course.collected()
        self.students = find_students(self.downloads.receipts, matcher, policy, enrolled, collected)

    def jobs(self, students: Sequence[Student]) -> Iterator[Job]:
        for student in students:
            if student.work:
                yield from self.scheme.jobs(self.downloads.submission(student.work.first))

    def check(
        self, students: Sequence[Student], open_pool: OpenPool, into: Results | None = None
    ) -> tuple[int, int]:
        """Returns how many different answers were checked, and how many had been before."""
        if not into and self.assignment.policy.checker != self.results.checker:
            self.assignment.policy.checker = self.results.checker
            self.assignment.save_policy()
        results = into or self.results
        is_new = {job.key: not results.find(job) for job in self.jobs(students)}
        total, kept = sum(is_new.values()), len(is_new) - sum(is_new.values())
        if total:
            jobs = (
                job
                for timed in (False, True)
                for job in self.jobs(students)
                if job.timed == timed and is_new.pop(job.key, False)
            )
            graded = (cell.grades for sheet in self.scheme.sheets for cell in sheet.checks)
            exercises = (self.scheme.exercises[name] for name in graded)
            languages = {e.backend.name for e in exercises if any(b.of_target for b in e.budgets)}
            with open_pool(languages) as pool:
                for job, result in progress(pool.run(jobs), "checking", total):
                    results.put(job, result)
        return total, kept

    def next_round(self) -> Results:
        """Where everything is checked anew. No mark comes from it until it is adopted."""
        return Results(self.assignment.state, self.assignment.policy.round + 1, checker_version())

    def compare(self, new: Results) -> Iterator[tuple[Outcome, Outcome]]:
        with self.assessor() as now:
            then = replace(now, results=new)
            yield from ((now.assess(student), then.assess(student)) for student in self.students)

    def adopt(self, new: Results) -> None:
        policy = self.assignment.policy
        self.results, policy.checker, policy.round = new, new.checker, policy.round + 1
        self.assignment.save_policy()

    @contextlib.contextmanager
    def assessor(self, *, is_settled: bool = False) -> Iterator[Assessor]:
        """With the gradebook fitted to the release, and to who is who, unless it is already."""
        with open_book(self.assignment) as book:
            ledger = Ledger(book)
            if not is_settled:
                self._settle(ledger)
            yield Assessor(
                self.assignment, self.scheme, self.downloads, self.results, self.columns, ledger
            )

    def _settle(self, ledger: Ledger) -> None:
        """Rows whose work has gone to another key are cleared. Their marks are in the ledger."""
        ledger.align(self.scheme.sheets)
        owners = {student.key: own_tokens(student) for student in self.students}
        for key in ledger.shown_keys():
            shown = ledger.shown(key)
            if shown and shown.owner not in {*owners.get(key, ()), f"key:{key}"}:
                shutil.rmtree(self.assignment.folder("autograded", key), ignore_errors=True)
                ledger.book.remove(key)
                ledger.show(key, None)
        ledger.book.commit()

    def enter(self) -> Iterator[Outcome]:
        with self.assessor() as assessor:
            for student in progress(self.students, "entering", len(self.students)):
                self.write_notebooks(outcome := assessor.enter(student))
                yield outcome

    def notebook(self, outcome: Outcome, name: str) -> str:
        (sheet,) = (sheet for sheet in self.scheme.sheets if sheet.name == name)
        dropped = [
            f"in {exercise}, the check {check} was dropped for the whole class ({reason})"
            for exercise, checks in self.scheme.dropped.items()
            for check, reason in checks.items()
        ]
        answers, key = outcome.submission.on(sheet), self.assignment.key_cells
        return json.dumps(rebuilt(sheet, answers, outcome.marks, key, [*outcome.notes, *dropped]))

    def write_notebooks(self, outcome: Outcome) -> None:
        """Where formgrader and generate_feedback look, with what the exchange needs beside them."""
        student = outcome.student
        if not (student.has_handed_in or outcome.is_marked_by_hand):
            return
        folder, submitted = (
            self.assignment.folder(s, student.key) for s in ("autograded", "submitted")
        )
        names = [f"{sheet.name}.ipynb" for sheet in self.scheme.sheets]
        for name in names:
            atomic_write(folder / name, self.notebook(outcome, name.removesuffix(".ipynb")))
        for path in folder.glob("*.ipynb"):
            if path.name not in names:
                path.unlink()
        # nbgrader skips a submission whose timestamp is here, so only one that was taken in may be.
        time = from_submitted(student.key, submitted).time
        if not time or any(
            r.time == time.isoformat() for a in student.attempts for r in a.receipts
        ):
            for name in EXCHANGE_FILES:
                with (
                    contextlib.suppress(OSError),
                    file_entry(submitted / name, name).open() as file,
                ):
                    atomic_write(folder / name, file.read(1000))
