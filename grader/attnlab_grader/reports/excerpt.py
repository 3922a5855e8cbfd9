"""Chooses what to show of a wrong output: a few numbers, and a map of where the rest are."""

import enum
from dataclasses import dataclass

import numpy as np

from attnlab_grader.checking.verdict import Failure, Mismatch, Verdict

_WINDOW = 4
_MAP_SIDE = 32
_MAP_PANELS = 12
_PRINTED_LINES = 30


class Mark(enum.IntEnum):
    RIGHT = 0
    WRONG = 1
    NOT_FINITE = 2
    UNWRITTEN = 3


MARK_NAMES = {
    Mark.RIGHT: "right",
    Mark.WRONG: "wrong",
    Mark.NOT_FINITE: "NaN or inf",
    Mark.UNWRITTEN: "never set",
}
MARK_SYMBOLS = {Mark.RIGHT: ".", Mark.WRONG: "x", Mark.NOT_FINITE: "!", Mark.UNWRITTEN: "?"}
HEADLINES = {
    "passed": "Everything passes.",
    "failed": "Not there yet.",
    "not-started": "Not started.",
    "compile-error": "It does not compile.",
    "refused": "It uses something that the checker cannot count.",
    "wrong-signature": "The signature is not the exercise's.",
    "error": "This machine is at fault, and not your answer. No score was given.",
}


@dataclass(frozen=True)
class Window:
    """Numbers round the first wrong one, as text."""

    label: str
    expected: list[list[str]]
    actual: list[list[str]]
    wrong: np.ndarray


@dataclass(frozen=True)
class ErrorMap:
    caption: str
    panels: list[tuple[str, np.ndarray]]  # a label, and a Mark for each cell


def headline(verdict: Verdict) -> str:
    score = f"{verdict.score} of {verdict.max_score} points"
    score = "not checked" if verdict.status == "error" else score
    words = HEADLINES[verdict.status]
    if unchecked := ", ".join(item.name for item in verdict.items if item.state == "unchecked"):
        words = "All that ran passes." if verdict.status == "passed" else words
        words += f" Not checked on this machine: {unchecked}."
    return f"{verdict.exercise}: {score}. {words}"


def cause_label(failure: Failure) -> str:
    return "A guess" if failure.basis == "guess" else "Likely cause"


def summary(mismatch: Mismatch) -> str:
    if mismatch.wrong.ndim == 0:
        return f"The {mismatch.output} is wrong."
    if mismatch.wrong.size == 1:
        return f"The one value of {mismatch.output} is wrong. {mismatch.note}".strip()
    count = int(mismatch.wrong.sum())
    place = ", ".join(f"{axis}={n}" for axis, n in zip(mismatch.axes, mismatch.first, strict=True))
    amount = f"{count:,} of the {mismatch.wrong.size:,} values of {mismatch.output}"
    return f"Wrong: {amount}, the first at {place}. {mismatch.note}".strip()


def _text(values: np.ndarray, unset: np.ndarray, digits: int) -> list[list[str]]:
    style = "d" if np.issubdtype(values.dtype, np.integer) else f".{digits}g"
    return [
        [
            "unset" if blank else format(value, style)
            for value, blank in zip(row, blanks, strict=True)
        ]
        for row, blanks in zip(values.tolist(), unset, strict=True)
    ]


def window(mismatch: Mismatch) -> Window:
    first, shape = mismatch.first, mismatch.wrong.shape
    starts = [
        max(min(n, size - _WINDOW), 0) for n, size in zip(first[-2:], shape[-2:], strict=True)
    ]
    spans = [slice(n, min(n + _WINDOW, size)) for n, size in zip(starts, shape[-2:], strict=True)]
    expected, actual, wrong, unset = (
        np.atleast_2d(array[first[:-2]][tuple(spans)])
        for array in (mismatch.expected, mismatch.actual, mismatch.wrong, mismatch.unwritten)
    )
    # As few digits as still show the first difference.
    pair = mismatch.expected[first], mismatch.actual[first]
    digits = next((n for n in (4, 6) if f"{pair[0]:.{n}g}" != f"{pair[1]:.{n}g}"), 9)
    index = ", ".join([*map(str, first[:-2]), *(f"{span.start}:{span.stop}" for span in spans)])
    label = f"{mismatch.output}[{index}]" if index else mismatch.output
    return Window(
        label, _text(expected, np.zeros_like(unset), digits), _text(actual, unset, digits), wrong
    )


def error_map(mismatch: Mismatch) -> ErrorMap | None:
    """None if it would be all one colour. A cell of several values shows the worst of them."""
    marks = np.select(
        [mismatch.unwritten, ~np.isfinite(mismatch.actual), mismatch.wrong],
        [Mark.UNWRITTEN, Mark.NOT_FINITE, Mark.WRONG],
    )
    marks = np.atleast_2d(marks)
    steps = [-(-size // _MAP_SIDE) for size in marks.shape[-2:]]
    for axis, step in zip((-2, -1), steps, strict=True):
        marks = np.maximum.reduceat(marks, range(0, marks.shape[axis], step), axis=axis)
    if marks.min() == marks.max():
        return None
    places = list(np.ndindex(marks.shape[:-2]))
    panels = [
        (
            " ".join(f"{axis}={n}" for axis, n in zip(mismatch.axes, place, strict=False)),
            marks[place],
        )
        for place in places[:_MAP_PANELS]
    ]
    directions = zip(mismatch.axes[::-1], ("across", "down"), strict=False)
    notes = [", ".join(f"{axis} {direction}" for axis, direction in directions)]
    if steps != [1, 1]:
        notes.append(f"a cell is {steps[0]} by {steps[1]} values")
    if len(places) > _MAP_PANELS:
        notes.append(f"the first {_MAP_PANELS} of {len(places)} panels")
    return ErrorMap(f"Where {mismatch.output} is wrong ({'; '.join(notes)})", panels)


def printed_excerpt(printed: str) -> str:
    lines = [line[:200] for line in printed.splitlines()]
    if len(lines) > _PRINTED_LINES:
        lines[_PRINTED_LINES:] = [f"[and {len(lines) - _PRINTED_LINES} more lines]"]
    return "\n".join(lines)
