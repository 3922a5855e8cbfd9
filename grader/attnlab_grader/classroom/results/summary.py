"""What `attnlab grade` prints last: whatever needs the instructor's eye, and the next step."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from attnlab_grader.classroom.grading import flags
from attnlab_grader.classroom.grading.progress import LISTED, some
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.classroom.results.publish import Published
from attnlab_grader.classroom.results.tables import Row

# Words in a row's reason, what to say of the students who have them, and what can be done.
_WORTH_A_LOOK = {
    flags.NOT_LISTED: (
        "Not in the roster",
        "attnlab choose gives it to a student; forget removes it",
    ),
    flags.NO_MARK: (
        "No answers, and no mark, as 0 may be wrong",
        "marks.csv says why; --zero-missing gives it",
    ),
    flags.MAY_BE_EXCUSED: ("Perhaps excused, so not in canvas.csv", "--column settles it"),
    "was graded": ("Several different answers in one submission", "marks.csv says which counts"),
    flags.RESUBMITTED: ("Resubmitted, in the order of the files' dates", "see attnlab submissions"),
    flags.LACKS_ANSWERS: ("Fewer answers than they had before", "see attnlab submissions"),
    flags.NOTHING_LATER: ("A later upload has no answers", "the earlier work stands"),
    flags.PASSED_OVER: ("A newer submission than the one you chose", "see attnlab submissions"),
    flags.ADDED_SINCE: ("Their copy lacks a question that was added", "it counts as 0"),
    flags.NO_TIME: ("No time of handing in, so on time", "--roster can give the times"),
    flags.LATE_ON_CANVAS: ("Late on Canvas, whose download has no times", "its own policy applies"),
    flags.NOT_DOWNLOADED: ("Handed in again since, so not in the LMS's table", "download again"),
    flags.STALE: ("Marked by hand before a change, so pending again", "mark it in formgrader"),
    flags.HELD_DOWN: ("Set below what the checker now gives", "see override --undo"),
    flags.NEWER_CHECKER: ("Pending, as a newer checker took points", "settle each, or use --force"),
}


def _students(rows: Sequence[Row]) -> Iterator[str]:
    counts = ", ".join(f"{n} {s}" for s, n in Counter(r["status"] for r in rows).most_common())
    yield f"{len(rows)} student{'s' * (len(rows) > 1)}: {counts}."
    odd = [row for row in rows if row["status"] not in ("graded", "pending", "missing", "excused")]
    for row in odd[:LISTED]:
        yield printable(f"  {row['student']}: {row['status']}: {row['reason']}")[:200]
    if len(odd) > LISTED:
        yield f"  and {len(odd) - LISTED} more, in marks.csv"
    for words, (heading, advice) in _WORTH_A_LOOK.items():
        if students := [row["student"] for row in rows if words in row["reason"]]:
            yield f"{heading} ({advice}): {some(students)}"


def summary(assignment: str, done: Published) -> str:
    lines = [*_students(done.rows), ""]
    lines += [f"{os.path.relpath(path):34} {purpose}" for path, purpose in done.files.items()]
    statuses, again = {row["status"] for row in done.rows}, f"attnlab grade {assignment}"
    remarks = [*done.remarks]
    if "pending" in statuses:
        remarks.append(
            f"Pending scores are provisional, and not in the LMS's table. "
            f"Mark them in formgrader, then: {again}"
        )
    if "error" in statuses:
        remarks.append(f"Some answers could not be checked, and have no score. Try again: {again}")
    return "\n".join([*lines, *(f"\n{remark}" for remark in remarks)])
