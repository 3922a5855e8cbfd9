"""Recognises an answer in something that is about to be handed out."""

import functools
import re
from collections.abc import Iterable
from pathlib import PurePath

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.answers import gist
from attnlab_grader.exercises.model import Exercise

_MARKED = re.compile(r"(//|#+) BEGIN (SOLUTION|HIDDEN TESTS)|\*\*Rubric\.\*\*")
_FEWEST_LINES = 8  # any lesson may happen to hold a shorter answer
_SHARE = 0.8


class LeakError(AttnlabError):
    pass


@functools.cache
def _own_lines(marked: str, stub: str) -> set[str]:
    lines = set(map(gist, marked.split("\n"))) - set(map(gist, stub.split("\n")))
    return {line for line in lines if len(line) > 10}


def refuse_leak(path: PurePath, text: str, exercises: Iterable[Exercise]) -> None:
    advice = "Students would receive it. Remove that, or move the file elsewhere."
    if marker := _MARKED.search(text):
        raise LeakError(f"{path} holds an answer, marked {marker[0]!r}. {advice}")
    squeezed = "".join(text.split())
    for exercise in exercises:
        lines = _own_lines(exercise.marked_source, exercise.stub)
        found = sum(line in squeezed for line in lines)
        if len(lines) >= _FEWEST_LINES and found >= _SHARE * len(lines):
            raise LeakError(f"{path} holds the answer to {exercise.name}. {advice}")
