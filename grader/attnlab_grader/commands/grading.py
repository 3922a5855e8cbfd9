"""The commands that take work in and give marks out."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from attnlab.errors import AttnlabError
from attnlab.files import atomic_write
from attnlab.sandbox import Kind
from attnlab_grader.checking.version import checker_version
from attnlab_grader.classroom.grading.canvas import find_column
from attnlab_grader.classroom.grading.course import Assignment, Course
from attnlab_grader.classroom.grading.downloads import Downloads
from attnlab_grader.classroom.grading.flags import LATE_ON_CANVAS
from attnlab_grader.classroom.grading.migration import migrate_rosters, opened
from attnlab_grader.classroom.grading.progress import some
from attnlab_grader.classroom.grading.receiving import Receiver
from attnlab_grader.classroom.grading.roll import Listings, Roll
from attnlab_grader.classroom.grading.run import Grading, OpenPool
from attnlab_grader.classroom.handouts.release import release
from attnlab_grader.classroom.intake.people import Person
from attnlab_grader.classroom.intake.roster import read_roster
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.classroom.jobs.pools import cluster_pool, local_pool
from attnlab_grader.classroom.results import tables
from attnlab_grader.classroom.results.publish import publish
from attnlab_grader.classroom.results.summary import summary
from attnlab_grader.classroom.results.totals import Totals
from attnlab_grader.storage import folder_locked

Arguments = argparse.Namespace


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_table(lines: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print(printable("  ".join(map(str.ljust, line, widths)).rstrip()))


@contextlib.contextmanager
def working_on(name: str, course: Course | None = None) -> Iterator[Assignment]:
    course = course or Course.here()
    if not course.assignment(name).has_release:
        say(f"Releasing {name}, which had no release.")
        release(course.assignment(name), say)
    with opened(assignment := course.assignment(name)):
        yield assignment


def sandbox_of(arguments: Arguments) -> Kind:
    return "none" if arguments.no_sandbox else "bubblewrap"


def _refuse_bad_options(arguments: Arguments) -> None:
    if arguments.jobs is not None and (arguments.jobs < 1 or arguments.scheduler):
        raise AttnlabError("--jobs takes a number from 1 up, and does not go with --scheduler.")
    inputs = [path.resolve() for path in (arguments.path, *arguments.roster) if path]
    if (csv := arguments.csv) and (csv.is_dir() or csv.resolve() in inputs):
        raise AttnlabError(f"--csv {csv} is a folder, or one of the inputs. Name a new file.")
    changes = (
        inputs or csv or arguments.column or {arguments.timing, arguments.zero_missing} != {None}
    )
    if arguments.dry_run and (changes or not arguments.force):
        raise AttnlabError("--dry-run goes with --force, and takes nothing in.")


def _warn_of_surprises(grading: Grading, is_forced: bool) -> None:
    assignment, checker = grading.assignment, grading.results.checker
    if assignment.course.is_seed_overridden:
        say("ATTNLAB_SEED is set, and replaces the course's own seed for this run.")
    if assignment.has_unreleased_points:
        advice = f"To use them: attnlab release {assignment.name}"
        say(f"The points in source/ differ from those released, which are used here. {advice}")
    if checker != checker_version() and not is_forced:
        advice = f"To see what {checker_version()} would change: --force --dry-run"
        say(f"The class was marked by attnlab {checker}, and keeps those marks. {advice}")


def _check_anew(grading: Grading, pool: OpenPool, is_dry: bool) -> bool:
    """Shows whose marks would change. Returns whether they have."""
    checked, kept = grading.check(grading.students, pool, new := grading.next_round())
    print(f"Different answers: {checked} checked now, {kept} known from before.")
    changes = [["student", "now", "regraded"]]
    for now, then in grading.compare(new):
        if then.errors:
            advice = "No mark was changed. Repeat the command: what was finished is kept."
            raise AttnlabError(f"{then.student.person.id}: {then.errors[0].result.text}\n{advice}")
        if now.score is not None and then.score != now.score:
            changes.append([now.student.person.id, f"{now.score:g}", f"{then.score:g}"])
    print_table(changes if changes[1:] else [["A regrade changes no mark."]])
    if changes[1:] and not is_dry and sys.stdin.isatty():
        with contextlib.suppress(EOFError):
            is_dry = True
            is_dry = input("Change these marks? [y/N] ").strip().lower() not in ("y", "yes")
    if is_dry:
        print("No mark was changed.")
    else:
        grading.adopt(new)
    return not is_dry


def grade(arguments: Arguments) -> int:
    _refuse_bad_options(arguments)
    with working_on(arguments.assignment) as assignment:
        course, sandbox = assignment.course, sandbox_of(arguments)
        downloads = Downloads(assignment.state)
        if not (arguments.path or downloads.receipts):
            example = f"attnlab grade {assignment.name} submissions.zip"
            raise AttnlabError(f"Nothing has been taken in yet. Give a zip or a folder: {example}")
        if arguments.path or arguments.roster:
            Receiver(assignment, downloads).take_in(
                arguments.path, arguments.roster, say, regroup=arguments.regroup
            )
        if arguments.column:
            assignment.policy.column = find_column(
                arguments.column, Roll.read(course.state).columns
            )
        if arguments.timing is not None:
            assignment.policy.timing = arguments.timing
        if arguments.zero_missing is not None:
            assignment.policy.zero_missing = arguments.zero_missing
        assignment.save_policy()
        grading = Grading(assignment, sandbox)
        if not grading.students:
            raise AttnlabError("Every submission has been forgotten. Give a zip or a folder.")
        _warn_of_surprises(grading, arguments.force)
        hidden = [str(path.resolve()) for path in (course.root, arguments.path) if path]
        pool = partial(local_pool, arguments.jobs or os.cpu_count() or 1, sandbox, hidden)
        if arguments.scheduler:
            pool = partial(cluster_pool, arguments.scheduler, sandbox, hidden)
        if not arguments.force:
            checked, kept = grading.check(grading.students, pool)
            print(f"Different answers: {checked} checked now, {kept} known from before.")
        elif not _check_anew(grading, pool, arguments.dry_run):
            return 0
        done = publish(grading)
    if arguments.csv:
        atomic_write(arguments.csv, tables.full_table(done.rows))
        done.files[arguments.csv] = "a copy of marks.csv"
    print(summary(assignment.name, done))
    return int(any(row["status"] == "error" for row in done.rows))


def totals(arguments: Arguments) -> int:
    course, rows = Course.here(), {}
    for name in course.assignments:
        if any(
            any(course.assignment(name).state.glob(f"{part}/*"))
            for part in ("downloads", "students")
        ):
            with working_on(name, course) as assignment:
                if (grading := Grading(assignment, "none")).students:
                    rows[name] = list(map(tables.row_of, grading.enter()))
    if not rows:
        raise AttnlabError("No assignment has been graded yet. Start with attnlab grade.")
    found = Totals(rows)
    print(f"{len(found.students)} students, in {', '.join(rows)}.")
    for name, own in rows.items():
        if waiting := [r["student"] for r in own if r.final is None and r["status"] != "excused"]:
            print(f"No final mark in {name}, so no total (its marks.csv says why): {some(waiting)}")
        if late := [row["student"] for row in own if LATE_ON_CANVAS in row["reason"]]:
            print(
                f"Late on Canvas in {name}, whose own penalty is not in these totals: {some(late)}"
            )
        if strangers := [row["student"] for row in own if not row.student.is_listed]:
            print(f"Not in the roster, in {name}: {some(strangers)}")
    for name, text, purpose in (
        (
            "totals.csv",
            found.table(),
            "each assignment's mark, less its late penalty, and the total",
        ),
        ("totals-canvas.csv", found.canvas_table(), "the total, for Canvas's gradebook"),
    ):
        atomic_write(course.state / name, text)
        print(f"{os.path.relpath(course.state / name):34} {purpose}")
    return 0


def _person(roll: Roll, id: str) -> Person:
    if len(found := roll.roster.with_id(id)) != 1:
        raise AttnlabError(f"No single student is {id!r}. They are listed by: attnlab roster")
    return found[0]


def roster(arguments: Arguments) -> int:
    course = Course.here()
    migrate_rosters(course)
    with folder_locked(course.state):
        roll = Roll.read(course.state)
        for id in arguments.remove:
            roll.roster.update(replace(_person(roll, id), removed_at=time.time()))
        if len(pair := {p.id: p for p in (_person(roll, id) for id in arguments.merge)}) == 2:
            roll.roster.merge(*pair.values())
        for path in arguments.files:
            if (given := read_roster(path, say)).moodle:
                advice = f"attnlab grade ASSIGNMENT --roster {path}"
                raise AttnlabError(
                    f"{path} is a Moodle worksheet, and so is one assignment's: {advice}"
                )
            for row in roll.add(given, Listings(), say):
                roll.roster.update(replace(roll.roster.people[row.id], removed_at=0))
        roll.write(course.state)
    people = [person for _, person in sorted(roll.roster.people.items()) if not person.has_left]
    if not (arguments.files or arguments.remove or arguments.merge):
        lines = ([p.id, p.name, p.section, ", ".join(p.other_ids)] for p in people)
        print_table([["student", "name", "section", "other ids"], *lines])
    print(f"The course has {len(people)} student{'s' * (len(people) != 1)}.")
    return 0
