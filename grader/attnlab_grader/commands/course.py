"""What the instructor's commands do. nbgrader is slow to import, so cli.py loads this on demand."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab.files import atomic_write
from attnlab.sandbox import Kind
from attnlab_grader.classroom.grading import repairs
from attnlab_grader.classroom.grading.course import Assignment, Course
from attnlab_grader.classroom.grading.replay import replay as replay_answers
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.handouts import calibration
from attnlab_grader.classroom.handouts.authoring import synchronise
from attnlab_grader.classroom.handouts.bundle import walkthroughs_of, write_bundle
from attnlab_grader.classroom.handouts.gradescope import write_autograder
from attnlab_grader.classroom.handouts.release import release as generate
from attnlab_grader.classroom.intake.roster import Roster, read_roster
from attnlab_grader.classroom.jobs.pools import cluster_pool, local_pool
from attnlab_grader.classroom.results import tables
from attnlab_grader.classroom.results.publish import publish
from attnlab_grader.classroom.results.summary import some, summary
from attnlab_grader.exercises import find_exercise

Arguments = argparse.Namespace

_AGAIN = "To bring the marks up to date: attnlab grade {}"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _released(assignment: Assignment) -> Assignment:
    if not assignment.is_released:
        _say(f"Releasing {assignment.name}, which had no release.")
        generate(assignment)
    return assignment


@contextlib.contextmanager
def _working_on(arguments: Arguments) -> Iterator[Assignment]:
    assignment = Course.here().assignment(arguments.assignment)
    with assignment.locked():
        yield _released(assignment)


def _sandbox(arguments: Arguments) -> Kind:
    return "none" if arguments.no_sandbox else "bubblewrap"


def release(arguments: Arguments) -> int:
    assignment = Course.here().assignment(arguments.assignment)
    with assignment.locked():
        generate(assignment)
    print(*map(os.path.relpath, sorted(assignment.folder("release").glob("*.ipynb"))), sep="\n")
    return 0


def _refuse_to_overwrite(arguments: Arguments) -> None:
    if not (csv := arguments.csv):
        return
    inputs = [path.resolve() for path in (arguments.path, arguments.roster) if path]
    if csv.is_dir() or csv.resolve() in inputs:
        raise AttnlabError(f"--csv {csv} is a folder, or one of the inputs. Name a new file.")


def _take_in(grading: Grading, arguments: Arguments) -> None:
    records = grading.records
    people = read_roster(arguments.roster, _say) if arguments.roster else None
    if people:  # stored below, once the download has been accepted
        records.roster = Roster(people)
    if arguments.path and (strays := grading.take_in(arguments.path)):
        _say(f"Not graded, as it is not clear whose they are: {some(strays)}")
    if people:
        records.set_roster(people)
        records.note_roster_times()


def _warn_of_surprises(assignment: Assignment) -> None:
    if assignment.course.is_seed_overridden:
        _say("ATTNLAB_SEED is set, and replaces the course's own seed for this run.")
    if assignment.has_unreleased_points:
        advice = f"To use them: attnlab release {assignment.name}"
        _say(f"The points in source/ differ from those released, which are used here. {advice}")


def grade(arguments: Arguments) -> int:
    if arguments.jobs is not None and (arguments.jobs < 1 or arguments.scheduler):
        raise AttnlabError("--jobs takes a number from 1 up, and does not go with --scheduler.")
    _refuse_to_overwrite(arguments)
    with _working_on(arguments) as assignment:
        if arguments.timing is not None:
            assignment.policy.timing = arguments.timing
            assignment.save_policy()
        sandbox = _sandbox(arguments)
        grading = Grading(assignment, sandbox)
        _warn_of_surprises(assignment)
        _take_in(grading, arguments)
        students = grading.students()
        if not any(student.sender for student in students):
            example = f"attnlab grade {assignment.name} submissions.zip"
            raise AttnlabError(f"Nothing has been taken in yet. Give a zip or a folder: {example}")
        hidden = [str(path.resolve()) for path in (assignment.course.root, arguments.path) if path]
        pool = partial(local_pool, arguments.jobs or os.cpu_count() or 1, sandbox, hidden)
        if arguments.scheduler:
            pool = partial(cluster_pool, arguments.scheduler, sandbox, hidden)
        checked, kept = grading.check(students, pool, force=arguments.force)
        rows, files = publish(grading, students)
    if arguments.csv:
        atomic_write(arguments.csv, tables.full_table(rows))
        files[arguments.csv] = "a copy of marks.csv"
    print(f"Different answers: {checked} checked now, {kept} known from before.")
    print(summary(assignment.name, rows, files))
    return int(any(row["status"] == "error" for row in rows))


def due(arguments: Arguments) -> int:
    with _working_on(arguments) as assignment:
        terms = (arguments.when, arguments.zone, arguments.per_day, arguments.grace)
        return _changed(assignment, repairs.set_due(assignment, *terms))


def extend(arguments: Arguments) -> int:
    with _working_on(arguments) as assignment:
        terms = (arguments.student, arguments.until, arguments.reason)
        return _changed(assignment, repairs.extend(Grading(assignment, "none"), *terms))


def override(arguments: Arguments) -> int:
    if (arguments.points is None) != arguments.undo:
        raise AttnlabError("Give either the points, or --undo.")
    with _working_on(arguments) as assignment:
        mark = (Grading(assignment, "none"), arguments.student, arguments.mark)
        if arguments.undo:
            return _changed(assignment, repairs.undo_override(*mark))
        return _changed(assignment, repairs.override(*mark, arguments.points, arguments.reason))


def drop(arguments: Arguments) -> int:
    with _working_on(arguments) as assignment:
        terms = (arguments.exercise, arguments.check, None if arguments.undo else arguments.reason)
        return _changed(assignment, repairs.drop(assignment, *terms))


def forget(arguments: Arguments) -> int:
    with _working_on(arguments) as assignment:
        return _changed(assignment, repairs.forget(Grading(assignment, "none"), arguments.students))


def _changed(assignment: Assignment, what: str) -> int:
    print(what)
    if (assignment.state / "marks.csv").exists():
        print(_AGAIN.format(assignment.name))
    return 0


def replay(arguments: Arguments) -> int:
    grading = Grading(Course.here().assignment(arguments.assignment), _sandbox(arguments))
    for text in replay_answers(grading, arguments.student, arguments.exercise, arguments.save):
        print(text, end="\n\n", flush=True)
    return 0


def bundle(arguments: Arguments) -> int:
    course = Course.here()
    for name in course.assignments:
        _released(course.assignment(name))
    chosen = walkthroughs_of(course) if arguments.walkthroughs == [] else arguments.walkthroughs
    write_bundle(course, arguments.output, chosen or ())
    print(arguments.output)
    return 0


def gradescope(arguments: Arguments) -> int:
    with _working_on(arguments) as assignment:
        path = arguments.output or Path(f"{assignment.name}-gradescope.zip")
        write_autograder(assignment, path)
    scheme = assignment.scheme("none")
    points = sum(scheme.points(cell) for sheet in scheme.sheets for cell in sheet.checks)
    print(f"{path}\nIn Gradescope, set the autograder's points to {points:g}.")
    if own_tests := [cell.grade_id for sheet in scheme.sheets for cell in sheet.own_tests]:
        _say(f"Your own Python tests are not exported: {', '.join(own_tests)}")
    return 0


def calibrate(arguments: Arguments) -> int:
    name = calibration.EXERCISE.name
    path = calibration.declaration_in(Course.here().root)
    _say("Timing the answer key. Leave the machine idle for half a minute.")
    shares = [speed.share for speed in calibration.measure_key()]
    dense, awkward = calibration.bars_for(*shares)
    calibration.declare(path, dense, awkward, shares)
    print("The key reaches {:.0%} of the peak, and {:.0%} on the awkward shape.".format(*shares))
    bars = ", ".join(f"{bar:.0%}" for bar in dense)
    print(f"{os.path.relpath(path)} sets the tiers at {bars}, and awkward at {awkward:.0%}.")
    return sync(Arguments(exercise=name))


def sync(arguments: Arguments) -> int:
    course, exercise = Course.here(), find_exercise(arguments.exercise)
    path = course.folder("source", exercise.assignment) / f"{exercise.assignment}.ipynb"
    state = "now has" if synchronise(path, exercise) else "already has"
    print(f"{os.path.relpath(path)} {state} {exercise.name}, for {exercise.points} points.")
    print(f"To hand it out: attnlab release {exercise.assignment}")
    return 0
