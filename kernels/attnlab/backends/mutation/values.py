"""What each line of a cell assigned in one call."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from itertools import islice

import numpy as np

from attnlab.backends.mutation import journal
from attnlab.backends.mutation.evidence import first_nan
from attnlab.backends.mutation.journal import THREADS_A_BLOCK, Number
from attnlab.backends.mutation.program import MutableProgram
from attnlab.errors import Finding, Location

_SHOWN = 8
_WIDEST_CODE = 72


class Values:
    """`values[12]` has all that line 12 assigned, by name, in order.

    `values["helpers", 3]` is a line of an included cell, and `values.thread(5)` is one thread's.
    """

    def __init__(self, mutable: MutableProgram, findings: Sequence[Finding]) -> None:
        self._source, self._sites = mutable.program.source, mutable.sites
        self._log = mutable.journal.log.copy()
        self.findings = tuple(findings)
        self.is_cut_short = mutable.is_out_of_fuel or len(self._log) == journal.MAX_LOG
        self.first_nan: Location | None = None
        self._why_nan = ""
        if event := mutable.event:
            self.first_nan = self._source.locate(event.site.cell, event.site.line)
            self._why_nan = first_nan(event)

    def thread(self, number: int, block: int = 0) -> "Values":
        """An OpenMP thread, or a CUDA thread by its flat index in its block."""
        own = copy.copy(self)
        own._log = self._log[self._log["thread"] == block * THREADS_A_BLOCK + number]
        return own

    def _on(self, cell: str, line: int, most: int | None = None) -> dict[str, list[Number]]:
        names = {s.number: s.text for s in self._sites if (s.cell, s.line) == (cell, line)}
        found: dict[str, list[Number]] = defaultdict(list)
        for name in dict.fromkeys(names.values()):
            numbers = [number for number, text in names.items() if text == name]
            entries = self._log["value"][np.isin(self._log["site"], numbers)]
            values = (journal.number(entry) for entry in islice(entries, most))
            found[name] += (value for value in values if value is not None)
        return {name: values for name, values in found.items() if values}

    def __getitem__(self, line: int | tuple[str, int]) -> dict[str, list[Number]]:
        cell, number = line if isinstance(line, tuple) else (self._source.name, line)
        if not self._source.locate(cell, number):
            raise KeyError(f"{cell} has no line {number}")
        return self._on(cell, number)

    def _rows(self) -> list[tuple[Location, str, str]]:
        """Each line, as written, with its first values."""
        rows = []
        for cell in self._source.cells:
            for number, text in enumerate(cell.code.rstrip().split("\n"), cell.first_line):
                said = [
                    f"{name} = {', '.join(map(journal.shown, values[:_SHOWN]))}"
                    + ", ..." * (len(values) > _SHOWN)
                    for name, values in self._on(cell.name, number, _SHOWN + 1).items()
                ]
                if said or cell is self._source:
                    rows.append((Location(cell.name, number, text.strip()), text, ";  ".join(said)))
        return rows

    def _notes(self) -> list[str]:
        notes = list(map(str, self.findings))
        if place := self.first_nan:
            notes.insert(0, f"{place.cell}, line {place.line}: {self._why_nan}.")
        if self.is_cut_short:
            notes.append("Only the start of this call was kept. Use smaller tensors.")
        return notes

    def _label(self, place: Location) -> str:
        return f"{place.cell} " * (place.cell != self._source.name) + str(place.line)

    def __repr__(self) -> str:
        rows = self._rows()
        width = min(max(len(text) for _, text, _ in rows), _WIDEST_CODE)
        lines = (f"{self._label(p):>3}  {text:{width}}  {said}".rstrip() for p, text, said in rows)
        return "\n".join([*lines, *self._notes()])

    def _repr_html_(self) -> str:
        cell = "padding:0 8px;text-align:left;vertical-align:top;border:none;font-family:monospace"
        rows = "".join(
            f"<tr style='background:{'rgba(213,94,0,0.2)' if place == self.first_nan else 'none'}'>"
            f"<td style='{cell};opacity:0.6;text-align:right'>{escape(self._label(place))}</td>"
            f"<td style='{cell};white-space:pre'>{escape(text)}</td>"
            f"<td style='{cell};color:#1E88C9'>{escape(said)}</td></tr>"
            for place, text, said in self._rows()
        )
        notes = "".join(
            f"<pre style='white-space:pre-wrap'>{escape(n)}</pre>" for n in self._notes()
        )
        table = f"<table style='table-layout:auto;margin:0'>{rows}</table>"
        return f"<div class='tex2jax_ignore mathjax_ignore'>{table}{notes}</div>"
