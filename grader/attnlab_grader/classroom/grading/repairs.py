"""Changes to a live assignment. Each is stored, and takes effect at the next `attnlab grade`."""

import shutil
from collections.abc import Sequence

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.gradebook import Automatic, Book, open_book
from attnlab_grader.classroom.grading.outcome import answer_digest
from attnlab_grader.classroom.grading.records import Student, find_student
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.intake.sheet import Place, marked_cells
from attnlab_grader.classroom.intake.times import find_zone, parse_time
from attnlab_grader.classroom.jobs.scheme import Scheme


def set_due(
    assignment: Assignment, when: str, zone: str, percent_a_day: float | None, grace: float | None
) -> str:
    policy = assignment.policy
    policy.zone = find_zone(zone).key if zone else policy.zone
    due = parse_time(when, policy.zone)
    if percent_a_day is not None:
        if not 0 <= percent_a_day <= 100:
            raise AttnlabError(f"--per-day is a percentage from 0 to 100, not {percent_a_day:g}.")
        policy.percent_a_day = percent_a_day
    if grace is not None:
        if not 0 <= grace < 10**6:
            raise AttnlabError(f"--grace is a number of minutes from 0 up, not {grace:g}.")
        policy.grace_minutes = grace
    with open_book(assignment) as book:
        assignment.save_policy()
        book.set_due(due)
        book.commit()
    cost = f"Each day begun after it costs {policy.percent_a_day or 0:g}% of the points"
    forgiven = (
        f", but {policy.grace_minutes:g} minutes are forgiven" if policy.grace_minutes else ""
    )
    late = f"{cost}{forgiven}." if policy.percent_a_day else "--per-day sets what lateness costs."
    return f"{assignment.name} is due at {policy.show(due)}. {late}"


def extend(grading: Grading, wanted: str, until: str, reason: str) -> str:
    """The student need not have handed in yet."""
    assignment, policy = grading.assignment, grading.assignment.policy
    with open_book(assignment) as book:
        due = book.due
    if not due:
        raise AttnlabError(f"{assignment.name} has no due date. Set one with attnlab due.")
    time = parse_time(until, policy.zone)
    if time < due:
        raise AttnlabError(f"That is before the due date, {policy.show(due)}. Give a later time.")
    try:
        id, doubt = find_student(grading.students(), wanted).person.id, ""
    except AttnlabError:
        if grading.records.roster.people:
            raise
        id, doubt = wanted, " Nobody has handed in under that id yet, so check its spelling."
    policy.extensions[id] = {"until": time.isoformat(), "reason": reason}
    assignment.save_policy()
    return f"{id} has until {policy.show(time)}.{doubt}"


def _find_cell(scheme: Scheme, name: str) -> tuple[Place, float]:
    cells = marked_cells(scheme.sheets)
    found = [p for p, cell in cells.items() if name in (cell.grades, cell.grade_id, "/".join(p))]
    if len(found) != 1:
        names = list(map("/".join, found)) or [c.grades or c.grade_id for c in cells.values()]
        raise AttnlabError(f"No single mark is {name!r}. Choose from: {', '.join(names)}")
    return found[0], scheme.points(cells[found[0]])


def _ready_to_mark(book: Book, scheme: Scheme, student: Student, place: Place) -> float | None:
    """Returns any mark by hand. A student who has handed in nothing is given a row of zeros."""
    book.enrol(student.key, student.person)
    if grades := book.grades(student.key):
        return grades.by_cell[place].by_hand
    book.record(student.key, dict.fromkeys(marked_cells(scheme.sheets), Automatic(0)), set())
    return None


def override(grading: Grading, wanted: str, cell: str, points: float, reason: str) -> str:
    assignment, student = grading.assignment, find_student(grading.students(), wanted)
    place, most = _find_cell(grading.scheme, cell)
    if not 0 <= points <= most:
        raise AttnlabError(f"{cell} takes 0 to {most:g} points, not {points:g}.")
    if not reason.strip():
        raise AttnlabError('An override needs a reason, which the student sees: --reason "..."')
    record = grading.records.read(student.key)
    answer = answer_digest(grading.scheme, record.submission, place) if record else ""
    overrides, name = assignment.policy.overrides.setdefault(student.key, {}), "/".join(place)
    with open_book(assignment) as book:
        now = _ready_to_mark(book, grading.scheme, student, place)
        before = overrides[name]["before"] if name in overrides else now
        overrides[name] = {"points": points, "reason": reason, "answer": answer, "before": before}
        assignment.save_policy()  # first, so that a kill leaves no mark without its reason
        book.mark_by_hand(student.key, place, points)
        book.commit()
    return f"For {cell}, {student.person.id} has {points:g} of {most:g}."


def undo_override(grading: Grading, wanted: str, cell: str) -> str:
    assignment, student = grading.assignment, find_student(grading.students(), wanted)
    place, _ = _find_cell(grading.scheme, cell)
    undone = assignment.policy.overrides.get(student.key, {}).pop("/".join(place), None)
    if not undone:
        raise AttnlabError(f"{wanted} has no override for {cell}, so there is nothing to undo.")
    with open_book(assignment) as book:
        _ready_to_mark(book, grading.scheme, student, place)
        book.mark_by_hand(student.key, place, undone["before"])
        book.commit()
    assignment.save_policy()  # last, for the same reason
    return f"For {cell}, {student.person.id} has the mark from before the override."


def forget(grading: Grading, wanted: Sequence[str]) -> str:
    """For rows that a wrong download has added. Marks by hand are never thrown away."""
    everybody = grading.students()
    students = [find_student(everybody, name) for name in wanted]
    with open_book(grading.assignment) as book:
        for student in students:
            grades = book.grades(student.key)
            if grades and any(grade.by_hand is not None for grade in grades.by_cell.values()):
                advice = "Clear them in formgrader, or undo the overrides, and try again."
                raise AttnlabError(f"{student.person.id} has marks given by hand. {advice}")
        for student in students:
            book.remove(student.key)
        book.commit()
    for student in students:
        shutil.rmtree(grading.assignment.folder("autograded", student.key), ignore_errors=True)
        grading.records.remove(student.key)
    return f"Forgotten: {', '.join(student.person.id for student in students)}."


def drop(assignment: Assignment, exercise: str, part: str, reason: str | None) -> str:
    """With no reason, the family or budget counts again."""
    if exercise not in assignment.exercises:
        known = ", ".join(assignment.exercises)
        raise AttnlabError(f"{assignment.name} has no exercise {exercise!r}. It has: {known}")
    declared = assignment.exercises[exercise]
    families = [family.name for family in declared.families]
    if part not in (names := [each.name for each in declared.parts]):
        raise AttnlabError(f"{exercise} has no check {part!r}. It has: {', '.join(names)}")
    dropped = assignment.policy.dropped.setdefault(exercise, {})
    if reason is None:
        dropped.pop(part, None)
    elif not reason.strip():
        raise AttnlabError('Dropping needs a reason, which students see: --reason "..."')
    elif {*dropped, part} >= set(families):
        raise AttnlabError(f"{part} is the last family of {exercise}. Keep one, or use override.")
    else:
        dropped[part] = reason
    assignment.save_policy()
    state = "counts again" if reason is None else "is dropped: every answer that runs earns it"
    return f"In {exercise}, {part} {state}."
