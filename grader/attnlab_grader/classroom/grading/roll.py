"""What the rosters have said: of the course's people, and of each assignment."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from attnlab_grader.classroom.intake.people import Person, Roster
from attnlab_grader.classroom.intake.roster import ClassList, Column, Listing
from attnlab_grader.classroom.intake.worksheet import Worksheet
from attnlab_grader.storage import read_json, write_json


@dataclass
class Listings:
    """One assignment's."""

    rows: list[Listing] = field(default_factory=list)
    moodle: Worksheet | None = None

    @classmethod
    def read(cls, state: Path) -> "Listings":
        stored = read_json(state / "listings.json") or {"rows": [], "moodle": None}
        rows = [Listing(**row) for row in stored["rows"]]
        return cls(rows, stored["moodle"] and Worksheet(**stored["moodle"]))

    def write(self, state: Path) -> None:
        write_json(state / "listings.json", asdict(self))

    def update(self, rows: list[Listing]) -> None:
        """A roster that lacks a column leaves what an earlier one had in it."""
        by_number = {row.participant: row for row in self.rows if row.participant}
        by_id = {row.id: row for row in self.rows if row.id}
        replaced, newer = set(), []
        for row in rows:
            olds = [old for old in (by_number.get(row.participant), by_id.get(row.id)) if old]
            for old in olds:
                row = replace(old, **{name: value for name, value in vars(row).items() if value})
            replaced.update(olds)
            newer.append(row)
        self.rows = [*(row for row in self.rows if row not in replaced), *newer]


@dataclass
class Roll:
    """The course's."""

    roster: Roster = field(default_factory=Roster)
    columns: dict[str, Column] = field(default_factory=dict)  # by Canvas's number for each

    @classmethod
    def read(cls, grading: Path) -> "Roll":
        stored = read_json(grading / "roster.json") or {"people": [], "columns": {}}
        columns = {number: Column(**column) for number, column in stored["columns"].items()}
        return cls(Roster(Person(**person) for person in stored["people"]), columns)

    def write(self, grading: Path) -> None:
        people = list(map(asdict, self.roster.people.values()))
        columns = {number: asdict(column) for number, column in self.columns.items()}
        write_json(grading / "roster.json", {"people": people, "columns": columns})

    def add(
        self, given: ClassList, listings: Listings, tell: Callable[[str], object]
    ) -> list[Listing]:
        """Returns its listings, under the course's ids. Nothing is written."""
        known = {
            row.participant: self.roster.get(row.id) for row in listings.rows if row.participant
        }
        ids, new = {}, []
        for person, row in zip(given.people, given.listings, strict=True):
            if person.is_numbered and (before := known.get(row.participant)):
                ids[person.id] = before.id
            elif person.name or not person.is_numbered:
                new.append(person)
        numbers = {row.participant for row in given.listings} - {""}
        others = {p.id for number, p in known.items() if p and numbers and number not in numbers}
        ids |= zip(
            (p.id for p in new), self.roster.add(new, tell, {*others, *ids.values()}), strict=True
        )
        for person, row in zip(given.people, given.listings, strict=True):
            # Under one number and one name, a new email address is still the same student.
            now, before = self.roster.get(ids.get(person.id, "")), known.get(row.participant)
            before = before and self.roster.get(before.id)
            if now and before and now != before and now.spellings & before.spellings:
                ids[person.id] = self.roster.merge(before, now).id
        rows = [replace(row, id=ids.get(row.id, "")) for row in given.listings]
        listings.update(rows)
        listings.moodle = given.moodle or listings.moodle
        for column in given.columns:
            old = self.columns.get(number := column.title.rpartition("(")[2][:-1], column)
            self.columns[number] = both = old.joined(column)
            lifted = (id for id in column.cells if old.excuses(id) and not both.excuses(id))
            for person in (p for id in lifted for p in self.roster.with_canvas_id(id)):
                tell(f"By this newer export, {person.id} is no longer excused from {both.title}.")
        return rows
