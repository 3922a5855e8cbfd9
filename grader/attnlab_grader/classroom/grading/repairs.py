"""Changes to a live assignment. Each is stored, and takes effect at the next `attnlab grade`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.assessor import own_tokens, owner_of
from attnlab_grader.classroom.grading.gradebook import open_book
from attnlab_grader.classroom.grading.ledger import Entry
from attnlab_grader.classroom.grading.run import Grading
from attnlab_grader.classroom.grading.students import find_student
from attnlab_grader.classroom.intake.sheet import Place, marked_cells
from attnlab_grader.classroom.intake.times import find_zone, parse_time
from attnlab_grader.classroom.jobs.scheme import Scheme


def set_due(
    grading: Grading, when: str, zone: str, percent_a_day: float | None, grace: float | None
) -> str:
    assignment, policy = grading.assignment, grading.assignment.policy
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
        student = find_student(grading.students, wanted)
        id, token, doubt = student.person.id, student.among(policy.extensions), ""
    except AttnlabError:
        if grading.roll.roster.people:
            raise
        id, token = wanted, f"id:{wanted}"
        doubt = " Nobody has handed in under that id yet, so check its spelling."
    policy.extensions[token] = {"until": time.isoformat(), "reason": reason}
    assignment.save_policy()
    return f"{id} has until {policy.show(time)}.{doubt}"


def _find_cell(scheme: Scheme, name: str) -> tuple[Place, float]:
    cells = marked_cells(scheme.sheets)
    found = [p for p, cell in cells.items() if name in (cell.grades, cell.grade_id, "/".join(p))]
    if len(found) != 1:
        names = list(map("/".join, found)) or [c.grades or c.grade_id for c in cells.values()]
        raise AttnlabError(f"No single mark is {name!r}. Choose from: {', '.join(names)}")
    return found[0], scheme.points(cells[found[0]])


def override(grading: Grading, wanted: str, cell: str, points: float, reason: str) -> str:
    student = find_student(grading.students, wanted)
    place, most = _find_cell(grading.scheme, cell)
    if not 0 <= points <= most:
        raise AttnlabError(f"{cell} takes 0 to {most:g} points, not {points:g}.")
    if not reason.strip():
        raise AttnlabError('An override needs a reason, which the student sees: --reason "..."')
    with grading.assessor() as assessor:
        before, whose = assessor.assess(student), owner_of(student)
        entry = Entry(owner=whose.owner, work=whose.work, **before.seen[place])
        assessor.ledger.add(
            replace(entry, score=points, extra=before.grades[place].extra, reason=reason)
        )
        grading.write_notebooks(assessor.enter(student))
    alone = f" The others in {student.team} keep their marks." * bool(student.team)
    return f"For {cell}, {student.person.id} has {points:g} of {most:g}.{alone}"


def undo_override(grading: Grading, wanted: str, cell: str) -> str:
    student = find_student(grading.students, wanted)
    place, most = _find_cell(grading.scheme, cell)
    with grading.assessor() as assessor:
        entries = assessor.entries(student, place)
        if not (overrides := [e for e in entries if e.reason and e.owner in own_tokens(student)]):
            raise AttnlabError(f"{wanted} has no override for {cell}, so there is nothing to undo.")
        for entry in overrides:
            assessor.ledger.undo(entry)
        grading.write_notebooks(outcome := assessor.enter(student))
    grade = outcome.grades[place]
    whose = "the checker's" if grade.by_hand is None else "given in formgrader"
    now = "pending" if grade.is_pending else f"{grade.score:g} of {most:g}, {whose}"
    return f"For {cell}, {student.person.id}'s mark is {now}."


def excuse(grading: Grading, wanted: str, is_excused: bool) -> str:
    student, decided = find_student(grading.students, wanted), grading.assignment.policy.excused
    decided[student.among(decided)] = is_excused
    grading.assignment.save_policy()
    state = "excused" if is_excused else "not excused"
    return f"{student.person.id} is {state} from {grading.assignment.name}."


def submissions(grading: Grading, wanted: str | None) -> Iterator[list[str]]:
    """A table, with the oldest of each student's first."""
    policy = grading.assignment.policy
    yield [
        "student",
        "submission",
        "counts",
        "holds",
        "checker",
        "handed in",
        "release",
        "taken in",
        "from",
    ]
    for student in [find_student(grading.students, wanted)] if wanted else grading.students:
        others = [student.work] if student.work and student.work not in student.attempts else []
        for attempt in (*student.attempts, *others):
            first, submission = attempt.first, grading.downloads.submission(attempt.first)
            scores = [mark.score for mark in grading.scheme.marks(submission, grading.results.of)]
            count = sum(map(len, submission.answers.values()))
            yield [
                *(student.person.id, attempt.id),
                ("chosen" if student.is_chosen else "yes") if attempt is student.work else "",
                f"{count} answer{'s' * (count > 1)}" if count else first.state,
                "not run" if None in scores else f"{sum(filter(None, scores)):g}",
                attempt.when or (f"upload {first.upload}" if first.upload else "unknown"),
                str(first.release or "unknown"),
                policy.show(datetime.fromtimestamp(first.taken, UTC)),
                min(attempt.receipts, key=lambda receipt: receipt.taken).source,
            ]


def choose(grading: Grading, wanted: str, id: str | None) -> str:
    """With no id, the newest counts again."""
    student, chosen = find_student(grading.students, wanted), grading.assignment.policy.chosen
    receipts = (r for own in grading.downloads.receipts.values() for r in own)
    found = next(
        (r for r in receipts if r.id == id and id not in grading.assignment.policy.forgotten), None
    )
    if id and not found:
        advice = f"They are listed by: attnlab submissions {grading.assignment.name}"
        raise AttnlabError(f"There is no submission {id!r}. {advice}")
    for token in student.tokens:
        chosen.pop(token, None)
    chosen |= {student.tokens[0]: id} if id else {}
    grading.assignment.save_policy()
    if not found:
        return f"For {student.person.id}, the newest submission with answers counts."
    sent = f", which {found.sender.name or found.sender.id} handed in," * (
        found.sender not in student.senders
    )
    return f"For {student.person.id}, {id}{sent} counts, whatever comes later."


def forget(grading: Grading, wanted: Sequence[str]) -> str:
    """For rows that a wrong download has added. Giving it again brings them back."""
    students = [find_student(grading.students, name) for name in wanted]
    with grading.assessor() as assessor:
        for student in students:
            if assessor.assess(student).is_marked_by_hand:
                advice = "Clear them in formgrader, or undo the overrides, and try again."
                raise AttnlabError(f"{student.person.id} has marks given by hand. {advice}")
            if not student.attempts:
                advice = f"To take them off the roster: attnlab roster --remove {student.person.id}"
                raise AttnlabError(f"{student.person.id} has handed in nothing. {advice}")
    ids = {r.id for student in students for attempt in student.attempts for r in attempt.receipts}
    grading.assignment.policy.forgotten += sorted(ids)
    grading.assignment.save_policy()
    with Grading(grading.assignment, "none").assessor():  # which clears their rows
        return f"Forgotten: {', '.join(student.person.id for student in students)}."


def drop(grading: Grading, exercise: str, part: str, reason: str | None) -> str:
    """With no reason, the family or budget counts again."""
    assignment = grading.assignment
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
