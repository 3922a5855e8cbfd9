"""One student's answers, chosen from all the notebooks that they handed in."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Literal

from attnlab_grader.cells import Cell
from attnlab_grader.classroom.intake.answers import (
    CELLS,
    Answers,
    Code,
    KernelAnswer,
    find_answers,
    gist,
)
from attnlab_grader.classroom.intake.editions import as_handed_out
from attnlab_grader.classroom.intake.files import Entry, NotebookFinder, Problems
from attnlab_grader.classroom.intake.sheet import Sheet
from attnlab_grader.classroom.intake.written import WrittenAnswer

State = Literal["answered", "blank", "missing", "unreadable", "wrong-notebook", "too-large"]

_SHOWN = 3
_NOTES = 12
_OF_A_COPY = re.compile(
    r"(?i)\.ipynb_checkpoints/|[ _-]*"
    r"(\(\d+\)|copy\d*|v\d+|checkpoint|final|old|draft|backup)/?|-\d\b"
)
_NOTE_CHARACTERS = 400


@dataclass
class Submission:
    state: State
    notes: list[str] = field(default_factory=list)
    answers: dict[str, Answers] = field(default_factory=dict)  # by the released notebook's name
    release: int = 0  # the one that the notebook came from, if that is known
    rivals: int = 0  # notebooks with different answers, under names that are not copies' names

    def on(self, sheet: Sheet) -> Answers:
        return self.answers.get(sheet.name, Answers())

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Submission":
        answers = {
            sheet: Answers(
                {n: KernelAnswer([Code(**c) for c in k["cells"]]) for n, k in a["kernels"].items()},
                {name: WrittenAnswer(**written) for name, written in a["written"].items()},
            )
            for sheet, a in fields["answers"].items()
        }
        return cls(fields["state"], fields["notes"], answers, fields.get("release", 0))


def _rank(candidate: tuple[Entry, Answers]) -> tuple[object, ...]:
    entry, answers = candidate
    path = PurePosixPath(entry.name)
    is_checkpoint = ".ipynb_checkpoints" in path.parts or path.stem.endswith("-checkpoint")
    copy = re.search(r"(?:\(|-|Copy|v)(\d{1,3})\)?$", path.stem)
    number = int(copy[1]) if copy else 0
    return (not is_checkpoint, answers.is_the_release, entry.age, number, len(answers), entry.name)


def _essence(answer: KernelAnswer | WrittenAnswer) -> object:
    if isinstance(answer, WrittenAnswer):
        return answer.text.split()
    return [gist(cell.text) for cell in answer.cells]


def _merged(candidates: list[tuple[Entry, Answers]], notes: list[str]) -> Answers:
    """Each answer comes from the first notebook, in rank order, that has one."""
    merged = Answers()
    homes: dict[str, str] = {}
    ranked = sorted((c for c in candidates if len(c[1])), key=_rank, reverse=True)
    for entry, answers in ranked:
        offered: dict[str, KernelAnswer | WrittenAnswer] = {**answers.kernels, **answers.written}
        taken: dict[str, KernelAnswer | WrittenAnswer] = {**merged.kernels, **merged.written}
        for name in sorted(offered.keys() & taken.keys()):
            if _essence(offered[name]) != _essence(taken[name]):
                other = entry.name if entry.name != homes[name] else f"an earlier {entry.name}"
                notes.append(f"{name} differs in {other}; the one in {homes[name]} was graded")
        if new := [name for name in offered if name not in taken]:
            homes |= dict.fromkeys(new, entry.name)
            notes += [note for note in answers.notes if note.split()[0] in new]
            if taken or not _rank((entry, answers))[0]:
                notes.append(f"{', '.join(new)} came from {entry.name}")
        merged.kernels = answers.kernels | merged.kernels
        merged.written = answers.written | merged.written
    return merged


def _rivals(sheet: str, candidates: list[tuple[Entry, Answers]]) -> int:
    by_name = {
        _OF_A_COPY.sub("", entry.name.replace(sheet, "")): repr([answers.kernels, answers.written])
        for entry, answers in candidates
        if len(answers)
    }
    return len(set(by_name.values()))


def _some(texts: Sequence[str], separator: str = "; ") -> str:
    more = f"{separator}and {len(texts) - _SHOWN:,} more" if len(texts) > _SHOWN else ""
    return separator.join(texts[:_SHOWN]) + more


def _without_answers(problems: Problems, has_blank: bool, others: list[str]) -> tuple[State, str]:
    if problems.too_large:
        return "too-large", _some(problems.too_large)
    if problems.unreadable:
        return "unreadable", _some(problems.unreadable)
    if has_blank:
        return "blank", "the notebook has no answers in it"
    if others:
        return "wrong-notebook", f"not this assignment: {_some(others, ', ')}"
    if problems.other_files:
        return "unreadable", f"no notebook was handed in, only {_some(problems.other_files, ', ')}"
    return "missing", "the submission has no files"


def read_submission(entries: Iterable[Entry], sheets: Sequence[Sheet]) -> Submission:
    """`sheets` are those of every release, the newest first."""
    finder = NotebookFinder()
    problems = finder.problems
    candidates: dict[str, list[tuple[Entry, Answers]]] = {sheet.name: [] for sheet in sheets}
    others, releases = [], dict[str, int]()
    for entry, raw_cells in finder.find(entries):
        if len(raw_cells) > CELLS:
            problems.too_large.append(f"{entry.name} has more than {CELLS:,} cells")
            continue
        cells = [Cell.of(raw) for raw in raw_cells]
        title = cells[0].text[:80].partition("\n")[0] if cells else ""
        others.append(f"{entry.name} ({title[2:]})" if title.startswith("# ") else entry.name)
        for name in candidates:
            sheet = as_handed_out(cells, [sheet for sheet in sheets if sheet.name == name])
            if (found := find_answers(cells, sheet)) is not None:
                candidates[name].append((entry, found))
                releases[entry.name] = sheet.release * found.is_the_release
    notes: list[str] = []
    answers = {name: _merged(found, notes) for name, found in candidates.items()}
    if len(notes) > _NOTES:
        notes[_NOTES:] = [f"and {len(notes) - _NOTES} more such notes"]
    state: State = "answered"
    if not any(map(len, answers.values())):
        state, reason = _without_answers(problems, any(candidates.values()), others)
        notes = [reason]
    elif passed_over := problems.too_large + problems.unreadable:
        notes.append(f"passed over: {_some(passed_over)}")
    notes = [printable(note)[:_NOTE_CHARACTERS] for note in notes]
    rivals = max(_rivals(name, found) for name, found in candidates.items())
    return Submission(state, notes, answers, max(releases.values(), default=0), rivals)


def printable(text: str) -> str:
    """A file's name can hold what would drive a terminal, or what no encoding can write."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
