"""The report for a notebook. Text colours are inherited, so it reads in any theme."""

import base64
import re
import textwrap
from html import escape

import numpy as np

from attnlab_grader.checking.verdict import Failure, Item, Mismatch, Suspect, Verdict
from attnlab_grader.reports import excerpt
from attnlab_grader.reports.excerpt import Mark

_BLUE, _RED, _GREY = "#1E88C9", "#D55E00", "#999999"
_STATES = {
    "passed": ("✓", _BLUE),
    "failed": ("✗", _RED),
    "waiting": ("–", _GREY),
    "unchecked": ("?", _GREY),
}
_FILLS = {
    Mark.RIGHT: "#CFE3F0",
    Mark.WRONG: _RED,
    Mark.NOT_FINITE: "#8A55C4",
    Mark.UNWRITTEN: "#F0E442",
}
_MARKED = "rgba(213,94,0,0.25)"
_CELL = "padding:2px 10px 2px 0;text-align:left;vertical-align:top;border:none"
_ROW = '<tr style="background:none">'
_SIDE_BY_SIDE = "display:inline-block;vertical-align:top;margin:4px 24px 4px 0"


def html_report(verdict: Verdict, marks_only: bool = False) -> str:
    colour = (
        _BLUE if verdict.status == "passed" else _GREY if verdict.status == "not-started" else _RED
    )
    parts = [f"<div style='font-size:1.1em'><b>{escape(excerpt.headline(verdict))}</b></div>"]
    if verdict.message:
        parts.append(_pre(verdict.message))
    if verdict.items:
        parts.append(_table("".join(map(_item, verdict.items))))
    if verdict.suspects:
        parts.append("<div style='margin-top:10px'><b>Suspect lines</b>, likeliest first</div>")
        parts += (_suspect(each, not number) for number, each in enumerate(verdict.suspects))
    for position, (names, failure) in enumerate([] if marks_only else verdict.failures()):
        failed, cause = escape(", ".join(names)), _with_code(failure.cause.sentence)
        title = f"<b>Failed: {failed}.</b> {excerpt.cause_label(failure)}: {cause}"
        parts.append(
            f"<details{' open' if position == 0 else ''} style='margin-top:10px'>"
            f"<summary style='display:list-item;cursor:pointer'>{title}</summary>"
            f"<div style='margin-left:16px'>{_failure(failure)}</div></details>"
        )
    # The two classes keep MathJax from reading a $ in the student's text as mathematics.
    style = f"border-left:4px solid {colour};padding:4px 12px;max-width:900px"
    return f"<div class='tex2jax_ignore mathjax_ignore' style='{style}'>{''.join(parts)}</div>"


def _pre(text: str) -> str:
    return f"<pre style='margin:4px 0;white-space:pre-wrap'>{escape(text)}</pre>"


def _line(text: str) -> str:
    return f"<div style='margin:4px 0'>{escape(text)}</div>"


def _with_code(sentence: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(sentence))


def _suspect(suspect: Suspect, is_first: bool) -> str:
    """The first is shown among its neighbours."""
    place = suspect.place
    numbers, texts = zip(
        *(pair for pair in suspect.listing if is_first or pair[0] == place.line), strict=True
    )
    lines = "".join(
        "<div "
        f"style='white-space:pre-wrap;background:{_MARKED if number == place.line else 'none'}'>"
        f"<span style='opacity:0.6'>{number:>3}</span>  {escape(text)}</div>"
        for number, text in zip(numbers, textwrap.dedent("\n".join(texts)).split("\n"), strict=True)
    )
    return (
        f"<div class='attnlab-suspect' style='margin:6px 0 6px 16px'><div>{escape(place.cell)}, "
        f"<b>line {place.line}</b>: {_with_code(suspect.reason)}</div>"
        f"<div style='font-family:monospace;margin:2px 0'>{lines}</div></div>"
    )


def _table(rows: str) -> str:
    return f"<table style='margin:4px 0;font-size:inherit;table-layout:auto'>{rows}</table>"


def _item(item: Item) -> str:
    symbol, colour = _STATES[item.state]
    detail = "".join(f"<br><i>{escape(line)}</i>" for line in item.detail.splitlines())
    cells = [
        f"<b style='color:{colour}' title='{item.state}'>{symbol}</b>",
        f"<b>{escape(item.name)}</b>",
        f"{item.earned}/{item.points}",
        escape(item.summary) + detail,
    ]
    return _ROW + "".join(f"<td style='{_CELL}'>{cell}</td>" for cell in cells) + "</tr>"


def _failure(failure: Failure) -> str:
    parts = [_line(f"Smallest case: {failure.case}")] if failure.case else []
    if failure.finding:
        message = failure.finding.message  # a compiler's has its own lines
        parts.append(_pre(message) if "\n" in message else _line(message))
        parts += map(_pre, map(str, failure.finding.locations))
    if failure.mismatch:
        mismatch = failure.mismatch
        parts += [_line(excerpt.summary(mismatch)), _numbers(mismatch), _map(mismatch)]
    if failure.printed:
        parts += [_line("The kernel printed:"), _pre(excerpt.printed_excerpt(failure.printed))]
    return "".join(parts)


def _numbers(mismatch: Mismatch) -> str:
    shown = excerpt.window(mismatch)
    number = "padding:1px 8px;text-align:right;font-family:monospace;border:none"
    marked = f"{number};font-weight:bold;background:{_MARKED}"

    def block(title: str, rows: list[list[str]], wrong: np.ndarray) -> str:
        body = "".join(
            _ROW
            + "".join(
                f"<td style='{marked if wrong[i, j] else number}'>{text}</td>"
                for j, text in enumerate(row)
            )
            + "</tr>"
            for i, row in enumerate(rows)
        )
        return f"<div style='{_SIDE_BY_SIDE}'><i>{escape(title)}</i>{_table(body)}</div>"

    expected = block(f"expected {shown.label}", shown.expected, np.zeros_like(shown.wrong))
    return f"<div>{expected}{block('yours', shown.actual, shown.wrong)}</div>"


def _picture(marks: np.ndarray, alt: str) -> str:
    """An img, not an svg element, because that is what survives a notebook's HTML sanitiser."""
    side = max(5, min(18, 160 // max(marks.shape)))
    squares = "".join(
        f'<rect x="{j * side}" y="{i * side}" width="{side - 1}" height="{side - 1}" '
        f'fill="{_FILLS[mark]}"/>'
        for (i, j), mark in np.ndenumerate(marks)
    )
    size = f'width="{marks.shape[1] * side}" height="{marks.shape[0] * side}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{squares}</svg>'
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return f'<img src="{source}" alt="{escape(alt)}" style="margin:0;border:none">'


def _map(mismatch: Mismatch) -> str:
    if not (picture := excerpt.error_map(mismatch)):
        return ""
    key = " ".join(
        f"<span style='color:{_FILLS[mark]};margin-left:8px'>■</span>&nbsp;{name}"
        for mark, name in excerpt.MARK_NAMES.items()
    )
    panels = "".join(
        f"<div style='{_SIDE_BY_SIDE}'><div><small>{escape(label)}</small></div>"
        f"{_picture(marks, f'{np.count_nonzero(marks)} of {marks.size} cells are wrong')}</div>"
        for label, marks in picture.panels
    )
    return f"<div><i>{escape(picture.caption)}</i>{key}</div><div>{panels}</div>"
