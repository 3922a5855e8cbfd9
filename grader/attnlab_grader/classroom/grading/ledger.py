"""Every mark and comment that a person has given, with the work that it was given for.

nbgrader's rows only show these, and take new ones. So a mark outlasts a change of its student's
id, of the submission that counts, and of the assignment's cells. The two tables are in the
gradebook's database, so that they change in one transaction with those rows.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sqlalchemy import (
    Column,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    delete,
    insert,
    select,
    update,
)

from attnlab_grader.classroom.grading.gradebook import Book
from attnlab_grader.classroom.intake.sheet import Place, Sheet

_TABLES = MetaData()
_ENTRIES = Table(
    "attnlab_entry",
    _TABLES,
    Column("id", Integer, primary_key=True),
    Column("assignment", String(128), index=True),
    Column("fields", Text),
)
_SHOWN = Table(
    "attnlab_shown",
    _TABLES,
    Column("assignment", String(128), primary_key=True),
    Column("student", String(128), primary_key=True),
    Column("fields", Text),
)


@dataclass(frozen=True)
class Entry:
    """A mark or a comment for one cell. It begins as what the marker was shown."""

    cell: str  # NOTEBOOK/GRADE_ID
    owner: str  # a student's token
    work: str = ""  # the sender's token, which a group's members share
    answer: str | None = None  # its digest; None for whichever
    points: float | None = None  # what the cell was worth
    automatic: float | None = None  # the checker's score
    dropped: Sequence[str] = ()  # the checks that did not count
    is_comment: bool = False
    score: float | None = None
    extra: float | None = None
    comment: str | None = None
    reason: str = ""  # only an override has one
    is_undone: bool = False
    id: int = 0


@dataclass
class Shown:
    """What was last written to one student's rows, so that a person's change can be told."""

    owner: str
    work: str = ""
    # By the row's id: the entry that a change would begin as, and the row's values.
    rows: dict[str, tuple[dict[str, Any], list[Any]]] = field(default_factory=dict)


def _values(row: Any) -> list[Any]:
    if hasattr(row, "manual_comment"):
        return [row.manual_comment or None]
    return [row.manual_score, row.extra_credit, row.needs_manual_grade]


class Ledger:
    def __init__(self, book: Book) -> None:
        self.book, self._db = book, book.db
        _TABLES.create_all(self._db.connection())
        self._by_token = defaultdict[tuple[str, str], list[Entry]](list)
        for row in self._db.execute(
            select(_ENTRIES).filter_by(assignment=book.name).order_by("id")
        ):
            self._index(Entry(**{**json.loads(row.fields), "id": row.id}))

    def _index(self, entry: Entry) -> None:
        for token in {entry.owner, entry.work}:
            self._by_token[token, entry.cell].append(entry)

    def add(self, entry: Entry) -> None:
        values = {"assignment": self.book.name, "fields": json.dumps(asdict(entry))}
        (id,) = self._db.execute(insert(_ENTRIES), values).inserted_primary_key
        self._index(replace(entry, id=id))

    def undo(self, entry: Entry) -> None:
        fields = json.dumps(asdict(replace(entry, is_undone=True)))
        self._db.execute(update(_ENTRIES).filter_by(id=entry.id).values(fields=fields))
        for token in {entry.owner, entry.work}:
            self._by_token[token, entry.cell].remove(entry)

    def entries(self, tokens: Collection[str], place: Place) -> list[Entry]:
        """Those given to these students or for these senders' work, the newest first."""
        found = {
            e.id: e for token in tokens for e in self._by_token.get((token, "/".join(place)), ())
        }
        return [found[id] for id in sorted(found, reverse=True) if not found[id].is_undone]

    def shown(self, key: str) -> Shown | None:
        query = select(_SHOWN.c.fields).filter_by(assignment=self.book.name, student=key)
        return Shown(**json.loads(text)) if (text := self._db.scalar(query)) else None

    def shown_keys(self) -> list[str]:
        return list(self._db.scalars(select(_SHOWN.c.student).filter_by(assignment=self.book.name)))

    def show(self, key: str, shown: Shown | None) -> None:
        keys = {"assignment": self.book.name, "student": key}
        text = shown and json.dumps(vars(shown))
        if text != self._db.scalar(select(_SHOWN.c.fields).filter_by(**keys)):
            self._db.execute(delete(_SHOWN).filter_by(**keys))
            if text:
                self._db.execute(insert(_SHOWN), {**keys, "fields": text})

    def read_changes(self, only: str | None = None) -> None:
        """Takes in what has been entered in formgrader, or by any other way into the gradebook."""
        grades, comments = self.book.grades(only), self.book.comments(only)
        for key in sorted(grades.keys() | comments.keys()):
            self._read_rows(key, [*grades[key].items(), *comments[key].items()])

    def _read_rows(self, key: str, rows: Sequence[tuple[Place, Any]]) -> None:
        shown, has_changed = self.shown(key) or Shown(f"key:{key}"), False
        for place, row in rows:
            now = _values(row)
            unmarked = [None, None, *now[2:]] if len(now) > 1 else [None]
            seen, before = shown.rows.get(row.id, ({"cell": "/".join(place)}, unmarked))
            if now != before:
                entry = Entry(owner=shown.owner, work=shown.work, **seen)
                if len(now) > 1:
                    self.add(replace(entry, score=now[0], extra=now[1]))
                else:
                    self.add(replace(entry, is_comment=True, comment=now[0]))
                shown.rows[row.id], has_changed = (seen, now), True
        if has_changed:
            self.show(key, shown)

    def write(
        self,
        key: str,
        shown: Shown,
        seen: Mapping[Place, dict[str, Any]],
        grades: Mapping[Place, dict[str, Any]],
        comments: Mapping[Place, dict[str, Any]],
    ) -> None:
        """Sets a student's rows, whose changes must have been read."""
        for (place, table), id in self.book.write(key, grades, comments).items():
            if table == "grade":
                values = [
                    grades[place][n] for n in ("manual_score", "extra_credit", "needs_manual_grade")
                ]
            else:
                values = [comments[place]["manual_comment"]]
            shown.rows[id] = seen[place], values
        self.show(key, shown)

    def align(self, sheets: Sequence[Sheet]) -> None:
        self.read_changes()
        self.book.align(sheets)
