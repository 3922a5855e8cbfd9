"""Everybody who is owed a row in one assignment, and which submission of theirs counts."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.downloads import Receipt
from attnlab_grader.classroom.grading.history import Attempt, attempts, counted
from attnlab_grader.classroom.grading.matching import Matcher
from attnlab_grader.classroom.grading.policy import Policy
from attnlab_grader.classroom.intake.lms_names import Sender
from attnlab_grader.classroom.intake.people import Person, folded
from attnlab_grader.classroom.intake.roster import Listing
from attnlab_grader.classroom.intake.submission import printable
from attnlab_grader.classroom.jobs.job import digest

# nbgrader puts a student's id into paths, glob patterns and pages as it is.
_UNSAFE = re.compile(r'[/\\*?\[\]<>"&\x00-\x1f\x7f-\x9f\ud800-\udfff]|^[.\s]')
_LONGEST_KEY = 50


def group_token(name: str) -> str:
    return f"group:{folded(name)}"


@dataclass
class Student:
    person: Person
    listing: Listing | None = None
    is_listed: bool = True
    key: str = ""  # in the gradebook and in paths
    senders: list[Sender] = field(default_factory=list)
    teams: dict[Sender, str] = field(default_factory=dict)  # those that are groups, by name
    # Decisions are stored under the first, and found under any, so they outlast a change of id.
    tokens: list[str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    work: Attempt | None = None  # the one that counts
    is_chosen: bool = False
    doubt: str = ""  # why 0 may be the wrong mark for having handed in nothing

    @property
    def sender(self) -> Sender | None:
        return self.work.first.sender if self.work else None

    @property
    def team(self) -> str:
        return self.teams.get(self.sender, "") if self.sender else ""

    @property
    def has_handed_in(self) -> bool:
        return bool(self.work and self.work.first.state != "missing")

    @property
    def work_token(self) -> str:
        """The same for a group, whichever member's name its file is under."""
        return group_token(self.team) if self.team else self.sender.token if self.sender else ""

    def among(self, decisions: Mapping[str, object]) -> str:
        """The token under which these have something for this student, or else their first."""
        return next((token for token in self.tokens if token in decisions), self.tokens[0])


def _without_anonymity(receipts: Mapping[Sender, Sequence[Receipt]]) -> dict[Sender, Sender]:
    """An upload keeps its number when Canvas reveals the names."""
    named = {r.upload: s for s, own in receipts.items() for r in own if not s.is_anonymous}
    return {
        sender: next((named[r.upload] for r in own if r.upload and r.upload in named), sender)
        if sender.is_anonymous
        else sender
        for sender, own in receipts.items()
    }


def _gather(receipts: Mapping[Sender, Sequence[Receipt]], matcher: Matcher) -> dict[str, Student]:
    students = {id: Student(p, matcher.listing.get(id)) for id, p in matcher.people.items()}
    real = _without_anonymity(receipts)
    matches = matcher.identify(set(real.values()))
    strangers = {sender for sender, match in matches.items() if not match.people}
    uses = Counter(sender.id for sender in strangers)
    for sender, named in sorted(real.items(), key=lambda pair: (pair[0] != pair[1], pair[0].token)):
        match = matches[named]
        ids = [person.id for person in match.people]
        if not ids:
            # Somebody outside the roster must not pass for the person whose id is their number.
            is_taken = named.id in matcher.people or (
                uses[named.id] > 1 and named.layout == "moodle"
            )
            ids = [f"{named.layout}-{named.id}" if is_taken else named.id]
            person = Person(
                printable(ids[0]), printable(named.name), is_numbered=named.layout == "moodle"
            )
            students.setdefault(ids[0], Student(person, is_listed=not matcher.people))
        for student in map(students.__getitem__, ids):
            student.senders.append(sender)
            student.teams |= {sender: match.team} if match.team else {}
    for id, student in students.items():
        person = student.person
        aliases = (a for a in (*person.former_ids, *person.other_ids) if a not in students)
        own = [f"id:{alias}" for alias in (id, *aliases)]
        if number := student.listing and student.listing.participant:
            # It is all that is known of them while Moodle hides the names.
            own.insert(0 if person.is_numbered else len(own), f"participant:{number}")
        sent = [sender.token for sender in student.senders]
        student.tokens = [*own, *sent] if id in matcher.people else [*sent, *own]
    return students


