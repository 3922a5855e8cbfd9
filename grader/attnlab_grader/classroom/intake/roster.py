"""The class list, as a spreadsheet, Canvas's gradebook or Moodle's worksheet saves it."""

import contextlib
import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.layouts import Sender

ROSTER_BYTES = 16 * 2**20
_TITLE_ROWS = 30

# Headers, without case, spaces or punctuation. The first that a row has filled is its id.
_IDS = (
    *("studentid", "studentnumber", "studentno", "sisuserid", "idnumber", "id", "userid"),
    *("username", "sisloginid", "login", "canvasid", "identifier", "email", "emailaddress"),
)
_NAMES = ("name", "fullname", "studentname", "student")
_FIRST_NAMES = ("firstname", "givenname")
_LAST_NAMES = ("lastname", "surname", "familyname")
_TIMES = ("submitted", "submittedat", "lastmodifiedsubmission")
# Rows of a Canvas export that are not people.
_CANVAS_EXTRAS = re.compile(r"Points Possible|Muted|Manual Posting.*|Student, Test|Test Student")


@dataclass(frozen=True)
class Person:
    id: str
    name: str = ""
    email: str = ""
    other_ids: Sequence[str] = ()
    canvas_id: str = ""
    moodle_id: str = ""  # the participant's number, which differs from one assignment to the next
    submitted: str = ""  # a time, as the file gives it


def _squeezed(text: str) -> str:
    """Letters and digits alone, as Canvas leaves a name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def _text(path: Path, warn: Callable[[str], object]) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(ROSTER_BYTES + 1)
    except OSError as error:
        raise AttnlabError(f"Cannot read {path}: {error.strerror}. Check its name.") from error
    if len(data) <= ROSTER_BYTES and not data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        with contextlib.suppress(UnicodeError):
            return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        # A few names are little to guess from, so the commonest encoding gets the first try.
        if guess := from_bytes(data, cp_isolation=["cp1252"]).best() or from_bytes(data).best():
            advice = "If names look wrong, save it as CSV UTF-8."
            warn(f"{path} is not UTF-8, and was read as {guess.encoding}. {advice}")
            return str(guess)
    raise AttnlabError(f"{path} is not a CSV file of at most 16 MiB. Save it as CSV UTF-8.")


def _rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []


def _likeness_to_a_header(row: list[str]) -> tuple[bool, int, int]:
    titles = set(map(_squeezed, row))
    known = titles & {*_IDS, *_NAMES, *_FIRST_NAMES, *_LAST_NAMES}
    return bool(titles & {*_IDS, "student"}), len(known) + bool(titles & {*_IDS}), len(row)


def _table(path: Path, text: str) -> list[tuple[int, dict[str, str]]]:
    tables = (_rows(text, separator) for separator in ",;\t|")
    starts = [rows[start:] for rows in tables for start in range(min(len(rows), _TITLE_ROWS))]
    (_, header), *rows = max(
        starts, key=lambda rows: _likeness_to_a_header(rows[0][1]), default=[(0, list[str]())]
    )
    if not _likeness_to_a_header(header)[0]:
        raise AttnlabError(f'{path} has no column of ids. Head one "id", "username" or "email".')
    titles = [_squeezed(title) for title in header]
    rows = [(line, row) for line, row in rows if any(row) and row != header]
    return [(line, dict(zip(titles, row, strict=False))) for line, row in rows]


def _person(row: dict[str, str]) -> Person:
    def first(titles: Sequence[str]) -> str:
        return next((row[title] for title in titles if row.get(title)), "")

    # A spreadsheet keeps leading zeros by writing ="007" or '007.
    ids = [re.sub(r"""^="(.*)"$|^'(\d+)$""", r"\1\2", row[t]) for t in _IDS if row.get(t)]
    participant = re.fullmatch(r"\D*(\d+)", row.get("identifier", ""))
    is_worksheet = bool(participant) and "grade" in row
    if participant and is_worksheet:
        ids = [id for id in ids if id != participant[0]] or [participant[1]]
    if not any(title in row for title in _IDS):
        ids = [row.get("student", "")]
    return Person(
        id=ids[0] if ids else "",
        name=first(_NAMES) or f"{first(_FIRST_NAMES)} {first(_LAST_NAMES)}".strip(),
        email=first(("email", "emailaddress")),
        other_ids=ids[1:],
        canvas_id=row.get("canvasid") or (row.get("id", "") if "section" in row else ""),
        moodle_id=participant[1] if participant and is_worksheet else "",
        submitted=first(_TIMES).strip("-"),
    )


def read_roster(path: Path, warn: Callable[[str], object] = print) -> list[Person]:
    people: dict[str, Person] = {}
    for line, row in _table(path, _text(path, warn)):
        person = _person(row)
        if _CANVAS_EXTRAS.fullmatch(person.name) or not (person.id or person.name):
            continue
        if not person.id:
            problem = f"{person.name} has no id. Give one, or remove the row"
            raise AttnlabError(f"{path}, line {line}: {problem}.")
        if re.fullmatch(r"\d[.,]\d+E\+\d+", person.id):
            problem = f"a spreadsheet has rounded an id to {person.id}. Format that column as text"
            raise AttnlabError(f"{path}, line {line}: {problem}.")
        if people.setdefault(person.id, person).name != person.name:
            both = f"{people[person.id].name} and {person.name} both have the id {person.id}"
            raise AttnlabError(f"{path}, line {line}: {both}. Correct one of them.")
    if not people:
        raise AttnlabError(f"{path} has a header, and no students below it. Check the file.")
    return list(people.values())


class Roster:
    """Matches a sender only where exactly one person fits."""

    def __init__(self, people: Sequence[Person]) -> None:
        self.people = people
        self._index: dict[tuple[str, str], dict[str, Person]] = defaultdict(dict)
        for person in people:
            keys = [("canvas", person.canvas_id), ("moodle", person.moodle_id), ("own", person.id)]
            for id in (person.id, *person.other_ids):
                keys += [("id", id.casefold()), ("number", id.lstrip("0"))]
            words = person.name.replace(",", " ").split()
            for cut in range(len(words)):  # either name may come first
                keys.append(("name", _squeezed("".join(words[cut:] + words[:cut]))))
            for key in keys:
                self._index[key][person.id] = person

    def identify(self, senders: Collection[Sender]) -> dict[Sender, Person]:
        """Two of an LMS's users are two people, so where both fit one person neither is taken."""
        found = {sender: person for sender in senders if (person := self._find(sender))}
        claims = Counter((sender.layout, person.id) for sender, person in found.items())
        return {
            sender: person
            for sender, person in found.items()
            if claims[sender.layout, person.id] == 1 or sender.layout == "folder"
        }

    def _find(self, sender: Sender) -> Person | None:
        by_name = ("name", _squeezed(sender.name or sender.id))
        by_id = [
            ("own", sender.id),
            ("id", sender.id.casefold()),
            ("number", sender.id.lstrip("0")),
        ]
        keys = {
            "folder": [*by_id, by_name],
            # An LMS's own numbers may equal another student's id by chance, so names come first.
            "canvas": [("canvas", sender.id), by_name, *by_id],
            "moodle": [("moodle", sender.id), by_name],
        }[sender.layout]
        for key in keys:
            if key[1] and len(fitting := self._index.get(key, {})) == 1:
                (person,) = fitting.values()
                known_as = {"canvas": person.canvas_id, "moodle": person.moodle_id}
                if known_as.get(sender.layout, "") in ("", sender.id):
                    return person
        return None
