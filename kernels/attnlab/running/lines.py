"""The user's files, and the lines in them at which code addresses lie."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from attnlab.building.object_files import read_object_file
from attnlab.building.source import CELL_FOLDER, Source
from attnlab.errors import Location
from attnlab.running.dwarf import DebugInfo

_MAX_CALLERS = 2


class Listing:
    """Text by file name: a cell and its includes, or a program and its own headers."""

    def __init__(self, source: Source | None = None, files: Iterable[Path] = ()) -> None:
        self._source = source
        self._files = {path.resolve() for path in files}
        self._texts: dict[Path, list[str]] = {}

    def locate(self, file: str, line: int) -> Location | None:
        path = Path(file)
        if self._source:
            return self._source.locate(path.name, line) if path.parent.name == CELL_FOLDER else None
        if (own := path.resolve()) not in self._files:
            return None
        if own not in self._texts:
            self._texts[own] = own.read_text("utf-8-sig", errors="replace").split("\n")
        lines = self._texts[own]
        return (
            Location(path.name, line, lines[line - 1].strip()) if 0 < line <= len(lines) else None
        )


@functools.lru_cache(maxsize=8)
def _debug_info(library: Path) -> tuple[int, DebugInfo]:
    """With the address that offsets in the library count from."""
    bundled = Path(f"{library}.dSYM", "Contents", "Resources", "DWARF", library.name)
    file = read_object_file(bundled if bundled.exists() else library)
    return file.base, DebugInfo(file.debug_sections)


class LineTable:
    def __init__(self, library: Path, listing: Listing) -> None:
        self._library = library
        self._listing = listing
        self._known: dict[int, list[Location]] = {}

    def _lines_at(self, offset: int) -> list[Location]:
        if offset not in self._known:
            base, debug_info = _debug_info(self._library)
            places = (self._listing.locate(*place) for place in debug_info.lines_at(base + offset))
            self._known[offset] = [place for place in places if place]
        return self._known[offset]

    def line(self, frames: Sequence[int], skip: int = 0) -> Location | None:
        """The innermost of the user's lines in a call stack, after the first `skip` of them.

        Frames in headers do not count, so a fault inside std::fill points to its caller.
        """
        lines = [line for frame in frames for line in self._lines_at(frame)][skip:]
        lines = list(dict.fromkeys(lines))
        # A bad index is often made by a helper's caller. A parallel region only looks like a call.
        callers = [line for line in lines[1:] if not line.text.startswith("#pragma")]
        return replace(lines[0], callers=tuple(callers[:_MAX_CALLERS])) if lines else None
