"""Which of the files in an assignment's source folder are meant for students."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nbgrader.utils import find_all_files

from attnlab_grader.classroom.grading.releases import sheets_in

_WITHHELD = re.compile(r"BEGIN (SOLUTION|HIDDEN TESTS|MARK SCHEME).*?END \1", re.DOTALL)
_NUMBERS = re.compile(rb"[\d\s.,;eE+-]+")
_HEADER_BYTES = 200


@dataclass(frozen=True)
class Contents:
    notebooks: list[Path]
    files: list[Path]
    left_out: list[Path]


def _is_named(path: Path, text: str) -> bool:
    """By its own name, or by a folder that it is in."""
    folders = (
        rf"""{re.escape(folder)}/(?![\w.-]+\.\w)|(?<=["'`]){re.escape(folder)}["'`]"""
        for folder in path.parts[:-1]
    )
    forms = "|".join([rf"{re.escape(path.name)}(?![\w-]|\.\w)", *folders])
    return re.search(rf"(?<![\w.-])(?:{forms})", text) is not None


def _is_data(path: Path) -> bool:
    """Code often builds such a file's name, and numbers give no code away."""
    if path.suffix in (".csv", ".tsv", ".txt"):
        header, _, rest = (data := path.read_bytes()).partition(b"\n")
        has_header = path.suffix != ".txt" and len(header) < _HEADER_BYTES
        return _NUMBERS.fullmatch(rest if has_header else data) is not None
    return path.suffix in (".npy", ".npz")


def contents_of(folder: Path, ignored: Sequence[str]) -> Contents:
    """The notebooks that have nbgrader's cells, what those name, and files of numbers."""
    sheets = sheets_in(folder)
    own = [s for s in sheets if s.name == folder.name or any(c.nbgrader for c in s.cells)]
    own = [
        s
        for s in own
        if not re.fullmatch(rf"{re.escape(folder.name)}(-Copy\d+| copy.*| \(\d+\))", s.name)
    ]
    shown = (c.text for s in own or sheets for c in s.cells if not c.is_answer_by_hand)
    text = "\n".join(_WITHHELD.sub("", cell) for cell in shown)
    notebooks = [folder / f"{sheet.name}.ipynb" for sheet in own or sheets]
    contents = Contents(notebooks, [], [])
    for path in sorted({*map(Path, find_all_files(str(folder), list(ignored)))}):
        path = folder / path.relative_to(folder)
        is_meant = _is_named(path.relative_to(folder), text) or _is_data(path)
        if path not in notebooks:
            is_notebook = path.suffix == ".ipynb" and path.parent == folder
            (
                contents.left_out if not is_meant else notebooks if is_notebook else contents.files
            ).append(path)
    return contents
