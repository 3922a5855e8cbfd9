"""Finds the release that a notebook came from, by its text, since editors drop its metadata."""

from collections.abc import Sequence
from dataclasses import replace

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.intake.sheet import Sheet


def _squeezed(cell: Cell) -> str:
    return "".join(cell.text.split())


def _identity(cell: Cell) -> str:
    return cell.ids[0] if cell.ids else cell.text


def as_handed_out(cells: Sequence[Cell], editions: Sequence[Sheet]) -> Sheet:
    """`editions` are one notebook's releases, the newest first.

    A student may have pasted a new question into an old notebook, so this is the release of which
    they have the most, with any question that they have from another, and all in their wording.
    """
    if len(editions) == 1:
        return editions[0]
    whole = "".join(map(_squeezed, cells))
    theirs: dict[str, tuple[int, object]] = {}
    for sheet in editions:
        for raw, cell in zip(sheet.notebook["cells"], sheet.cells, strict=True):
            text = _squeezed(cell)
            if len(text) > theirs.get(_identity(cell), (0,))[0] and text in whole:
                theirs[_identity(cell)] = len(text), raw["source"]

    def fit(sheet: Sheet) -> tuple[int, int]:
        sizes = [theirs.get(_identity(cell), (0,))[0] for cell in sheet.cells]
        changed = (size != len(_squeezed(c)) for size, c in zip(sizes, sheet.cells, strict=True))
        return sum(sizes), -sum(changed)

    best = max(editions, key=fit)
    chosen = {_identity(c): raw for raw, c in zip(best.notebook["cells"], best.cells, strict=True)}
    ids = {id for cell in cells for id in cell.ids}
    for sheet in editions:
        has_question = False
        for raw, cell in zip(sheet.notebook["cells"], sheet.cells, strict=True):
            has_answer = has_question or _identity(cell) in ids or sheet.kernel_in(cell)
            has_question = not cell.is_answer and _identity(cell) in theirs
            if has_answer if cell.is_answer else has_question:
                chosen.setdefault(_identity(cell), raw)
    worded = [
        {**raw, "source": theirs[id][1]} if id in theirs else raw for id, raw in chosen.items()
    ]
    return replace(best, notebook={**best.notebook, "cells": worded})
