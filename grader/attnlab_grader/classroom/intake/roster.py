"""A class list, as a spreadsheet, Canvas's gradebook or Moodle's worksheet saves it."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake import worksheet
from attnlab_grader.classroom.intake.people import Person, squeezed
from attnlab_grader.classroom.intake.spreadsheet import Rows, read_tables

_TITLE_ROWS = 30

# Headers, without case, spaces or punctuation. The first that a row has filled is its id.
_IDS = (
    *("studentid", "studentnumber", "studentno", "sisuserid", "idnumber", "id", "userid"),
    *("username", "sisloginid", "loginid", "login", "canvasid", "canvasuserid", "identifier"),
    *("email", "emailaddress"),
)
_NAMES = ("name", "fullname", "studentname", "student")
_FIRST_NAMES = ("firstname", "givenname")
_LAST_NAMES = ("lastname", "surname", "familyname")
_TIMES = ("submitted", "submittedat", "lastmodifiedsubmission")
_GROUPS = ("group", "groupname", "team")
# Rows of a Canvas export that are not people.
_CANVAS_EXTRAS = re.compile(r"Points Possible|Muted|Manual Posting.*|Student, Test|Test Student")
_CANVAS_ASSIGNMENT = re.compile(r".+ \(\d+\)")


@dataclass(frozen=True)
class Listing:
    """What a roster says of one person in one assignment."""

    id: str  # empty where Moodle hides who they are
    participant: str = ""  # Moodle's number
    group: str = ""
    submitted: str = ""  # a time, as the file gives it
    extension: str = ""  # likewise, one granted in Moodle
    grade: str = ""  # that Moodle has already


@dataclass(frozen=True)
class Column:
    """An assignment in Canvas's gradebook."""

    title: str
    points: float | None
    listed_at: float  # the export's date
    # By Canvas's id: the date of an export that had them, and their cell in it.
    cells: Mapping[str, tuple[float, str]]

    def cell(self, canvas_id: str) -> str:
        return self.cells.get(canvas_id, (0, ""))[1]

    def excuses(self, canvas_id: str) -> bool:
        return self.cell(canvas_id).upper() in ("EX", "EXCUSED")

    def joined(self, other: "Column") -> "Column":
        """The newer export has the last word, on the students that it has."""
        older, newer = sorted((self, other), key=lambda column: column.listed_at)
        known = {id: found for id, found in self.cells.items() if found[0] > other.listed_at}
        return replace(
            newer,
            points=newer.points or older.points,
            cells={**self.cells, **other.cells, **known},
        )


@dataclass
class ClassList:
    people: list[Person] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)  # one for each of them
    columns: list[Column] = field(default_factory=list)
    moodle: worksheet.Worksheet | None = None


def _likeness_to_a_header(row: list[str]) -> tuple[bool, int, int]:
    titles = set(map(squeezed, row))
    known = titles & {*_IDS, *_NAMES, *_FIRST_NAMES, *_LAST_NAMES}
    return bool(titles & {*_IDS, "student"}), len(known) + bool(titles & {*_IDS}), len(row)


def _table(tables: list[Rows]) -> tuple[list[str], Rows]:
    starts = [rows[start:] for rows in tables for start in range(min(len(rows), _TITLE_ROWS))]
    (_, header), *rows = max(
        starts, key=lambda rows: _likeness_to_a_header(rows[0][1]), default=[(0, list[str]())]
    )
    return header, [(line, row) for line, row in rows if any(row) and row != header]


def _first(row: dict[str, str], titles: Sequence[str]) -> str:
    return next((row[title] for title in titles if row.get(title)), "")


