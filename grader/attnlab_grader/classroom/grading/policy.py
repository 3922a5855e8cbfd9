"""An instructor's decisions about one assignment. Marks and the due date are in the gradebook."""

import math
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from attnlab_grader.classroom.intake.times import find_zone
from attnlab_grader.storage import read_json, write_json

_DAY = 24 * 3600


@dataclass
class Policy:
    zone: str = ""
    percent_a_day: float | None = None  # with None, nbgrader's own late plug-in decides
    grace_minutes: float = 0
    timing: bool = True
    # The version of the checker that marked the class, and how often all has been checked anew.
    checker: str = ""
    round: int = 1
    column: str = ""  # Canvas's number for the assignment, where its title does not tell
    zero_missing: bool = False  # even where 0 may be wrong
    forgotten: list[str] = field(default_factory=list)  # submissions, by id
    # The next three are by a student's token.
    extensions: dict[str, dict[str, str]] = field(default_factory=dict)  # `until`, and `reason`
    chosen: dict[str, str] = field(default_factory=dict)  # the submission that counts
    excused: dict[str, bool] = field(default_factory=dict)  # whatever Canvas's export has said
    # By exercise and family: the reason.
    dropped: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Policy":
        return cls(**(read_json(path) or {}))

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))

    def share_lost(self, seconds_late: float) -> float:
        """Each day that has begun counts, from the due time and not from the end of the grace."""
        if seconds_late <= 60 * self.grace_minutes:
            return 0
        return min(math.ceil(seconds_late / _DAY) * (self.percent_a_day or 0) / 100, 1)

    def show(self, time: datetime) -> str:
        return time.astimezone(find_zone(self.zone or "UTC")).strftime("%Y-%m-%d %H:%M %Z")
