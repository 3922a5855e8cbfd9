"""Who handed in which files: Canvas's and Moodle's downloads, the exchange, a folder each."""

import contextlib
import math
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.files import (
    FILES,
    Entry,
    file_entry,
    folder_entries,
    is_clutter,
    zip_entries,
)
from attnlab_grader.classroom.intake.lms_names import (
    Fit,
    Knows,
    LmsName,
    Sender,
    canvas_name,
    moodle_name,
)
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.classroom.intake.times import parse_time

CLASS_FILES = 500_000
CLASS_BYTES = 32 * 2**30

_LOOSE_FILE = re.compile(r"(?i)(?P<id>[^.].*?)\.(?P<kind>ipynb|zip|tar|tar\.gz|tgz)")
_EXCHANGE = re.compile(r"(?P<id>.+)\+(?P<assignment>[^+]+)\+(?P<time>\d{4}-[^+]+)(\+.*)?")
_SECTION = re.compile(r"(?i)(^|[\W_])(section|sec|class|cohort|tutorial|seminar)([\W\d_]|[a-z]?$)")
_CANVAS_TEST_STUDENT = ("studenttest", "teststudent")

Entries = Callable[[], Iterable[Entry]]


class UnclearError(AttnlabError):
    def __init__(self, problem: str, advice: str) -> None:
        super().__init__(printable(f"Nothing was stored: {problem}. {advice}"))


@dataclass
class Handed:
    sender: Sender
    parts: list[Entries] = field(default_factory=list)
    time: datetime | None = None
    marked_late: bool = False
    upload: int = 0
    saved: float = 0  # when the newest of its files was, by the zip or the disk
    place: str = ""  # the section's folder

    def entries(self) -> Iterator[Entry]:
        return chain.from_iterable(part() for part in self.parts)


@dataclass(frozen=True)
class _Item:
    """A file or a folder at the top of what was downloaded."""

    name: str
    entries: Entries  # named from inside a folder
    children: Callable[[], list["_Item"]] | None  # None for a file


def _on_disk(folder: Path) -> list[_Item]:
    def item(path: Path) -> _Item:
        if path.is_dir() and not path.is_symlink():
            return _Item(path.name, partial(folder_entries, path), partial(_on_disk, path))
        return _Item(path.name, lambda: [file_entry(path, path.name)], None)

    with contextlib.suppress(PermissionError, FileNotFoundError):
        return [item(path) for path in sorted(folder.iterdir()) if not is_clutter(path.name)]
    return []


def _in_zip(entries: Iterable[Entry]) -> list[_Item]:
    files, folders = [], dict[str, list[Entry]]()
    for entry in entries:
        top, slash, rest = entry.name.lstrip("/").removeprefix("./").partition("/")
        if slash:
            folders.setdefault(top, []).append(replace(entry, name=rest))
        else:
            files.append(_Item(top, partial(list, [entry]), None))
    inner = [_Item(top, held.copy, partial(_in_zip, held)) for top, held in folders.items()]
    return [item for item in (*files, *inner) if not is_clutter(item.name)]


def _renamed(item: _Item, name: str, upload: int) -> Iterator[Entry]:
    """The times of a download's own files are those of the download, so all count as just saved."""
    for entry in item.entries():
        yield replace(entry, name=entry.name if item.children else name, age=(upload, math.inf))


def _utc(text: str) -> datetime | None:
    with contextlib.suppress(AttnlabError):
        return parse_time(text, "UTC")
    return None


def _timestamp(item: _Item) -> datetime | None:
    for child in item.children() if item.children else []:
        if child.name == "timestamp.txt" and not child.children:
            with contextlib.suppress(OSError), next(iter(child.entries())).open() as file:
                return _utc(file.read(100).decode(errors="replace"))
    return None


def _saved(item: _Item) -> float:
    return max((entry.age[1] for entry in islice(item.entries(), FILES)), default=0)


