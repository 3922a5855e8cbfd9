"""Who handed in which files: Canvas's and Moodle's downloads, the exchange, a folder each."""

import contextlib
import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.files import (
    Entry,
    file_entry,
    folder_entries,
    is_clutter,
    zip_entries,
)
from attnlab_grader.classroom.intake.times import parse_time

CLASS_FILES = 500_000
CLASS_BYTES = 32 * 2**30

Layout = Literal["canvas", "moodle", "folder"]

# Ids have no leading 0. Long ones are tried first, so that the 2 of a team_2 is not taken for one.
_CANVAS = [
    re.compile(
        rf"(?i)(?P<name>\S*?)(?P<late>[_-]late)?_(?P<id>[1-9]\d{digits})_"
        r"(?:(?P<upload>[1-9]\d*)_(?P<file>.+)|(?:text|link)\.html)"
    )
    for digits in ("{2,}", "*")
]
_LOOSE_FILE = re.compile(r"(?i)(?P<id>[^.].*?)\.(ipynb|zip|tar|tar\.gz|tgz)")
_CANVAS_ANONYMOUS = re.compile(
    r"(?i)(?P<late>late_)?(?P<name>anon)_(?P<id>(?!\d+_\d+_)[a-z0-9]+)_"
    r"(?:(?P<upload>\d+)_(?P<file>.+)|(?:text|link)\.html)"
)
_MOODLE = re.compile(
    r"(?P<name>.*?)(?:_(?P<id>\d+))?_assignsubmission_(?:file|onlinetext|[a-z]+)_?(?P<file>.*)"
)
_EXCHANGE = re.compile(r"(?P<id>.+)\+(?P<assignment>[^+]+)\+(?P<time>\d{4}-[^+]+)(\+.*)?")


@dataclass(frozen=True)
class Sender:
    layout: Layout
    id: str
    name: str = field(default="", compare=False)
    # What the LMS takes as the name of a file of feedback for them.
    reply_to: str = field(default="", compare=False)


@dataclass
class Handed:
    sender: Sender
    parts: list[Callable[[], Iterable[Entry]]] = field(default_factory=list)
    time: datetime | None = None
    marked_late: bool = False

    def entries(self) -> Iterator[Entry]:
        return chain.from_iterable(part() for part in self.parts)


@dataclass(frozen=True)
class _Item:
    """A file or a folder at the top of what was downloaded."""

    name: str
    entries: Callable[[], Iterable[Entry]]  # named from inside a folder
    children: Callable[[], list["_Item"]] | None  # None for a file


def _on_disk(folder: Path) -> list[_Item]:
    def item(path: Path) -> _Item:
        if path.is_dir() and not path.is_symlink():
            return _Item(path.name, partial(folder_entries, path), partial(_on_disk, path))
        return _Item(path.name, lambda: [file_entry(path, path.name)], None)

    with contextlib.suppress(PermissionError):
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


def _from_lms(item: _Item) -> Handed | None:
    matches = (pattern.fullmatch(item.name) for pattern in (_CANVAS_ANONYMOUS, *_CANVAS))
    found = None if item.children else next(filter(None, matches), None)
    # The end of a name is the student's own choice, and may look like the other LMS's.
    if found and "_assignsubmission_" not in found["name"]:
        part = partial(_renamed, item, found["file"] or item.name, int(found["upload"] or 0))
        sender = Sender("canvas", found["id"], found["name"], item.name if found["upload"] else "")
        return Handed(sender, [part], marked_late=bool(found["late"]))
    if found := _MOODLE.fullmatch(item.name):
        reply_to = f"Participant_{found['id']}_assignsubmission_file_feedback.html"
        sender = Sender("moodle", found["id"] or found["name"], found["name"], reply_to)
        return Handed(sender, [partial(_renamed, item, found["file"], 0)])
    return None


def _from_folder(item: _Item, assignment: str, assignments: Iterable[str]) -> Handed | None:
    """None for the exchange's copy of another assignment."""
    assert item.children
    if found := _EXCHANGE.fullmatch(item.name):
        handed = Handed(Sender("folder", found["id"]), [item.entries], _utc(found["time"]))
        return handed if found["assignment"] == assignment else None
    children = {child.name: child for child in item.children()}
    # In nbgrader's submitted/, a student's folder holds a folder for each assignment, and no more.
    if children and all(child.children and name in assignments for name, child in children.items()):
        if assignment not in children:
            return Handed(Sender("folder", item.name))
        item = replace(children[assignment], name=item.name)
    return Handed(Sender("folder", item.name), [item.entries], _timestamp(item))


