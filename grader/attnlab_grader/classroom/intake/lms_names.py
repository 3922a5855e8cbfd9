"""What the name of a file in Canvas's or Moodle's download says."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

Layout = Literal["canvas", "moodle", "folder"]

ANONYMOUS = "anon"

# Ids have no leading 0.
_CANVAS_TAIL = re.compile(
    r"(?i)_(?=(?P<id>[1-9]\d*)_(?:(?P<upload>[1-9]\d*)_(?P<file>.+)|(?:text|link)\.html)$)"
)
_CANVAS_HEAD = re.compile(r"(?i)(?P<name>\S*?)(?P<late>[_-]late)?")
_CANVAS_ANONYMOUS = re.compile(
    r"(?i)(?P<late>late_)?anon_(?P<id>(?!\d+_\d+_)[a-z0-9]+)_"
    r"(?:(?P<upload>\d+)_(?P<file>.+)|(?:text|link)\.html)"
)
_MOODLE = re.compile(
    r"(?P<name>.*?)(?:_(?P<id>\d+))?_assignsubmission_(?:file|onlinetext|[a-z]+)_?(?P<file>.*)"
)
LIKE_A_GROUP = re.compile(r"(?i)_|team|group")  # Canvas leaves no underscore in a person's name


@dataclass(frozen=True)
class Sender:
    """A student or a group, as a download names them."""

    layout: Layout
    id: str
    name: str = field(default="", compare=False)
    # What the LMS takes as the name of a file of feedback for them.
    reply_to: str = field(default="", compare=False)

    @property
    def token(self) -> str:
        return f"{self.layout}:{self.id}"

    @property
    def is_anonymous(self) -> bool:
        return (self.layout, self.name) == ("canvas", ANONYMOUS)


class Fit(IntEnum):
    """How well the roster knows a sender."""

    NONE = 0
    NUMBER = 1
    WHOLE = 2


Knows = Callable[[Sender], Fit]


@dataclass(frozen=True)
class LmsName:
    sender: Sender
    file: str  # the student's own name for it
    upload: int = 0  # Canvas numbers files in the order of their uploading
    is_late: bool = False
    rival: Sender | None = None  # whom it could name just as well


def _canvas_readings(name: str) -> list[LmsName]:
    """A group's name may end in a number, and a file's may begin with one."""
    readings = []
    for tail in _CANVAS_TAIL.finditer(name):
        head = _CANVAS_HEAD.fullmatch(name[: tail.start()])
        # The end of a name is the student's own choice, and may look like the other LMS's.
        if head and "_assignsubmission_" not in head["name"]:
            sender = Sender("canvas", tail["id"], head["name"], name if tail["upload"] else "")
            upload = int(tail["upload"] or 0)
            readings.append(LmsName(sender, tail["file"] or name, upload, bool(head["late"])))
    return readings


def canvas_name(name: str, knows: Knows) -> LmsName | None:
    if found := _CANVAS_ANONYMOUS.fullmatch(name):
        sender = Sender("canvas", found["id"], ANONYMOUS, name if found["upload"] else "")
        return LmsName(
            sender, found["file"] or name, int(found["upload"] or 0), bool(found["late"])
        )
    if not (readings := _canvas_readings(name)):
        return None
    # Of two that fit, the later: a group's number equals a user's more often than an upload's does.
    if knows((best := max(reversed(readings), key=lambda one: knows(one.sender))).sender):
        return best
    # The 2 of a team_2 is no id.
    first, *others = [one for one in readings if len(one.sender.id) > 2] or readings
    if others and LIKE_A_GROUP.search(first.sender.name):
        return LmsName(first.sender, first.file, rival=others[0].sender)
    return first


def moodle_name(name: str) -> LmsName | None:
    """The number is a participant's or a group's. Only the worksheet can say which."""
    if not (found := _MOODLE.fullmatch(name)):
        return None
    reply_to = f"Participant_{found['id']}_assignsubmission_file_feedback.html" * bool(found["id"])
    return LmsName(
        Sender("moodle", found["id"] or found["name"], found["name"], reply_to), found["file"]
    )
