"""What the checker concluded. The reports only put this into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from attnlab.errors import AttnlabError, Finding, Location
from attnlab_grader.exercises.model import Case, Cause

# "error" is a fault of the machine. It says nothing about the answer, and has no score.
Status = Literal[
    "passed", "failed", "not-started", "compile-error", "refused", "wrong-signature", "error"
]


class NotCheckedError(AttnlabError):
    """Stands for the status "error" where only a score or an exception can be given."""


@dataclass(frozen=True)
class Mismatch:
    output: str
    axes: tuple[str, ...]
    expected: np.ndarray
    actual: np.ndarray
    wrong: np.ndarray
    unwritten: np.ndarray
    note: str

    @property
    def first(self) -> tuple[int, ...]:
        return tuple(int(n) for n in np.unravel_index(self.wrong.argmax(), self.wrong.shape))


@dataclass(frozen=True)
class Example:
    """A call that fails."""

    case: Case
    threads: int


# How a cause is known: it was seen or measured, the output equals a wrong formula's, the failure
# went away with a difficulty, an edit removed it, or it is only what often causes such a failure.
Basis = Literal["finding", "formula", "experiment", "repair", "guess"]


@dataclass(frozen=True)
class Failure:
    cause: Cause
    case: str = ""
    finding: Finding | None = None
    mismatch: Mismatch | None = None
    printed: str = ""
    basis: Basis = "finding"
    example: Example | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Suspect:
    place: Location
    reason: str
    listing: tuple[tuple[int, str], ...]  # the lines round it, by number
    outputs: tuple[str, ...] = ()  # that it may spoil, where each has marks of its own


@dataclass(frozen=True)
class Item:
    """A family or a budget. One that is "waiting" depends on another that failed.

    One that is "unchecked" needs a tool that this machine lacks. It keeps its points, and no class
    is graded so.
    """

    name: str
    summary: str
    points: int
    state: Literal["passed", "failed", "waiting", "unchecked"]
    detail: str = ""  # what was measured, or what it waits for
    failure: Failure | None = None
    figures: Sequence[Mapping[str, Any]] = ()
    output: str = ""  # the one that it judges, if there is one

    @property
    def is_earned(self) -> bool:
        return self.state in ("passed", "unchecked")

    @property
    def earned(self) -> int:
        return self.points if self.is_earned else 0


@dataclass(frozen=True)
class Verdict:
    exercise: str
    status: Status
    max_score: int
    items: tuple[Item, ...] = ()
    message: str = ""  # why nothing could be run, or the compiler's warnings
    suspects: tuple[Suspect, ...] = ()  # likeliest first

    @property
    def score(self) -> int:
        return sum(item.earned for item in self.items)

    def failures(self, output: str | None = None) -> list[tuple[list[str], Failure]]:
        """Each cause once, with the items that it cost: all, or those that judge one output."""
        by_cause: dict[object, tuple[list[str], Failure]] = {}
        for item in self.items:
            if (failure := item.failure) and output in (None, item.output):
                key: object = failure.cause
                if (finding := failure.finding) and finding.locations:  # whatever the family
                    key = finding.kind, finding.origin or finding.locations
                by_cause.setdefault(key, ([], failure))[0].append(item.name)
        return list(by_cause.values())