def _whole(student: str, item: _Item, time: datetime | None = None) -> Handed:
    return Handed(Sender("folder", student), [item.entries], time, saved=_saved(item))


def from_submitted(student: str, folder: Path) -> Handed:
    """One student's folder for one assignment, under nbgrader's submitted/."""
    item = _Item(student, partial(folder_entries, folder), partial(_on_disk, folder))
    return _whole(student, item, _timestamp(item))


def _holds_work(item: _Item) -> bool:
    names = (entry.name.rpartition("/")[2] for entry in item.entries())
    return not item.name.startswith(".") and any(map(_LOOSE_FILE.fullmatch, names))


def _merged(found: list[Handed]) -> list[Handed]:
    """One student's files are one submission, unless each has its own time."""
    merged: dict[tuple[Sender, datetime | None], Handed] = {}
    for handed in found:
        sender, first = handed.sender, merged.setdefault((handed.sender, handed.time), handed)
        if first.sender.name != sender.name:
            problem = f"{first.sender.name} and {sender.name} both have the number {sender.id}"
            raise UnclearError(problem, "Give the LMS's roster, or a folder for each student.")
        if first.place != handed.place and sender.layout == "folder":
            problem = f"{sender.id} is both in {first.place or '.'} and in {handed.place or '.'}"
            raise UnclearError(problem, "Rename one, or if they are one student, grade each apart.")
        if first is not handed:
            first.parts += handed.parts
            first.upload, first.saved = (
                max(first.upload, handed.upload),
                max(first.saved, handed.saved),
            )
            first.sender = sender if sender.reply_to.endswith(".ipynb") else first.sender
    return list(merged.values())


@dataclass(frozen=True)
class _Sorter:
    assignment: str
    assignments: Collection[str]
    knows: Knows

    def _lms_name(self, item: _Item) -> LmsName | None:
        as_canvas = None if item.children else canvas_name(item.name, self.knows)
        return as_canvas or moodle_name(item.name)

    def _fit(self, item: _Item) -> Fit:
        if named := self._lms_name(item):
            return self.knows(named.sender)
        loose = None if item.children else _LOOSE_FILE.fullmatch(item.name)
        return self.knows(Sender("folder", loose["id"] if loose else item.name))

    def _has_students_folders(self, folder: _Item) -> bool:
        """By its shape alone."""
        inner = folder.children() if folder.children else []
        with_work = list(filter(_holds_work, inner))
        is_a_workspace = any(item.name in (*self.assignments, "assignments") for item in inner)
        return len(with_work) > 1 and all(i.children for i in with_work) and not is_a_workspace

    def _holds_a_class(self, folder: _Item, by_shape: bool, in_zip: bool) -> bool:
        """Whether it is a section's folder or a whole download's, and not one student's."""
        assert folder.children
        inner = folder.children()
        senders = {named.sender for named in map(self._lms_name, inner) if named}
        is_moodles = any(sender.layout == "moodle" for sender in senders)
        listed = [i for i in inner if self._fit(i) == Fit.WHOLE and _holds_work(i)]
        if self._fit(folder) and len(listed) < 2:
            return False
        # One student's own file, such as flash_2027_3_14.ipynb, can look like Canvas's.
        if is_moodles or len({sender.name for sender in senders}) > (not in_zip) or by_shape:
            return True
        if folder.name in ("inbound", "submitted", "submissions") or _SECTION.search(folder.name):
            return True
        if len(listed) == 1 and not senders:
            problem = f"{folder.name} is not in the roster, and {listed[0].name}, inside it, is"
            raise UnclearError(problem, "Rename the folder, or move that out of it.")
        return bool(listed) or any(item.name == "inbound" for item in inner)

    def _from_folder(self, item: _Item) -> Handed:
        assert item.children
        children = {child.name: child for child in item.children()}
        # In nbgrader's submitted/, a student's folder holds one for each assignment, and no more.
        if children and all(
            c.children and name in self.assignments for name, c in children.items()
        ):
            if self.assignment not in children:
                return Handed(Sender("folder", item.name))
            item = replace(children[self.assignment], name=item.name)
        return _whole(item.name, item, _timestamp(item))

    def _from_lms(self, item: _Item, named: LmsName) -> Handed:
        if named.rival:
            problem = f"{item.name} may be from user {named.sender.id}, or from {named.rival.id}"
            raise UnclearError(problem, "Give Canvas's gradebook export with --roster.")
        part = partial(_renamed, item, named.file, named.upload)
        return Handed(named.sender, [part], None, named.is_late, named.upload, _saved(item))

    def sort(self, items: list[_Item], place: str, is_zip: bool) -> Iterator[Handed | _Item]:
        """An item that belongs to nobody is passed on as it is. `is_zip` is for a zip's top."""
        items = [item for item in items if item.name == "inbound" and item.children] or items
        folders = [item for item in items if item.children and not item.name.startswith(".")]
        # Zipping a class's folder puts it all under one name.
        by_shape = len(folders) > (not is_zip) and all(map(self._has_students_folders, folders))
        in_zip = is_zip and len(folders) == 1
        for item in items:
            loose = _LOOSE_FILE.fullmatch(item.name)
            if named := self._lms_name(item):
                if named.sender.name not in _CANVAS_TEST_STUDENT:
                    yield replace(self._from_lms(item, named), place=place)
            elif item.children and (found := _EXCHANGE.fullmatch(item.name)):
                if found["assignment"] == self.assignment:
                    yield _whole(found["id"], item, _utc(found["time"]))
            elif item.children and not item.name.startswith("."):
                if self._holds_a_class(item, by_shape, in_zip):
                    yield from self.sort(item.children(), f"{place}{item.name}/", False)
                else:
                    yield replace(self._from_folder(item), place=place)
            elif loose and loose["kind"] != "ipynb" and _SECTION.search(loose["id"]):
                problem = f"{place}{item.name} seems to hold a whole section"
                raise UnclearError(problem, "Unpack it, or grade it by itself.")
            elif loose and not loose["id"].startswith(self.assignment):
                yield replace(_whole(loose["id"], item), place=place)
            else:
                yield replace(item, name=f"{place}{item.name}")


