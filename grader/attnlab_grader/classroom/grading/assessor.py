"""Works out a student's marks from what is stored, and shows them in the gradebook."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.grading import flags
from attnlab_grader.classroom.grading.canvas import CanvasColumns
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.downloads import Downloads
from attnlab_grader.classroom.grading.lateness import assess
from attnlab_grader.classroom.grading.ledger import Entry, Ledger, Shown
from attnlab_grader.classroom.grading.outcome import Grade, Outcome
from attnlab_grader.classroom.grading.store import Results
from attnlab_grader.classroom.grading.students import Student, group_token
from attnlab_grader.classroom.intake.sheet import Place, Sheet, marked_cells
from attnlab_grader.classroom.intake.submission import Submission
from attnlab_grader.classroom.jobs.job import digest
from attnlab_grader.classroom.jobs.scheme import Scheme


def answer_digest(sheet: Sheet, cell: Cell, submission: Submission) -> str:
    """Of what a cell marks. Empty if nothing was answered."""
    answers = submission.on(sheet)
    kernel = sheet.kernel_in(cell) or cell.grades
    answer = answers.written.get(cell.grade_id) or answers.kernels.get(kernel)
    return digest(asdict(answer)) if answer else ""


def owner_of(student: Student) -> Shown:
    """A mark for a student's own work follows that work, should it prove to be another's."""
    is_their_own = student.sender in student.senders and not student.team
    return Shown(student.work_token if is_their_own else student.tokens[0], student.work_token)


def own_tokens(student: Student) -> set[str]:
    return {*student.tokens, f"key:{student.key}"}


def _work_tokens(student: Student) -> set[str]:
    """A group's work may have been marked before it was known to be one."""
    senders = [*student.teams, student.sender] if student.sender else []
    return {*map(group_token, student.teams.values()), *(sender.token for sender in senders)}


def _applying(
    entries: Sequence[Entry], student: Student, answer: str, is_comment: bool
) -> tuple[Entry | None, bool]:
    """The newest for this answer, or else one that is stale. Their own comes before the group's.

    The group's is that of the member whose answer was marked first. Any other's is for them alone.
    """
    tokens, work = own_tokens(student), _work_tokens(student)
    shared = [entry for entry in entries if entry.work in work and not entry.reason]
    first = {entry.answer: entry.owner for entry in shared}
    offered = [entry for entry in entries if entry.owner in tokens]
    offered += [entry for entry in shared if entry.owner == first[entry.answer]]
    offered = [entry for entry in offered if entry.is_comment == is_comment]
    if entry := next((e for e in offered if e.reason or e.answer in (None, answer)), None):
        return entry, False
    return next(iter(offered), None), True


def _is_singled_out(entries: Sequence[Entry], student: Student, answer: str) -> bool:
    owners = [entry.owner for entry in entries if entry.answer == answer and not entry.reason]
    return (
        bool(owners)
        and owners[-1] not in own_tokens(student)
        and bool({*owners} & own_tokens(student))
    )


