"""Fills the templates, which escape everything, and forbid scripts besides."""

import re
from typing import Any

import mistune
import nbformat
from jinja2 import Environment, PackageLoader, StrictUndefined
from nbformat.v4 import new_code_cell, new_notebook, new_output

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.outcome import Outcome

_TEMPLATES = Environment(
    loader=PackageLoader("attnlab_grader.classroom.results"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["points"] = lambda number: f"{round(number, 2):g}"
_TEMPLATES.filters["markdown"] = mistune.create_markdown(escape=True, hard_wrap=True)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def feedback_page(assignment: Assignment, outcome: Outcome) -> str:
    parts = []
    for sheet in assignment.sheets:
        answers = outcome.submission.on(sheet)
        for above, cell in zip([None, *sheet.cells], sheet.cells, strict=False):
            if not cell.is_marked:
                continue
            place = (sheet.name, cell.grade_id)
            answer_cell = sheet.kernels[cell.grades][0] if cell in sheet.checks else cell
            parts.append(
                {
                    "name": _title(cell, above),
                    "grade": outcome.grades[place],
                    "mark": outcome.tests.get(place),
                    "dropped": assignment.policy.dropped.get(cell.grades, {}),
                    "kernel": answers.kernels.get(cell.grades),
                    "written": answers.written.get(cell.grade_id),
                    "comment": outcome.comments.get((sheet.name, answer_cell.grade_id)),
                }
            )
    time = assignment.policy.show(outcome.late.time) if outcome.late.time else ""
    return render("feedback.html", title=assignment.name, outcome=outcome, parts=parts, time=time)


def _title(cell: Cell, above: Cell | None) -> str:
    """The course labels its questions as **A (2 points).**"""
    label = re.search(r"^\*\*(\w+) \([\d.]+ points?\)", above.text if above else "", re.MULTILINE)
    return f"Question {label[1]}" if label and cell.is_answer else cell.grades or cell.grade_id


def as_notebook(page: str) -> str:
    body = page.partition("<body>")[2].rpartition("</body>")[0]
    output = new_output("display_data", {"text/html": body})
    cell = new_code_cell(id="feedback", outputs=[output])
    return str(nbformat.writes(new_notebook(cells=[cell])))
