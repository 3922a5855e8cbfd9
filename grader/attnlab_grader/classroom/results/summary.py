"""What `attnlab grade` prints last: whatever needs the instructor's eye, and the next step."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attnlab_grader.classroom.grading.lateness import NO_TIME
from attnlab_grader.classroom.grading.outcome import REPLACED
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.classroom.results.tables import Row

_LISTED = 15
# Words in a row's reason, and what to say of the students who have them.
_WORTH_A_LOOK = {
    "not in the roster": "Not in the roster (attnlab forget removes a row)",
    "was graded": "Several different answers, or a folder of several students",
    REPLACED: "Answers from an earlier run were replaced",
    NO_TIME: "No time of handing in, so on time (--roster can give the times)",
    "needs marking again": "Marked by hand before a change, so pending again",
}


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return printable(", ".join(names[:_LISTED])) + more


def _students(rows: Sequence[Row]) -> Iterator[str]:
    counts = ", ".join(f"{n} {s}" for s, n in Counter(r["status"] for r in rows).most_common())
    yield f"{len(rows)} student{'s' * (len(rows) > 1)}: {counts}."
    odd = [row for row in rows if row["status"] not in ("graded", "pending", "missing")]
    for row in odd[:_LISTED]:
        yield printable(f"  {row['student']}: {row['status']}: {row['reason']}")[:200]
    if len(odd) > _LISTED:
        yield f"  and {len(odd) - _LISTED} more, in marks.csv"
    for words, heading in _WORTH_A_LOOK.items():
        if students := [row["student"] for row in rows if words in row["reason"]]:
            yield f"{heading}: {some(students)}"


def summary(assignment: str, rows: Sequence[Row], files: Mapping[Path, str]) -> str:
    lines = [*_students(rows), ""]
    lines += [f"{os.path.relpath(path):34} {purpose}" for path, purpose in files.items()]
    statuses, again = {row["status"] for row in rows}, f"attnlab grade {assignment}"
    if "pending" in statuses:
        lines += ["", f"Scores are provisional. Mark what is pending in formgrader, then: {again}"]
    if "error" in statuses:
        lines += ["", f"Some answers could not be checked, and have no score. Try again: {again}"]
    return "\n".join(lines)