def _doubts(students: Collection[Student]) -> None:
    present = [student for student in students if student.has_handed_in]
    strangers = [s.sender for s in present if s.sender and not s.is_listed]
    is_numbered = all(s.layout == "canvas" and not s.is_anonymous for s in strangers)
    groups = [s.team for s in present if s.team and not (s.listing and s.listing.group)]
    cohorts = {student.person.cohort for student in present}
    is_mail_alone = 2 * len(present) < len(students) and all(
        s.sender and s.sender.layout == "folder" for s in present
    )
    has_listings = any(student.listing for student in students)
    for student in (s for s in students if not s.has_handed_in):
        person, listing = student.person, student.listing
        if listing and listing.submitted and not student.senders:
            student.doubt = "the roster gives a time of handing in, and no download has their work"
        elif strangers and not (is_numbered and person.canvas_id):
            student.doubt = f"work that matches nobody, such as {strangers[0].id}, may be theirs"
        elif groups and not (listing and listing.group):
            student.doubt = f"they may be in a group that has handed in, such as {groups[0]}"
        elif is_mail_alone and (person.canvas_id or (listing and listing.participant)):
            student.doubt = "no download from the LMS has been given"
        elif has_listings and not listing and not student.senders:
            student.doubt = "this assignment's roster does not list them"
        elif person.cohort and person.cohort not in cohorts and not student.senders:
            student.doubt = f"nobody last listed with them, in {person.cohort}, has handed in"


def _key_for(id: str) -> str:
    safe = _UNSAFE.sub("_", id)[:_LONGEST_KEY]
    return id if safe == id else f"{safe}-{digest(id)[:6]}"


def _assign_keys(
    students: Sequence[Student], enrolled: Collection[str], collected: Collection[str]
) -> None:
    """The same in every assignment, so that the gradebook has each person once."""
    ids, names = {s.person.id for s in students}, Counter(s.person.name for s in students)
    used: set[str] = set()
    for student in students:
        person = student.person
        # Moodle numbers a student anew for each assignment.
        by_name = [person.name] if person.name and names[person.name] == 1 else []
        own = by_name[0] if person.is_numbered and by_name else person.id
        # nbgrader's own commands know a student by their folder in submitted/.
        folders = [s.id for s in student.senders if s.layout == "folder" and s not in student.teams]
        earlier = [own, *(alias for alias in (*person.other_ids, *by_name) if alias not in ids)]
        known = [id for id in folders if id in collected]
        known += [
            id for id in (*person.ids, *folders) if id in collected and (id == own or id not in ids)
        ]
        known += [key for key in map(_key_for, earlier) if key in enrolled]
        student.key = next((key for key in known if key not in used), _key_for(own))
        while student.key in used:
            student.key += "_"
        used.add(student.key)


def find_students(
    all_receipts: Mapping[Sender, Sequence[Receipt]],
    matcher: Matcher,
    policy: Policy,
    enrolled: Iterable[Person],
    collected: Collection[str],
) -> list[Student]:
    """`enrolled` is the gradebook's students, and `collected` the folders in submitted/."""
    forgotten = set(policy.forgotten)
    kept = ([r for r in own if r.id not in forgotten] for own in all_receipts.values())
    # A sender's name and address are those of their latest download.
    receipts = {max(own, key=lambda r: (r.upload, r.downloaded)).sender: own for own in kept if own}
    students, everybodys = _gather(receipts, matcher), dict[str, tuple[Student, Attempt]]()
    for student in students.values():
        student.attempts = attempts((r for s in student.senders for r in receipts[s]), policy.zone)
        student.work = counted(student.attempts)
        everybodys |= {r.id: (student, a) for a in student.attempts for r in a.receipts}
    for student in list(students.values()):
        if chosen := everybodys.get(policy.chosen.get(student.among(policy.chosen), "")):
            owner, student.work, student.is_chosen = *chosen, True
            if owner is not student and student.is_listed and not owner.is_listed:
                students.pop(owner.person.id, None)  # it was theirs, under another name
    in_book = {person.id: person for person in enrolled}
    # An LMS's numbers are not the gradebook's ids, so then it cannot say who is missing.
    if not matcher.people and all(sender.layout == "folder" for sender in receipts):
        keys = set(map(_key_for, students))
        for id in in_book.keys() - keys - students.keys():
            students[id] = Student(in_book[id], tokens=[f"id:{id}"])
    # One whom only another assignment's worksheet has numbered may be here under a new number.
    found = [
        s
        for _, s in sorted(students.items())
        if s.work or ((s.listing or not s.person.is_numbered) and not s.person.has_left)
    ]
    for student in (s for s in found if s.senders and not s.person.name and not s.teams):
        student.person = replace(student.person, name=printable(student.senders[0].name))
    if not policy.zero_missing:
        _doubts(found)
    _assign_keys(found, in_book, collected)
    return found


def find_student(students: Sequence[Student], wanted: str) -> Student:
    for names in (
        lambda s: [s.person.id],
        lambda s: [s.key, s.person.name, *s.person.ids, *s.person.former_ids],
    ):
        if len(found := [student for student in students if wanted in names(student)]) == 1:
            return found[0]
    raise AttnlabError(f"No single student is {wanted!r}. Use the `student` column of marks.csv.")
