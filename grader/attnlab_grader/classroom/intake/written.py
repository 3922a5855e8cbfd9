"""Finds the written answers in a notebook, by their cells' ids or by where they stand.

Text that may be an answer is kept: a marker can ignore it, but could not know that it was lost.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.intake.sheet import Sheet

CHARACTERS = 50_000
PICTURE_BYTES = 8 * 2**20

_RECOGNISED_BY = 80  # characters at either end of a cell
_SLIGHT_EDIT = 2  # words
_LOOSE_CELLS = 15  # more than this is some other text, such as a lesson
_INLINE_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif);base64,[A-Za-z0-9+/=]+")


@dataclass(frozen=True)
class WrittenAnswer:
    text: str
    pictures: Sequence[str] = ()


def _ends(cell: Cell) -> tuple[str, str]:
    start, end = ("".join(text.split()) for text in (cell.text[:999], cell.text[-999:]))
    return start[:_RECOGNISED_BY], end[-_RECOGNISED_BY:]


class CellMatcher:
    """Knows the release's cells, and which answer belongs under each question."""

    def __init__(self, sheet: Sheet) -> None:
        self._by_id = {id: cell for cell in sheet.cells for id in cell.ids}
        self._by_text = {end: c for c in sheet.cells if not c.is_answer for end in _ends(c) if end}
        pairs = zip(sheet.cells, sheet.cells[1:], strict=False)
        self.answer_to = {
            question.text: answer.grade_id
            for question, answer in pairs
            if answer.grade_id in sheet.written and question.text and not question.is_answer
        }

    def by_id(self, cell: Cell) -> Cell | None:
        return next(filter(None, map(self._by_id.get, cell.ids)), None)

    def by_text(self, cell: Cell) -> Cell | None:
        return next(filter(None, map(self._by_text.get, _ends(cell))), None)

    def unmerged(self, cell: Cell) -> Iterator[Cell]:
        """A cell that holds whole questions, as the cells that it was made from."""
        for question in self.answer_to:
            before, found, after = cell.text.partition(question)
            if found and (before or after):
                yield from self.unmerged(replace(cell, text=before)) if before.strip() else ()
                yield Cell(cell.kind, question, ())
                yield from self.unmerged(replace(cell, text=after.replace(question, ""), ids=()))
                return
        yield cell


def _additions(cell: Cell, question: Cell) -> Cell:
    """The lines that a student has typed into a question's own cell."""
    words, asked = cell.text.split(), question.text.split()
    if len({*words} - {*asked}) <= _SLIGHT_EDIT and 0 <= len(asked) - len(words) <= _SLIGHT_EDIT:
        return replace(cell, text="")
    given = set(question.text.split("\n"))
    return replace(cell, text="\n".join(ln for ln in cell.text.split("\n") if ln not in given))


def _sorted_by_question(cells: Sequence[Cell], sheet: Sheet) -> dict[str, list[Cell]]:
    """Only for the questions that are there. Under "" is the text that belongs to none."""
    matcher = CellMatcher(sheet)
    cells = [piece for cell in cells for piece in matcher.unmerged(cell)]
    copies = Counter(id for cell in cells for id in set(cell.ids))
    parts: dict[str, list[Cell]] = {"": []}
    current = ""
    for cell in cells:
        own, alike = matcher.by_id(cell), matcher.by_text(cell)
        is_quotation = alike and matcher.answer_to.get(alike.text) == current
        if own and own.grade_id in sheet.written:
            # A copy of one answer's cell keeps its id, under whichever question it is pasted.
            current = current if current and copies[own.grade_id] > 1 else own.grade_id
        elif alike and is_quotation and not own and cell.text != alike.text:
            pass
        elif original := alike or own:
            current = matcher.answer_to.get(original.text, "")
            cell = _additions(cell, original) if current else replace(cell, text="")
        parts.setdefault(current, []).append(cell)
    return parts


def _joined(name: str, parts: list[Cell], stub: Cell, notes: list[str]) -> WrittenAnswer | None:
    def own_words(cell: Cell) -> str:
        return cell.text.replace(stub.text, "").strip() if stub.text else cell.text.strip()

    # Below a written answer, a code cell is a calculation on the side, unless it is all there is.
    parts = [cell for cell in parts if own_words(cell)]
    parts = [cell for cell in parts if cell.kind == stub.kind or name in cell.ids] or parts
    if not (texts := list(dict.fromkeys(map(own_words, parts)))):
        return None
    if len(texts) > 1:
        notes.append(f"{name} is spread over {len(texts)} cells, which were joined")
    text = "\n\n".join(texts)
    attached = [picture for cell in parts for picture in cell.pictures]
    pictures = list(dict.fromkeys([*attached, *_INLINE_PICTURE.findall(text)]))
    text = _INLINE_PICTURE.sub("below", text)
    if len(text) > CHARACTERS:
        notes.append(f"{name} was cut after {CHARACTERS:,} characters")
    if sum(map(len, pictures)) > PICTURE_BYTES:
        notes.append(f"{name} has over {PICTURE_BYTES // 2**20} MiB of pictures, left out")
        pictures = []
    return WrittenAnswer(text[:CHARACTERS], pictures)


def find_written(cells: Sequence[Cell], sheet: Sheet, notes: list[str]) -> dict[str, WrittenAnswer]:
    parts = _sorted_by_question(cells, sheet)
    loose = [cell for cell in parts[""] if cell.kind == "markdown"]
    loose = loose if len(loose) <= _LOOSE_CELLS else []
    found = {}
    for name, stub in sheet.written.items():
        if answer := _joined(name, parts.get(name, loose), stub, notes):
            found[name] = answer
            if name not in parts:
                notes.append(f"{name} has no question or cell, so it shows the notebook's own text")
    return found
