"""The notebook that formgrader shows: the release, with a student's answers and their reports."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.intake.answers import Answers
from attnlab_grader.classroom.intake.sheet import Sheet
from attnlab_grader.classroom.intake.written import WrittenAnswer
from attnlab_grader.classroom.jobs.job import digest
from attnlab_grader.classroom.jobs.scheme import Mark

RUBRIC_TAG = "attnlab-rubric"
_MARKERS = re.compile(r"^.*(BEGIN|END) (SOLUTION|MARK SCHEME).*\n?", re.MULTILINE)


def as_html(answer: WrittenAnswer) -> str:
    """One line of HTML, which Markdown passes through untouched. MathJax still sets its $...$."""
    text = escape(answer.text).replace("\n", "&#10;")
    pictures = "".join(f'<img src="{url}" alt="pasted picture">' for url in answer.pictures)
    return f'<div style="white-space:pre-wrap">{text}</div>{pictures}'


def _added(kind: str, source: str, identity: object, tags: Sequence[str] = ()) -> dict[str, Any]:
    code: dict[str, Any] = {"outputs": [], "execution_count": None} if kind == "code" else {}
    metadata = {"tags": list(tags)}
    return {
        "cell_type": kind,
        "id": digest(identity),
        "metadata": metadata,
        "source": source,
        **code,
    }


def _outputs(mark: Mark) -> list[dict[str, Any]]:
    shown = {"text/plain": mark.result.text}
    shown |= {"text/html": mark.result.html} if mark.result.html else {}
    outputs: list[dict[str, Any]] = [{"output_type": "display_data", "data": shown, "metadata": {}}]
    if mark.score is not None:
        score = {"data": {"text/plain": str(float(mark.score))}, "execution_count": None}
        outputs.append({"output_type": "execute_result", "metadata": {}, **score})
    return outputs


def _answered(raw: dict[str, Any], cell: Cell, sheet: Sheet, answers: Answers) -> list[Any]:
    name = sheet.kernel_in(cell)
    if kernel := answers.kernels.get(name):
        *helpers, answer = kernel.cells
        above = [_added("code", helper.as_cell(), (name, helper.name)) for helper in helpers]
        return [*above, {**raw, "source": answer.as_cell()}]
    if written := answers.written.get(cell.grade_id):
        # Python is shown, and is a comment in case somebody opens this notebook and runs it.
        commented = "".join(f"# {line}\n" for line in written.text.splitlines())
        return [{**raw, "source": commented if cell.kind == "code" else as_html(written)}]
    return [raw]


def rebuilt(
    sheet: Sheet,
    answers: Answers,
    marks: Sequence[Mark],
    key: Mapping[tuple[str, str], str],
    notes: Sequence[str],
) -> dict[str, Any]:
    """Each written answer is followed by its rubric, which generate_feedback leaves out."""
    outputs = {mark.cell: _outputs(mark) for mark in marks if mark.sheet == sheet.name}
    told = as_html(WrittenAnswer("\n".join(f"• {note}" for note in notes)))
    cells = [_added("markdown", f"**About this mark**\n\n{told}", "notes")] if notes else []
    for raw, cell in zip(sheet.notebook["cells"], sheet.cells, strict=True):
        if cell.grade_id in outputs:
            raw = {**raw, "outputs": outputs[cell.grade_id]}
        cells += _answered(raw, cell, sheet, answers)
        if cell.is_answer_by_hand and (model := key.get((sheet.name, cell.grade_id))):
            model = _MARKERS.sub("", model if cell.kind != "code" else f"```\n{model}\n```")
            quoted = "".join(f"> {line}\n" for line in model.split("\n"))
            heading = "> **For the marker; the student does not see this.**\n>\n"
            cells.append(_added("markdown", heading + quoted, cell.grade_id, [RUBRIC_TAG]))
    if sheet.notebook["nbformat_minor"] < 5:
        cells = [{name: value for name, value in cell.items() if name != "id"} for cell in cells]
    return {**sheet.notebook, "cells": cells}
