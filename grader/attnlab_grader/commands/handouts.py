"""The commands that prepare what students receive."""

import os
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Course
from attnlab_grader.classroom.handouts import calibration
from attnlab_grader.classroom.handouts.authoring import synchronise
from attnlab_grader.classroom.handouts.bundle import walkthroughs_of, write_bundle
from attnlab_grader.classroom.handouts.gradescope import MINUTES, write_autograder
from attnlab_grader.classroom.handouts.release import release as generate
from attnlab_grader.commands.grading import Arguments, say, working_on
from attnlab_grader.commands.repairs import remind_to_grade
from attnlab_grader.exercises import find_exercise


def release(arguments: Arguments) -> int:
    generate(assignment := Course.here().assignment(arguments.assignment), say)
    files = sorted(filter(Path.is_file, assignment.folder("release").rglob("*")))
    print(*map(os.path.relpath, files), sep="\n")
    remind_to_grade(assignment)
    return 0


def bundle(arguments: Arguments) -> int:
    course = Course.here()
    for assignment in map(course.assignment, course.assignments):
        if not assignment.is_released:
            say(f"Releasing {assignment.name}, which had no release.")
            generate(assignment, say)
    chosen = walkthroughs_of(course) if arguments.walkthroughs == [] else arguments.walkthroughs
    write_bundle(course, arguments.output, chosen or ())
    print(arguments.output)
    return 0


def gradescope(arguments: Arguments) -> int:
    if arguments.minutes not in MINUTES:
        raise AttnlabError(
            f"--minutes is Gradescope's timeout, from {MINUTES[0]} to {MINUTES[-1]}."
        )
    with working_on(arguments.assignment) as assignment:
        path = arguments.output or Path(f"{assignment.name}-gradescope.zip")
        scheme = write_autograder(assignment, path, arguments.minutes, timing=arguments.timing)
    checks = [cell for sheet in scheme.sheets for cell in sheet.checks]
    points, most = sum(map(scheme.points, checks)), sum(cell.points for cell in checks)
    print(f"{path}\nIn Gradescope, set the autograder's points to {points:g}.")
    print(f"It finishes within {arguments.minutes} minutes, so the timeout must be no shorter.")
    if points < most:
        say(f"{most - points:g} timed points are left out. --timing adds them.")
    if own_tests := [cell.grade_id for sheet in scheme.sheets for cell in sheet.own_tests]:
        say(f"Your own Python tests are not exported: {', '.join(own_tests)}")
    return 0


def calibrate(arguments: Arguments) -> int:
    name = calibration.EXERCISE.name
    path = calibration.declaration_in(Course.here().root)
    say("Timing the answer key. Leave the machine idle for half a minute.")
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
