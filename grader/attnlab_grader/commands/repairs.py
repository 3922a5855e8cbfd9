"""The commands that look into a live assignment, or change it."""

from collections.abc import Callable
from typing import Any

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading import repairs
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.replay import replay as replay_answers
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.commands.grading import Arguments, print_table, sandbox_of, working_on


def remind_to_grade(assignment: Assignment) -> None:
    if assignment.has_downloads:
        print(f"To bring the marks up to date: attnlab grade {assignment.name}")


def _change(arguments: Arguments, repair: Callable[..., str], *terms: Any) -> int:
    with working_on(arguments.assignment) as assignment:
        print(printable(repair(Grading(assignment, "none"), *terms)))
    remind_to_grade(assignment)
    return 0


def due(arguments: Arguments) -> int:
    terms = (arguments.when, arguments.zone, arguments.per_day, arguments.grace)
    return _change(arguments, repairs.set_due, *terms)


def extend(arguments: Arguments) -> int:
    return _change(arguments, repairs.extend, arguments.student, arguments.until, arguments.reason)


def excuse(arguments: Arguments) -> int:
    return _change(arguments, repairs.excuse, arguments.student, not arguments.undo)


def override(arguments: Arguments) -> int:
    if (arguments.points is None) != arguments.undo:
        raise AttnlabError("Give either the points, or --undo.")
    mark = (arguments.student, arguments.mark)
    if arguments.undo:
        return _change(arguments, repairs.undo_override, *mark)
    return _change(arguments, repairs.override, *mark, arguments.points, arguments.reason)


def drop(arguments: Arguments) -> int:
    reason = None if arguments.undo else arguments.reason
    return _change(arguments, repairs.drop, arguments.exercise, arguments.check, reason)


def choose(arguments: Arguments) -> int:
    if (arguments.submission is None) != arguments.undo:
        raise AttnlabError("Give either a submission, as attnlab submissions lists it, or --undo.")
    return _change(arguments, repairs.choose, arguments.student, arguments.submission)


def forget(arguments: Arguments) -> int:
    return _change(arguments, repairs.forget, arguments.students)


def submissions(arguments: Arguments) -> int:
    with working_on(arguments.assignment) as assignment:
        print_table(list(repairs.submissions(Grading(assignment, "none"), arguments.student)))
    return 0


def replay(arguments: Arguments) -> int:
    with working_on(arguments.assignment) as assignment:
        grading = Grading(assignment, sandbox_of(arguments))
    for text in replay_answers(grading, arguments.student, arguments.exercise, arguments.save):
        print(text, end="\n\n", flush=True)
    return 0
