"""The report for a terminal."""

import re
import textwrap
from itertools import zip_longest

from attnlab_grader.checking.verdict import Failure, Mismatch, Verdict
from attnlab_grader.reports import excerpt

_WIDTH = 100
_STATES = {"passed": "ok", "failed": "FAIL", "waiting": "--", "unchecked": "?"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def text_report(verdict: Verdict) -> str:
    return text_of_marks(verdict) + text_of_causes(verdict)


def text_of_marks(verdict: Verdict) -> str:
    """The part that the search for the faulty line does not change."""
    lines = [excerpt.headline(verdict)]
    if verdict.message:
        lines += ["", verdict.message]
    if verdict.items:
        lines.append("")
    for item in verdict.items:
        head = f"  {_STATES[item.state]:4} {item.name:12} {item.earned:2}/{item.points:<2} "
        lines += _wrap(item.summary, head)
        for detail in item.detail.splitlines():
            lines += _wrap(f"-> {detail}", " " * len(head))
    return _joined(lines)


def text_of_causes(verdict: Verdict) -> str:
    lines = [""]
    if verdict.suspects:
        lines += ["", "Suspect lines, likeliest first:"]
    for suspect in verdict.suspects:
        lines += [f"  {suspect.place}", *_wrap(suspect.reason, "    ")]
    for names, failure in verdict.failures():
        lines += ["", *_wrap(", ".join(names), "Failed: "), *_failure(failure)]
    return _joined(lines)


def _joined(lines: list[str]) -> str:
    # A kernel's printf must not be able to drive the terminal.
    return _CONTROL.sub("?", "\n".join(line.rstrip() for line in lines))


def _wrap(text: str, head: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=head, subsequent_indent=" " * len(head))


def _failure(failure: Failure) -> list[str]:
    lines = _wrap(failure.cause.sentence, f"  {excerpt.cause_label(failure)}: ") + _wrap(
        failure.case, "  Smallest case: "
    )
    if failure.finding:
        message = failure.finding.message  # a compiler's has its own lines
        lines += [textwrap.indent(message, "  ")] if "\n" in message else _wrap(message, "  ")
        lines += [textwrap.indent(str(place), "    ") for place in failure.finding.locations]
    if failure.mismatch:
        lines += _wrap(excerpt.summary(failure.mismatch), "  ")
        lines += [f"    {line}" for line in _numbers(failure.mismatch) + _map(failure.mismatch)]
    if failure.printed:
        printed = excerpt.printed_excerpt(failure.printed)
        lines += ["  The kernel printed:", textwrap.indent(printed, "    | ")]
    return lines


def _side_by_side(blocks: list[list[str]], gap: int) -> list[str]:
    widths = [max(map(len, block)) + gap for block in blocks]
    rows = zip_longest(*blocks, fillvalue="")
    return [
        "".join(text.ljust(width) for text, width in zip(row, widths, strict=True)) for row in rows
    ]


def _numbers(mismatch: Mismatch) -> list[str]:
    shown = excerpt.window(mismatch)
    width = max(len(text) for row in shown.expected + shown.actual for text in row)
    blocks = [
        [title, *(" ".join(text.rjust(width) for text in row) for row in rows)]
        for title, rows in ((f"expected {shown.label}", shown.expected), ("yours", shown.actual))
    ]
    return _side_by_side(blocks, gap=5)


def _map(mismatch: Mismatch) -> list[str]:
    if not (picture := excerpt.error_map(mismatch)):
        return []
    blocks = [
        [label, *("".join(excerpt.MARK_SYMBOLS[mark] for mark in row) for row in marks)]
        for label, marks in picture.panels
    ]
    per_row = max((_WIDTH - 4) // (max(map(len, blocks[0])) + 3), 1)
    key = "  ".join(
        f"{excerpt.MARK_SYMBOLS[mark]} {name}" for mark, name in excerpt.MARK_NAMES.items()
    )
    lines = [f"{picture.caption}:  {key}"]
    for start in range(0, len(blocks), per_row):
        lines += filter(str.strip, _side_by_side(blocks[start : start + per_row], gap=3))
    return lines