def _person(row: dict[str, str], participant: str) -> Person:
    titles = [t for t in _IDS if row.get(t) and not (participant and t == "identifier")]
    # A spreadsheet keeps leading zeros by writing ="007" or '007.
    ids = [re.sub(r"""^="(.*)"$|^'(\d+)$""", r"\1\2", row[title]) for title in titles]
    if not any(title in row for title in _IDS):
        ids = [row.get("student", "")]
    is_canvas = {"section", "sisloginid"} <= row.keys() or {"section", "student"} <= row.keys()
    return Person(
        id=ids[0] if ids else participant,
        name=_first(row, _NAMES)
        or f"{_first(row, _FIRST_NAMES)} {_first(row, _LAST_NAMES)}".strip(),
        email=_first(row, ("email", "emailaddress")),
        other_ids=ids[1:],
        canvas_id=_first(row, ("canvasid", "canvasuserid", *["id"] * is_canvas)),
        section=_first(row, ("section", "sections")),
        is_numbered=not ids,
    )


def _columns(
    header: list[str], rows: list[tuple[Person, dict[str, str]]], date: float
) -> list[Column]:
    possible = next((row for _, row in rows if "Points Possible" in row.values()), {})
    columns = []
    for title in filter(_CANVAS_ASSIGNMENT.fullmatch, header):
        points = re.fullmatch(r"(\d+)(?:[.,](\d\d?))?", possible.get(key := squeezed(title), ""))
        cells = {p.canvas_id: (date, row.get(key, "")) for p, row in rows if p.canvas_id}
        columns.append(
            Column(title, float(f"{points[1]}.{points[2] or 0}") if points else None, date, cells)
        )
    return columns


def _problem(person: Person, earlier: Person | None) -> str:
    if not person.id:
        return f"{person.name} has no id. Give one, or remove the row"
    if re.fullmatch(r"\d[.,]\d+E\+\d+", person.id, re.IGNORECASE):
        return f"a spreadsheet has rounded an id to {person.id}. Format that column as text"
    if earlier and earlier.name != person.name:
        return f"{earlier.name} and {person.name} both have the id {person.id}. Correct one of them"
    return ""


def read_roster(path: Path, warn: Callable[[str], object] = print) -> ClassList:
    header, rows = _table(read_tables(path, warn))
    try:
        of_moodle = worksheet.english_titles(header, [row for _, row in rows])
    except AttnlabError as error:
        raise AttnlabError(f"{path} cannot be used: {error}.") from None
    if not (of_moodle or _likeness_to_a_header(header)[0]):
        raise AttnlabError(f'{path} has no column of ids. Head one "id", "username" or "email".')
    titles = of_moodle or [squeezed(title) for title in header]
    found, people, everything = ClassList(), dict[str, Person](), []
    for line, cells in rows:
        row = dict(zip(titles, cells, strict=False))
        number = worksheet.PARTICIPANT.fullmatch(row.get("identifier", "")) if of_moodle else None
        person = _person(row, participant := number[2] if number else "")
        everything.append((person, row))
        if _CANVAS_EXTRAS.fullmatch(person.name) or not (person.id or person.name):
            continue
        if problem := _problem(person, people.get(person.id)):
            raise AttnlabError(f"{path}, line {line}: {problem}.")
        if people.setdefault(person.id, person) is person:
            time = worksheet.plain_time(_first(row, _TIMES).strip("-"))
            listing = Listing(person.id, participant, _first(row, _GROUPS), time)
            if of_moodle:
                until = worksheet.extension(cells[: titles.index("grade")]) or row.get(
                    "duedate", ""
                )
                listing = replace(listing, extension=until, grade=row.get("grade", ""))
            found.listings.append(listing)
    if not people:
        raise AttnlabError(f"{path} has a header, and no students below it. Check the file.")
    date = path.stat().st_mtime
    # What several rows hold, such as "n/a", identifies nobody.
    uses = Counter(id for person in people.values() for id in set(person.other_ids))
    for person in people.values():
        other_ids = [id for id in person.other_ids if uses[id] == 1]
        found.people.append(replace(person, other_ids=other_ids, roster=path.name, listed_at=date))
    found.columns = _columns(header, everything, date)
    found.moodle = worksheet.describe(header, titles, everything[0][1]) if of_moodle else None
    return found
