"""Every release of an assignment, kept so that each notebook is read against its own."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.sheet import Sheet
from attnlab_grader.storage import read_json, write_json


def sheets_in(folder: Path) -> list[Sheet]:
    return [Sheet.read(path) for path in sorted(folder.glob("*.ipynb"))]


class Releases:
    def __init__(self, state: Path) -> None:
        self._folder = state / "releases"
        self.newest_first: list[list[Sheet]] = []
        while stored := read_json(self._path(number := len(self.newest_first) + 1)):
            sheets = [Sheet(name, book, number) for name, book in stored["notebooks"].items()]
            self.newest_first.insert(0, sheets)

    def _path(self, number: int) -> Path:
        return self._folder / f"{number}.json"

    def keep(self, sheets: Sequence[Sheet]) -> None:
        def content(of: Sequence[Sheet]) -> object:
            return [(sheet.name, sheet.cells) for sheet in of]

        if not self.newest_first or content(sheets) != content(self.newest_first[0]):
            number = len(self.newest_first) + 1
            write_json(self._path(number), {"notebooks": {s.name: s.notebook for s in sheets}})
            self.newest_first.insert(0, [replace(sheet, release=number) for sheet in sheets])

    def notice(self, folder: Path) -> None:
        """Keeps what is in release/, unless it is a part of one, as a kill would leave."""
        with contextlib.suppress(AttnlabError):
            sheets, newest = sheets_in(folder), (self.newest_first or [[]])[0]
            if sheets and {s.name for s in sheets} >= {s.name for s in newest}:
                self.keep(sheets)