@contextlib.contextmanager
def open_class(
    path: Path, assignment: str, assignments: Collection[str], knows: Knows = lambda _: Fit.NONE
) -> Iterator[tuple[list[Handed], dict[str, Entries]]]:
    """Each student's files, and by their names any that belong to nobody."""
    with contextlib.ExitStack() as stack:
        if path.is_dir():
            items = _on_disk(path)
        else:
            items = _in_zip(zip_entries(stack.enter_context(_class_zip(path))))
        found = list(_Sorter(assignment, assignments, knows).sort(items, "", not path.is_dir()))
        if not (handed := _merged([one for one in found if isinstance(one, Handed)])):
            raise AttnlabError(
                f"{path} holds no submission of {assignment}. Give the zip that Canvas or Moodle "
                "made, nbgrader's submitted folder, or a folder with a folder for each student."
            )
        yield handed, {item.name: item.entries for item in found if isinstance(item, _Item)}


def _class_zip(path: Path) -> zipfile.ZipFile:
    split = "Unpack it, and give the folder."
    try:
        if path.stat().st_size > CLASS_BYTES:
            raise AttnlabError(f"{path} is over the limit of {CLASS_BYTES // 2**30} GiB. {split}")
        archive = zipfile.ZipFile(path)
    except OSError as error:
        raise AttnlabError(f"Cannot read {path}: {error.strerror}. Check its name.") from error
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        advice = "Download it again, or give a folder with a folder for each student."
        raise AttnlabError(f"{path} is not a whole zip file. {advice}") from error
    if len(archive.infolist()) > CLASS_FILES:
        archive.close()
        raise AttnlabError(f"{path} is over the limit of {CLASS_FILES:,} files. {split}")
    return archive
