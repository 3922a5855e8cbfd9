"""Opens an assignment, and first brings what format 1 stored of it into today's format.

The old files are only read. Each step can be repeated, and policy.json, written last, says that
all have been taken.
"""

import contextlib
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import combinations, product
from pathlib import Path
from typing import Any

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.grading.assessor import answer_digest
from attnlab_grader.classroom.grading.course import Assignment, Course
from attnlab_grader.classroom.grading.downloads import Downloads
from attnlab_grader.classroom.grading.gradebook import open_book
from attnlab_grader.classroom.grading.ledger import Entry, Ledger, Shown
from attnlab_grader.classroom.grading.policy import Policy
from attnlab_grader.classroom.grading.roll import Listings, Roll
from attnlab_grader.classroom.grading.store import Results
from attnlab_grader.classroom.intake.lms_names import Fit, Sender, canvas_name
from attnlab_grader.classroom.intake.people import Person
from attnlab_grader.classroom.intake.roster import ClassList, Listing
from attnlab_grader.classroom.intake.submission import Submission
from attnlab_grader.classroom.jobs.job import Job, Result, digest
from attnlab_grader.classroom.jobs.scheme import Scheme
from attnlab_grader.storage import folder_locked, read_json, stored_format

_RELEASED_CHECKER = "0.1.0+048c2be309"
_VERSION = re.compile(r"with attnlab (\S+\+[0-9a-f]{10})")


def _tell(text: str) -> None:
    print(text, file=sys.stderr)


def migrate_rosters(course: Course) -> None:
    """Each assignment had its own."""
    paths = [
        p for p in course.state.glob("*/roster.json") if not p.with_name("listings.json").exists()
    ]
    for path in sorted(paths, key=lambda path: path.stat().st_mtime):
        given, listings = ClassList(), Listings()
        for old in (read_json(path) or {})["people"]:
            number, time = old.pop("moodle_id"), old.pop("submitted")
            given.people.append(Person(**old, is_numbered=old["id"] == number))
            given.listings.append(Listing(old["id"], number, submitted=time))
        with folder_locked(course.state):
            roll = Roll.read(course.state)
            for new in (person for person in given.people if not person.is_numbered):
                if (old := roll.roster.people.get(new.id)) and not old.spellings & new.spellings:
                    roll.roster.remove(old)  # the gradebook already has the two as one
            roll.add(given, listings, _tell)
            roll.write(course.state)
            listings.write(path.parent)


def _records(state: Path) -> Iterator[tuple[str, dict[str, Any], Submission]]:
    for path in sorted(state.glob("students/*.json")):
        record = read_json(path) or {}
        yield path.stem, record, Submission.from_json(record["submission"])


def _submissions(state: Path) -> None:
    downloads, receipts = Downloads(state), []
    with downloads.staging():
        for _, record, submission in _records(state):
            sender = Sender(**record["sender"])
            named = canvas_name(sender.reply_to, lambda one, s=sender: Fit(one == s))  # type: ignore[misc]
            receipt = replace(
                downloads.receipt_for(sender, submission),
                upload=named.upload if named else 0,
                time=record["time"],
                marked_late=record["marked_late"],
                downloaded=record["taken"],
                listed=record["roster_time"],
            )
            receipts.append(receipt)
        downloads.add(receipts, "an earlier version of attnlab")


def _old_results(state: Path, job: Job, checker: str) -> Iterator[tuple[Job, Result]]:
    """Each was named by a digest of its whole job."""
    drops = [c for n in range(len(job.dropped) + 1) for c in combinations(job.dropped, n)]
    for dropped, timed, sandbox in product(drops, (False, True), ("bubblewrap", "none")):
        old = replace(job, checker=checker, dropped=dropped, timed=timed, sandbox=sandbox)  # type: ignore[arg-type]
        if fields := read_json(state / "results" / f"{digest(asdict(old))}.json"):
            yield old, Result(**fields)