@dataclass(frozen=True)
class Assessor:
    assignment: Assignment
    scheme: Scheme
    downloads: Downloads
    results: Results
    columns: CanvasColumns
    ledger: Ledger

    @cached_property
    def _cells(self) -> dict[Place, tuple[Sheet, Cell]]:
        sheets = self.scheme.sheets
        return {
            (s.name, c.grade_id): (s, c)
            for s in sheets
            for c in s.cells
            if c.is_answer or c.is_marked
        }

    def entries(self, student: Student, place: Place) -> list[Entry]:
        return self.ledger.entries(own_tokens(student) | _work_tokens(student), place)

    def assess(self, student: Student) -> Outcome:
        """Changes nothing."""
        submission = Submission("missing", ["nothing was handed in"])
        if student.work:
            submission = self.downloads.submission(student.work.first)
        outcome = Outcome(student, submission, list(self.scheme.marks(submission, self.results.of)))
        # Scores that nbgrader's own autograder gave stay, where there is no work to check.
        is_ours = student.has_handed_in or (self.ledger.shown(student.key) or Shown("")).work
        stock = {} if is_ours else self.ledger.book.grades(student.key)[student.key]
        for place, (sheet, cell) in self._cells.items():
            answer, entries = answer_digest(sheet, cell, submission), self.entries(student, place)
            outcome.seen[place] = {"cell": "/".join(place), "answer": answer}
            outcome.is_adjusted |= _is_singled_out(entries, student, answer)
            if cell.is_answer or cell.nbgrader.get("task"):
                comment, _ = _applying(entries, student, answer, is_comment=True)
                outcome.comments[place] = (comment and comment.comment) or None
            if cell.is_marked:
                # A task cell has no answer of its own.
                is_answered = bool(answer) if cell.is_answer else submission.state == "answered"
                outcome.unanswered += cell.is_answer and not answer
                automatic = None if is_answered else 0.0
                automatic = outcome.tests[place].score if place in outcome.tests else automatic
                automatic = stock[place].auto_score if place in stock else automatic
                self._grade(outcome, place, automatic, entries)
        if student.has_handed_in:
            self._assess_lateness(outcome)
        team = [f"this is the work of the group {student.team}"] if student.team else []
        outcome.notes[:0] = [*team, *submission.notes, *outcome.late.notes]
        self._assess_standing(outcome)
        return outcome

    def _grade(
        self, outcome: Outcome, place: Place, automatic: float | None, entries: list[Entry]
    ) -> None:
        cell, test, seen = self._cells[place][1], outcome.tests.get(place), outcome.seen[place]
        points, name = self.scheme.points(cell), cell.grades or cell.grade_id
        dropped = sorted(self.scheme.dropped.get(cell.grades, ()))
        seen |= {"points": points, "automatic": automatic, "dropped": dropped}
        entry, is_stale = _applying(entries, outcome.student, seen["answer"], is_comment=False)
        if not entry or entry.score is None:
            is_newer = bool(test and test.result.is_from_newer_checker)
            if is_held := is_stale and is_newer and (automatic or 0) < points:
                outcome.staff_notes.append(f"{name} {flags.NEWER_CHECKER}")
            extra = entry.extra if entry else None
            outcome.grades[place] = Grade(
                points, automatic, automatic is None or is_held, None, extra
            )
            return
        scale = points / entry.points if entry.points else 1
        score = min(round(entry.score * scale, 2), points)
        is_same = entry.answer in (None, seen["answer"])
        was_a_raise = entry.score >= (entry.automatic or 0)
        if (
            is_same
            and was_a_raise
            and set(dropped) - set(entry.dropped)
            and score < (automatic or 0)
        ):
            outcome.notes.append(
                f"{name} had been set to {score:g}, and a dropped check gives more"
            )
            outcome.grades[place] = Grade(points, automatic, False, None, entry.extra)
            return
        outcome.grades[place] = Grade(points, automatic, is_stale, score, entry.extra)
        if entry.reason:
            outcome.is_adjusted = True
            since = "" if is_same else ", and the answer has changed since"
            outcome.notes.append(f"{name} was set to {score:g} ({entry.reason}){since}")
        elif test:
            outcome.notes.append(f"{name} was set to {score:g} by a marker")
        if is_stale:
            outcome.staff_notes.append(f"{name} {flags.STALE}, as the answer has changed")
        elif test and score < (automatic or 0) and automatic != (entry.automatic or 0) * scale:
            outcome.staff_notes.append(f"that {flags.HELD_DOWN}, which is now {automatic:g}")

    def _assess_lateness(self, outcome: Outcome) -> None:
        worth = dict.fromkeys((sheet.name for sheet in self.scheme.sheets), (0.0, 0.0))
        for (sheet, _), grade in outcome.grades.items():
            score, total = worth[sheet]
            worth[sheet] = (
                score + (grade.points if grade.is_pending else grade.score),
                total + grade.points,
            )
        book, student = self.ledger.book, outcome.student
        outcome.late = assess(
            self.assignment, student, book.due, book.extension(student.key), worth
        )
        outcome.is_adjusted |= bool(outcome.late.extension)
        outcome.staff_notes += outcome.late.staff_notes
        # Moodle knows the time, and a fresh worksheet has it.
        is_from_moodle = bool(student.sender and student.sender.layout == "moodle")
        outcome.is_provisional |= is_from_moodle and flags.NO_TIME in outcome.late.staff_notes

    def _assess_standing(self, outcome: Outcome) -> None:
        student, decided = outcome.student, self.assignment.policy.excused
        is_excused, others = self.columns.excusals(student.person)
        outcome.is_excused = decided.get(token := student.among(decided), is_excused)
        outcome.is_adjusted |= outcome.is_excused
        in_lms = student.listing.grade if student.listing else ""
        if column := self.columns.own:
            in_lms = column.cell(student.person.canvas_id)
        is_zero = outcome.submission.state != "answered" and not self.assignment.policy.zero_missing
        if is_zero and set(in_lms) & set("123456789"):
            student.doubt = f"the LMS already has {in_lms} for them"
        if others and token not in decided:
            outcome.is_provisional = True
            outcome.staff_notes.append(
                f"{flags.MAY_BE_EXCUSED} {', '.join(others)}, which may be this"
            )
        if student.attempts and student.attempts[-1].has_successor and not student.is_chosen:
            outcome.is_provisional = True
            outcome.staff_notes.append(flags.NOT_DOWNLOADED)
        if outcome.doubt:
            outcome.staff_notes.append(f"{flags.NO_MARK}, as {outcome.doubt}")
        for is_for_student, note in self._about_the_work(outcome):
            (outcome.notes if is_for_student else outcome.staff_notes).append(note)
        outcome.staff_notes += [flags.NOT_LISTED] * (not student.is_listed)

    def _about_the_work(self, outcome: Outcome) -> Iterator[tuple[bool, str]]:
        student, work = outcome.student, outcome.student.work
        if not (work and work.is_answered):
            return
        if release := outcome.submission.release:
            had = marked_cells(self.assignment.releases.newest_first[-release])
            added = [p[1] for p in outcome.grades if p not in had and not outcome.seen[p]["answer"]]
            yield from [(True, f"{flags.ADDED_SINCE} {', '.join(added)} was added")] * bool(added)
        position = (
            student.attempts.index(work) if work in student.attempts else len(student.attempts)
        )
        later = [a for a in student.attempts[position + 1 :] if a.first.state != "missing"]
        earlier = [attempt for attempt in student.attempts[:position] if attempt.is_answered]
        if student.is_chosen:
            is_passed_over = any(attempt.is_answered for attempt in later)
            yield (
                True,
                "the instructor chose which submission counts"
                + f", {flags.PASSED_OVER}" * is_passed_over,
            )
        elif later:
            why = "; ".join(self.downloads.submission(later[-1].first).notes)
            yield True, f"a later upload had no answers ({why}), {flags.NOTHING_LATER}"
        if earlier and not student.is_chosen:
            yield True, f"the newest of {len(earlier) + 1} submissions counts"
            yield from [(False, flags.RESUBMITTED)] * (not work.is_order_known)
            before = self.downloads.submission(earlier[-1].first)
            gone = [
                cell.grade_id
                for place, (sheet, cell) in self._cells.items()
                if cell.is_answer
                and answer_digest(sheet, cell, before)
                and not outcome.seen[place]["answer"]
            ]
            yield from [(False, f"{flags.LACKS_ANSWERS} {', '.join(gone)}")] * bool(gone)

    def enter(self, student: Student) -> Outcome:
        """Doing it twice is the same as doing it once."""
        book, key = self.ledger.book, student.key
        book.enrol(key, student.person)
        self.ledger.read_changes(key)  # formgrader may be in use
        outcome = self.assess(student)
        if student.has_handed_in or outcome.is_marked_by_hand or self.ledger.shown(key):
            grades = {
                place: {
                    "auto_score": grade.automatic,
                    "manual_score": grade.by_hand,
                    "extra_credit": grade.extra,
                    "needs_manual_grade": grade.is_pending,
                }
                for place, grade in outcome.grades.items()
            }
            comments = {
                place: {
                    "manual_comment": comment,
                    "auto_comment": "No response."
                    if self._cells[place][1].is_answer and not outcome.seen[place]["answer"]
                    else None,
                }
                for place, comment in outcome.comments.items()
            }
            self.ledger.write(key, owner_of(student), outcome.seen, grades, comments)
            if student.has_handed_in:
                book.set_lateness(
                    key, outcome.late.time, outcome.late.extension, outcome.late.penalties
                )
        book.commit()
        return outcome
