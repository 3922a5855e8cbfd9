"""When a student handed in, when they had to, and what the difference costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from nbgrader.preprocessors import AssignLatePenalties

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.flags import LATE_ON_CANVAS, NO_TIME
from attnlab_grader.classroom.grading.students import Student
from attnlab_grader.classroom.intake.times import parse_time


@dataclass
class Lateness:
    time: datetime | None = None
    extension: timedelta = timedelta()
    penalties: dict[str, float] = field(default_factory=dict)  # by notebook
    notes: list[str] = field(default_factory=list)
    staff_notes: list[str] = field(default_factory=list)


def _span(seconds: float) -> str:
    days, minutes = divmod(int(-(-seconds // 60)), 24 * 60)
    parts = zip((days, *divmod(minutes, 60)), ("d", "h", "min"), strict=True)
    return " ".join(f"{amount} {unit}" for amount, unit in parts if amount)


def assess(
    assignment: Assignment,
    student: Student,
    due: datetime | None,
    extension: timedelta,
    worth: Mapping[str, tuple[float, float]],
) -> Lateness:
    """`worth` has each notebook's score, with any pending answer at full marks, and its points."""
    policy, work = assignment.policy, student.work
    assert work
    found = Lateness(datetime.fromisoformat(work.stamped) if work.stamped else None, extension)
    if work.listed and (due or policy.zone):
        try:
            found.time = parse_time(work.listed, policy.zone)
        except AttnlabError as error:
            found.staff_notes.append(f"the roster's time was not used: {error}")
    granted = policy.extensions.get(student.among(policy.extensions))
    if due and not granted and student.listing and student.listing.extension:
        try:
            until = parse_time(student.listing.extension, policy.zone)
            granted = {"until": until.isoformat(), "reason": "granted in Moodle"}
        except AttnlabError as error:
            found.staff_notes.append(f"Moodle's extension was not used: {error}")
    if due and granted:
        found.extension = max(datetime.fromisoformat(granted["until"]) - due, timedelta())
    if due and found.extension:
        reason = f" ({granted['reason']})" if granted and granted["reason"] else ""
        found.notes.append(f"extension until {policy.show(due + found.extension)}{reason}")
    if not (due and found.time):
        if work.first.marked_late:
            found.staff_notes.append(LATE_ON_CANVAS)
        elif due and policy.percent_a_day and work.first.sender.layout != "canvas":
            found.staff_notes.append(NO_TIME)
    elif (seconds := (found.time - due - found.extension).total_seconds()) > 0:
        for name, (score, points) in worth.items():
            penalty = _penalty(assignment, student, seconds, score, points)
            found.penalties[name] = round(min(max(penalty, 0), score), 2)
        found.notes.append(f"{_span(seconds)} late")
    return found


def _penalty(
    assignment: Assignment, student: Student, seconds: float, score: float, points: float
) -> float:
    if assignment.policy.percent_a_day is not None:
        return assignment.policy.share_lost(seconds) * points
    stock = AssignLatePenalties(config=assignment.course.config)
    stock.init_plugin()
    return stock.plugin_inst.late_submission_penalty(student.key, score, seconds) or 0