def _results(state: Path, scheme: Scheme) -> str:
    """Returns the version of the checker that they came from."""
    report = state / "report.html"
    versions = _VERSION.findall(report.read_text("utf-8")) if report.exists() else []
    checker = [_RELEASED_CHECKER, *versions][-1]
    results, done = Results(state, 1, checker), set()
    for _, _, submission in _records(state):
        for job in scheme.jobs(submission):
            if job.key not in done:
                done.add(job.key)
                for old, result in _old_results(state, job, checker):
                    results.put(old, result)
    return checker


def _seen(row: Any, cell: Cell, scheme: Scheme, recorded: list[str] | None) -> dict[str, Any]:
    """`recorded` has what was last marked and what was shown, as "2 points for DIGEST"."""
    marked, shown = recorded or [f"{cell.points} points for "] * 2
    points, _, answer = (marked if row.needs_manual_grade else shown).partition(" points for ")
    share = scheme.points(cell) / cell.points if cell.points else 1
    seen = {"points": float(points) * share, "automatic": row.auto_score}
    seen["dropped"] = sorted(scheme.dropped.get(cell.grades, ()))
    return seen | ({"answer": answer} if cell.is_answer and recorded else {})


def _marks_of(
    ledger: Ledger, scheme: Scheme, key: str, record: dict[str, Any], overrides: dict[str, Any]
) -> None:
    """Says what each of a student's rows was given for. The ledger then reads it as any other."""
    submission = Submission.from_json(record["submission"]) if record else Submission("missing")
    work = Sender(**record["sender"]).token if record else ""
    shown = Shown(work or f"id:{key}", work)
    grades, comments = ledger.book.grades(key)[key], ledger.book.comments(key)[key]
    for sheet, cell in ((s, c) for s in scheme.sheets for c in s.cells):
        name = "/".join(place := (sheet.name, cell.grade_id))
        seen: dict[str, Any] = {"cell": name, "answer": answer_digest(sheet, cell, submission)}
        if place in comments:
            shown.rows[comments[place].id] = seen, [None]
        if row := grades.get(place):
            seen = seen | _seen(row, cell, scheme, record.get("recorded", {}).get(name))
            entry = Entry(owner=shown.owner, work=work, **seen)
            if override := overrides.get(name):
                if override["before"] is not None:
                    ledger.add(replace(entry, score=override["before"]))
                entry = replace(entry, score=override["points"], extra=row.extra_credit)
                ledger.add(replace(entry, reason=override["reason"], answer=override["answer"]))
            shown.rows[row.id] = seen, [entry.score, entry.extra, row.needs_manual_grade]
    ledger.show(key, shown)


def _marks(assignment: Assignment, scheme: Scheme, overrides: dict[str, Any]) -> None:
    records = assignment.state / "students"
    with open_book(assignment) as book:
        ledger = Ledger(book)
        for key in sorted({*overrides, *(path.stem for path in records.glob("*.json"))}):
            if (shown := ledger.shown(key)) is None or shown.owner == f"key:{key}":
                record = read_json(records / f"{key}.json") or {}
                _marks_of(ledger, scheme, key, record, overrides.get(key, {}))
        ledger.read_changes()
        book.commit()


def _migrate(assignment: Assignment) -> None:
    state = assignment.state
    fields = read_json(state / "policy.json") or {}
    overrides = fields.pop("overrides", {})
    policy = Policy(**fields)
    scheme = assignment.scheme("bubblewrap", policy)
    _submissions(state)
    policy.checker = _results(state, scheme)
    _marks(assignment, scheme, overrides)
    listed = Roll.read(assignment.course.state).roster
    senders = {key: Sender(**record["sender"]).token for key, record, _ in _records(state)}
    policy.extensions = {
        f"id:{id}" if listed.get(id) else senders.get(id, f"id:{id}"): granted
        for id, granted in policy.extensions.items()
    }
    policy.write(state / "policy.json")


@contextlib.contextmanager
def opened(assignment: Assignment) -> Iterator[None]:
    """Holds its lock. One with no release is left as it is, until it has one."""
    with assignment.locked():
        migrate_rosters(assignment.course)
        state = assignment.state
        version = stored_format(state / "policy.json")
        if assignment.has_release and (
            version == 1 or (not version and (state / "students").exists())
        ):
            _migrate(assignment)
        yield
