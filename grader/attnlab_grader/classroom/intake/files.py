"""Finds the notebooks in a submission. Archives are read in memory, and never unpacked to disk."""

import contextlib
import io
import json
import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

from attnlab.units import format_bytes

NOTEBOOK_BYTES = 64 * 2**20
ARCHIVE_BYTES = 256 * 2**20
UNPACKED_BYTES = 512 * 2**20
FILES = 10_000
FILES_IN_A_ZIP = 5_000
NOTEBOOKS = 200
NESTING = 4
_LISTED_FILES = 200_000

_CLUTTER = re.compile(r"(^|/)(__MACOSX|\.git|\.env-\w+|\.?venv|\.DS_Store|\._[^/]*)(/|$)")
_STARTS_AS_JSON = re.compile(rb'[\xef\xbb\xbf\xff\xfe\s\0]*\{[\s\0]*"')
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, zlib.error)
_ARCHIVE_DAMAGE = (*_DAMAGE, zipfile.BadZipFile, tarfile.TarError, OverflowError)


@dataclass(frozen=True)
class Entry:
    """A file in a folder or an archive."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    # Later is greater: the upload's number, where the LMS gives one, and then the time of saving.
    age: tuple[int, float] = (0, 0)


@dataclass
class Problems:
    unreadable: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)


class _OverLimit(Exception):
    pass


def _refuse_link() -> IO[bytes]:
    raise OSError("it is a link, or not a plain file")


def folder_entries(folder: Path) -> Iterator[Entry]:
    """Links are not followed: one could lead to the answer key."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not _CLUTTER.search(name))
        for name in sorted(names, key=lambda name: (not name.endswith(".ipynb"), name)):
            path = Path(parent, name)
            yield file_entry(path, path.relative_to(folder).as_posix())


def file_entry(path: Path, name: str) -> Entry:
    try:
        status = path.lstat()
    except OSError:
        return Entry(name, 0, _refuse_link)
    opener: Any = partial(path.open, "rb") if stat.S_ISREG(status.st_mode) else _refuse_link
    return Entry(name, status.st_size, opener, (0, int(status.st_mtime)))


def zip_entries(archive: zipfile.ZipFile) -> Iterator[Entry]:
    for member in archive.infolist():
        if not member.filename.endswith("/"):
            opener = partial(_open_member, archive, member)
            yield Entry(_member_name(member), member.file_size, opener, (0, _saved(member)))


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.flag_bits & 1:
        raise OSError("it has a password")
    # zipfile puts no bound on what one read of the other methods unpacks.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise OSError("it is not compressed in zip's usual way")
    return archive.open(member)


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    with contextlib.suppress(UnicodeError):  # many programs write UTF-8, and do not say so
        return name if member.flag_bits & 0x800 else name.encode("cp437").decode("utf-8")
    return name


