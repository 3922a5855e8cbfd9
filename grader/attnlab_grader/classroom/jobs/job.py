"""Everything that a check depends on, and what it gives."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from attnlab.sandbox import Kind
from attnlab_grader.checking.version import checker_version
from attnlab_grader.classroom.intake.answers import Code


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Job:
    """Checks an answer to `exercise`, or else runs `script`, an instructor's own test cells."""

    seed: int
    sandbox: Kind
    exercise: str = ""
    answer: Sequence[Code] = ()
    timed: bool = False
    dropped: Sequence[str] = ()
    script: Sequence[Mapping[str, Any]] = ()
    files: Mapping[str, str] = field(default_factory=dict)  # their bytes, as Latin-1
    checker: str = field(default_factory=checker_version)

    @functools.cached_property
    def key(self) -> str:
        return digest(asdict(self))

    @functools.cached_property
    def answer_id(self) -> str:
        """Of the answer and its data, whatever checks it and whichever checks count."""
        cells = [asdict(cell) for cell in self.answer]
        return digest([self.seed, self.exercise, cells, self.script, self.files])

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Job":
        return cls(**{**fields, "answer": [Code(**cell) for cell in fields["answer"]]})


@dataclass(frozen=True)
class Result:
    """`status` is a verdict's, or "stopped" at a limit, or "error": no fault of the student's."""

    status: str
    text: str
    html: str = ""
    items: Sequence[Mapping[str, Any]] = ()  # name, score, max_score, state, timed, cause, sentence
    shape: str = ""  # for comparing answers
    compiler: str = ""
    is_from_newer_checker: bool = False  # than the one that marked the class

    def score(self, *, only_timed: bool = False) -> float:
        return float(sum(item["score"] for item in self.items if item["timed"] or not only_timed))
