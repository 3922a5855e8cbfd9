"""Whose a submission is. A sender is matched only where exactly one person or group fits."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from attnlab_grader.classroom.grading.roll import Listings
from attnlab_grader.classroom.intake.lms_names import LIKE_A_GROUP, Fit, Sender
from attnlab_grader.classroom.intake.people import Person, Roster, folded
from attnlab_grader.classroom.intake.roster import Listing


@dataclass(frozen=True)
class Match:
    people: Sequence[Person] = ()
    team: str = ""  # its name, if this is a group's work; some members may be unknown
    doubt: str = ""  # why it cannot be told


def _as_in_a_download(group: str) -> str:
    return folded(group.replace("&amp;", "").replace("amp;", ""))


def _is_named_for(sender: Sender, person: Person) -> bool:
    """Canvas writes the surname first, and that is the part which changes or is spelt otherwise."""
    name, given = folded(sender.name), folded("".join(person.name.rpartition(",")[2].split()[:1]))
    stripped = folded(person.name.encode("ascii", "ignore").decode())
    return name in (*person.spellings, stripped) or (
        name.endswith(given) and not (given and LIKE_A_GROUP.search(sender.name))
    )


class Matcher:
    def __init__(self, roster: Roster, listings: Listings) -> None:
        self._roster = roster
        self._hidden = folded(listings.moodle.prefix if listings.moodle else "participant")
        self.people = dict(roster.people)
        self.listing: dict[str, Listing] = {}
        self._participants: dict[str, Person] = {}
        self._groups = defaultdict[str, list[Person]](list)
        for row in listings.rows:
            person = roster.get(row.id)
            if not row.id:  # marked blind, and so known in this assignment alone
                id = row.participant
                person = Person(f"moodle-{id}" if id in self.people else id, is_numbered=True)
                self.people[person.id] = person
            if person:
                self.listing[person.id] = row
                self._participants[row.participant] = person
                self._groups[_as_in_a_download(row.group)].append(person)
        self._groups.pop("", None)

    def uploader(self, sender: Sender) -> list[Person]:
        """The member whose number a Canvas group's file has."""
        return self._roster.with_canvas_id(sender.id) if sender.layout == "canvas" else []

    def fit(self, sender: Sender) -> Fit:
        match = self._match(sender)
        if match.people and (not match.team or _as_in_a_download(match.team) in self._groups):
            return Fit.WHOLE
        return Fit.NUMBER if match.people else Fit.NONE

    def identify(self, senders: Collection[Sender]) -> dict[Sender, Match]:
        """Two of an LMS's users are two people, so where both fit one person neither is taken."""
        found = {sender: self._match(sender) for sender in senders}
        users = {s: m.people[0] for s, m in found.items() if m.people and not m.team}
        claims = Counter((sender.layout, person.id) for sender, person in users.items())
        for sender, person in users.items():
            if claims[sender.layout, person.id] > 1 and sender.layout != "folder":
                found[sender] = Match(doubt=f"more than one of the LMS's users fits {person.id}")
        return found

    def _match(self, sender: Sender) -> Match:
        name = sender.name or sender.id
        if sender.is_anonymous:
            return Match()
        if sender.layout == "folder" and (people := self._roster.with_id(sender.id)):
            return _only(people)
        if members := self._groups.get(_as_in_a_download(name)):
            return Match(members, name)
        if sender.layout == "canvas":
            return self._canvas(sender)
        if sender.layout == "moodle":
            return self._moodle(sender)
        return _only(self._roster.with_name(name))

    def _canvas(self, sender: Sender) -> Match:
        name = folded(sender.name)
        if people := self._roster.with_canvas_id(sender.id):
            # A group's one file has the group's name, and the number of one member.
            return Match(people[:1], "" if _is_named_for(sender, people[0]) else sender.name)
        named = [p for p in self._roster.with_name(name) if not p.canvas_id]
        # An LMS's own number may equal another student's id by chance.
        numbered = [p for p in self._roster.with_id(sender.id) if p in named or not p.name]
        return _only([p for p in numbered if not p.canvas_id] or named)

    def _moodle(self, sender: Sender) -> Match:
        name = folded(sender.name)
        if person := self._participants.get(sender.id):
            # Before Moodle 4.1, a group's name stands in front of each member's.
            if any(name.endswith(own) for own in (*person.spellings, self._hidden)):
                group = self.listing[person.id].group
                return Match([person], group if name.startswith(_as_in_a_download(group)) else "")
            if not person.name and not self._groups:
                return Match([person])
            other = f"in the worksheet, {sender.id} is {person.name or 'a participant'}"
            return Match(doubt=f"{other}, and no group is called {sender.name}")
        unnumbered = (
            person
            for person in self._roster.with_name(name)
            if not self.listing.get(person.id, Listing("")).participant
        )
        return _only(list(unnumbered))


def _only(people: Sequence[Person]) -> Match:
    if len(people) > 1:
        return Match(doubt=f"it fits {' and '.join(person.id for person in people[:3])}")
    return Match(people)