def _saved(member: zipfile.ZipInfo) -> float:
    try:
        return datetime(*member.date_time, tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def is_clutter(name: str) -> bool:
    return _CLUTTER.search(name) is not None


class NotebookFinder:
    """For one submission, whose limits it keeps. Files are known by content, not by name."""

    def __init__(self) -> None:
        self.problems = Problems()
        self._files = self._notebooks = self._unpacked = 0

    def find(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, list[Any]]]:
        """Each notebook, with its cells."""
        try:
            yield from self._search(entries, 0)
        except _OverLimit as limit:
            self.problems.too_large.append(f"the submission has more than {limit}")

    def _search(self, entries: Iterable[Entry], depth: int) -> Iterator[tuple[Entry, list[Any]]]:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            self._files += 1
            if self._files > FILES:
                raise _OverLimit(f"{FILES:,} files")
            try:
                with entry.open() as file:
                    yield from self._examine(entry, file, depth)
            except _ARCHIVE_DAMAGE as error:
                why = getattr(error, "strerror", None) or error
                self.problems.unreadable.append(f"{entry.name} cannot be read: {why}")

    def _examine(
        self, entry: Entry, file: IO[bytes], depth: int
    ) -> Iterator[tuple[Entry, list[Any]]]:
        head = file.read(512)
        is_zip = head.startswith(b"PK\3\4") and not re.search(
            r"\.(docx|xlsx|odt|pt|npz)$", entry.name
        )
        is_tar = head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar"
        is_named = entry.name.lower().endswith(".ipynb")
        if (is_zip or is_tar) and depth == NESTING:
            self.problems.too_large.append(f"{entry.name} lies inside {NESTING} other archives")
        elif is_zip or is_tar:
            if data := self._read(entry, head, file, ARCHIVE_BYTES):
                members = self._zip(entry.name, data) if is_zip else self._tar(data)
                yield from self._search((_inside(entry, member) for member in members), depth + 1)
        elif is_named or _STARTS_AS_JSON.match(head):
            if not head:
                raise ValueError("it is empty")
            data = self._read(entry, head, file, NOTEBOOK_BYTES)
            if data and (cells := self._cells(entry, data, is_named)) is not None:
                yield entry, cells
        else:
            self.problems.other_files.append(entry.name)

    def _read(self, entry: Entry, head: bytes, file: IO[bytes], limit: int) -> bytes | None:
        if entry.size > limit:
            sizes = f"{format_bytes(entry.size)}, and the limit is {format_bytes(limit)}"
            self.problems.too_large.append(f"{entry.name} has {sizes}")
            return None
        self._spend(entry.size)
        return head + file.read(entry.size)

    def _spend(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > UNPACKED_BYTES:
            raise _OverLimit(f"{format_bytes(UNPACKED_BYTES)} when unpacked")

    def _cells(self, entry: Entry, data: bytes, is_named: bool) -> list[Any] | None:
        try:
            notebook = json.loads(data.decode(json.detect_encoding(data), "replace"), strict=False)
            cells = notebook.get("cells") if isinstance(notebook, dict) else None
        except (ValueError, RecursionError):
            if is_named:
                raise ValueError("it is damaged, or cut short") from None
            cells = None
        if not isinstance(cells, list):
            if is_named:
                raise ValueError("it has no cells")
            self.problems.other_files.append(entry.name)
            return None
        self._notebooks += 1
        if self._notebooks > NOTEBOOKS:
            raise _OverLimit(f"{NOTEBOOKS} notebooks")
        return cells

    def _zip(self, name: str, data: bytes) -> Iterator[Entry]:
        """A crowded archive, such as a data set, must not use up the whole submission's limit."""
        crowded = f"{name} has more than {FILES_IN_A_ZIP:,} files"
        if data.count(b"PK\1\2") > _LISTED_FILES:  # before zipfile makes an object of each
            self.problems.too_large.append(crowded)
            return
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [member for member in zip_entries(archive) if not is_clutter(member.name)]
            if len(members) > FILES_IN_A_ZIP:
                self.problems.too_large.append(crowded)
                members = [member for member in members if member.name.endswith(".ipynb")]
            yield from members

    def _tar(self, data: bytes) -> Iterator[Entry]:
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(wbits=31).decompress(data, ARCHIVE_BYTES + 1)
            self._spend(len(data))
            if len(data) > ARCHIVE_BYTES:
                raise _OverLimit(f"{format_bytes(ARCHIVE_BYTES)} in one tar file")
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for count, member in enumerate(archive):
                opener: Any = partial(archive.extractfile, member)
                if member.isfile() and not is_clutter(member.name):
                    yield Entry(member.name, member.size, opener, (0, member.mtime))
                elif count > _LISTED_FILES:
                    raise _OverLimit(f"{FILES:,} files")


def _inside(archive: Entry, member: Entry) -> Entry:
    name = f"{archive.name}/{member.name}"
    return replace(member, name=name, age=(archive.age[0], member.age[1]))
