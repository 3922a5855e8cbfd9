"""What each student handed in, kept so that a regrade needs no download. One file a student."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.layouts import Handed, Sender
from attnlab_grader.classroom.intake.roster import Person, Roster
from attnlab_grader.classroom.intake.submission import Submission, printable
from attnlab_grader.classroom.jobs.job import digest
from attnlab_grader.storage import read_json, write_json

# nbgrader puts a student's id into paths, glob patterns and pages as it is.
_UNSAFE = re.compile(r'[/\\*?\[\]<>"&\x00-\x1f\x7f-\x9f\ud800-\udfff]|^[.\s]')
_LONGEST_KEY = 50


@dataclass
class Record:
    sender: Sender
    submission: Submission
    time: str = ""  # ISO 8601
    marked_late: bool = False
    taken: float = 0
    # For each cell, two digests: of what a person last marked, and of what formgrader now shows.
    recorded: dict[str, list[str]] = field(default_factory=dict)
    roster_time: str = ""  # of this very submission, as a roster wrote it
    has_replaced: bool = False  # other answers


@dataclass(frozen=True)
class Student:
    key: str  # in the gradebook and in paths; it stays when a roster changes the id
    person: Person
    sender: Sender | None = None
    is_listed: bool = True


def _key_for(id: str) -> str:
    safe = _UNSAFE.sub("_", id)[:_LONGEST_KEY]
    return id if safe == id else f"{safe}-{digest(id)[:6]}"


def _answers(submission: Submission) -> str:
    return digest([{**asdict(answers), "notes": []} for answers in submission.answers.values()])


class Records:
    def __init__(self, state: Path) -> None:
        self._folder = state / "students"
        self._roster_file = state / "roster.json"
        stored = read_json(self._roster_file) or {"people": []}
        self.roster = Roster([Person(**person) for person in stored["people"]])

    def set_roster(self, people: Sequence[Person]) -> None:
        write_json(self._roster_file, {"people": list(map(asdict, people))})
        self.roster = Roster(people)

    def read(self, key: str) -> Record | None:
        if not (fields := read_json(self._folder / f"{key}.json")):
            return None
        fields["sender"] = Sender(**fields["sender"])
        fields["submission"] = Submission.from_json(fields["submission"])
        return Record(**fields)

    def write(self, key: str, record: Record) -> None:
        write_json(self._folder / f"{key}.json", asdict(record))

    def put(self, key: str, handed: Handed, submission: Submission) -> None:
        """Replaces the student's earlier submission, unless this one is no submission at all."""
        earlier = self.read(key)
        if earlier and submission.state == "missing":
            return
        when = handed.time.isoformat() if handed.time else ""
        record = Record(handed.sender, submission, when, handed.marked_late, time.time())
        if earlier:
            record.recorded = earlier.recorded
            is_same = _answers(earlier.submission) == _answers(submission)
            record.roster_time = earlier.roster_time if is_same else ""
            had_answers = earlier.submission.state == "answered"
            record.has_replaced = earlier.has_replaced if is_same else had_answers
            if handed.sender.layout == "folder":  # the marks still go back through the LMS
                record.sender = earlier.sender
        self.write(key, record)

    def note_roster_times(self) -> None:
        """They belong to what has been handed in by now, and outlast the roster that gave them."""
        for student in self.students():
            if student.person.submitted and (record := self.read(student.key)):
                self.write(student.key, replace(record, roster_time=student.person.submitted))

    def remove(self, key: str) -> None:
        (self._folder / f"{key}.json").unlink(missing_ok=True)

    def _senders(self) -> dict[str, Sender]:
        """By key, in the order in which they were taken in."""
        found = (
            (record.taken, path.stem, record.sender)
            for path in self._folder.glob("*.json")
            if (record := self.read(path.stem))
        )
        return {key: sender for _, key, sender in sorted(found, key=lambda item: item[:2])}

    def _people(self, senders: set[Sender]) -> dict[Sender, Person]:
        """Somebody outside the roster must not pass for the person whose id is their number."""
        people, taken = self.roster.identify(senders), {person.id for person in self.roster.people}
        for sender in senders - people.keys():
            id = f"{sender.layout}-{sender.id}" if sender.id in taken else sender.id
            people[sender] = Person(id)
        return people

    def keys_for(self, senders: Sequence[Sender], collected: set[Sender]) -> dict[Sender, str]:
        """A student who is known already, by either route, keeps their key."""
        known = self._senders()
        people = self._people({*senders, *known.values()})
        by_id, used = {people[sender].id: key for key, sender in known.items()}, set(known)
        for sender in senders:
            if (id := people[sender].id) not in by_id:
                # nbgrader's own commands know a student by their folder in submitted/.
                by_id[id] = _unused(_key_for(sender.id if sender in collected else id), used)
        return {sender: by_id[people[sender].id] for sender in senders}

    def students(self, enrolled: Iterable[Person] = ()) -> list[Student]:
        """Everybody who is owed a row. `enrolled` stands in for a roster where there is none."""
        known = self._senders()
        people, listed = self._people(set(known.values())), {p.id for p in self.roster.people}
        students: dict[str, Student] = {}
        for key, sender in known.items():
            id, name = people[sender].id, people[sender].name or sender.name
            person = replace(people[sender], id=printable(id), name=printable(name))
            students[id] = Student(key, person, sender, is_listed=id in listed or not listed)
        used = set(known)
        for person in self.roster.people:
            if person.id not in students:
                students[person.id] = Student(_unused(_key_for(person.id), used), person)
        # An LMS's numbers are not the gradebook's ids, so then it cannot say who is missing.
        from_lms = any(sender.layout != "folder" for sender in known.values())
        for person in () if listed or from_lms else enrolled:
            if person.id not in known:
                students.setdefault(person.id, Student(person.id, person))
        return [students[id] for id in sorted(students)]


def _unused(key: str, used: set[str]) -> str:
    while key in used:
        key += "_"
    used.add(key)
    return key


def find_student(students: Sequence[Student], wanted: str) -> Student:
    for names in (lambda s: [s.person.id], lambda s: [s.key, s.person.name, s.person.email]):
        if len(found := [student for student in students if wanted in names(student)]) == 1:
            return found[0]
    raise AttnlabError(f"No single student is {wanted!r}. Use the `student` column of marks.csv.")