def from_submitted(student: str, folder: Path) -> Handed:
    """One student's folder for one assignment, under nbgrader's submitted/."""
    item = _Item(student, partial(folder_entries, folder), partial(_on_disk, folder))
    return Handed(Sender("folder", student), [item.entries], _timestamp(item))


def _holds_work(item: _Item) -> bool:
    names = (entry.name.rpartition("/")[2] for entry in item.entries())
    return not item.name.startswith(".") and any(map(_LOOSE_FILE.fullmatch, names))


def _unwrapped(items: list[_Item], assignments: Iterable[str], is_zip: bool) -> list[_Item]:
    """Looks inside a download that was unpacked, or zipped, into a folder of its own."""
    folders = [item for item in items if item.children]
    folders = [item for item in folders if item.name == "inbound"] or folders
    if len(folders) != 1 or any(map(_from_lms, items)) or not folders[0].children:
        return items
    inner = folders[0].children()
    senders = {handed.sender for handed in map(_from_lms, inner) if handed}
    # One student's own file, such as flash_2027_3_14.ipynb, can look like Canvas's.
    may_be_own_file = not is_zip and [sender.layout for sender in senders] == ["canvas"]
    is_a_class = bool(senders) and not may_be_own_file
    is_a_class |= folders[0].name in ("inbound", "submitted", "submissions")
    is_a_class |= any(item.name == "inbound" for item in inner)
    if is_zip and not is_a_class:  # zipping a class's folder puts it all under one name
        with_work = [item for item in inner if _holds_work(item)]
        is_a_workspace = any(item.name in (*assignments, "assignments") for item in inner)
        is_a_class = (
            len(with_work) > 1 and all(i.children for i in with_work) and not is_a_workspace
        )
    return _unwrapped(inner, assignments, False) if is_a_class else items


def _told_apart(found: list[Handed]) -> None:
    """One Canvas id under two names was no id, but a number that ends both names."""
    names = defaultdict[Sender, set[str]](set)
    for handed in found:
        names[handed.sender].add(handed.sender.name)
    for handed in found:
        sender = handed.sender
        if sender.layout == "canvas" and len(names[sender]) > 1:
            handed.sender = replace(sender, id=f"{sender.name}_{sender.id}")


def _merged(found: list[Handed]) -> list[Handed]:
    by_sender: dict[Sender, Handed] = {}
    for handed in found:
        earlier = by_sender.setdefault(handed.sender, handed)
        if handed.time and earlier.time:
            if handed.time > earlier.time:  # as `nbgrader collect` does
                by_sender[handed.sender] = handed
        elif earlier is not handed:
            earlier.parts += handed.parts
            if handed.sender.reply_to.endswith(".ipynb"):
                earlier.sender = handed.sender
    return list(by_sender.values())


def _group(
    items: list[_Item], assignment: str, assignments: Iterable[str]
) -> tuple[list[Handed], list[str]]:
    found, strays = list[Handed | None](), []
    for item in items:
        loose = _LOOSE_FILE.fullmatch(item.name)
        if handed := _from_lms(item):
            found.append(handed)
        elif item.children and not item.name.startswith("."):
            found.append(_from_folder(item, assignment, assignments))
        elif loose and not loose["id"].startswith(assignment):
            found.append(Handed(Sender("folder", loose["id"]), [item.entries]))
        else:
            strays.append(item.name)
    _told_apart(present := list(filter(None, found)))
    return _merged(present), strays


@contextlib.contextmanager
def open_class(
    path: Path, assignment: str, assignments: Iterable[str]
) -> Iterator[tuple[list[Handed], list[str]]]:
    """Each student's files, and the names of any that belong to nobody."""
    with contextlib.ExitStack() as stack:
        if path.is_dir():
            items = _on_disk(path)
        else:
            items = _in_zip(zip_entries(stack.enter_context(_class_zip(path))))
        items = _unwrapped(items, assignments, not path.is_dir())
        handed, strays = _group(items, assignment, assignments)
        if not handed:
            raise AttnlabError(
                f"{path} holds no submission of {assignment}. Give the zip that Canvas or Moodle "
                "made, nbgrader's submitted folder, or a folder with a folder for each student."
            )
        yield handed, strays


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
