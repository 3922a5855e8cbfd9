"""The people of a course: one entry for each, however many rosters name them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from attnlab.errors import AttnlabError

_ROW_NUMBER = 4  # an id this short may only be a place in one list


def squeezed(text: str) -> str:
    """Letters and digits alone, as Canvas leaves a name."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def folded(name: str) -> str:
    """The same without accents, which people leave off."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name).casefold()))


def _plain(id: str) -> str:
    return id.casefold().lstrip("0")


@dataclass(frozen=True)
class Person:
    id: str
    name: str = ""
    email: str = ""
    other_ids: Sequence[str] = ()
    canvas_id: str = ""
    section: str = ""
    roster: str = ""  # the name of the last that had them
    is_numbered: bool = False  # the id is only Moodle's number for them in one assignment
    former_ids: Sequence[str] = ()
    former_names: Sequence[str] = ()
    listed_at: float = 0  # the date of the newest roster that had them
    removed_at: float = 0

    @property
    def has_left(self) -> bool:
        return self.removed_at > self.listed_at

    @property
    def cohort(self) -> str:
        """Those whose work is likely to come in one download."""
        return self.section or self.roster

    @property
    def ids(self) -> list[str]:
        return [*([] if self.is_numbered else [self.id]), *self.other_ids]

    @property
    def spellings(self) -> set[str]:
        """Either name may come first."""
        names = [name.replace(",", " ").split() for name in (self.name, *self.former_names)]
        return {folded("".join(w[n:] + w[:n])) for w in names for n in range(len(w))} - {""}

    def keys(self) -> set[tuple[str, str]]:
        found = {("own", self.id), ("canvas", self.canvas_id)}
        found |= {("own", id) for id in self.former_ids}
        found |= {("id", _plain(id)) for id in self.ids}
        found |= {("name", name) for name in self.spellings}
        return {key for key in found if key[1]}


def _kinds(person: Person) -> dict[str, set[str]]:
    kinds = defaultdict[str, set[str]](set)
    for id in person.ids:
        kind = "canvas" if id == person.canvas_id else "number" if id.isdigit() else "login"
        kinds["email" if "@" in id else kind].add(_plain(id))
    return kinds


def _share_an_id(old: Person, new: Person) -> bool:
    ours, theirs = _kinds(old), _kinds(new)
    if old.canvas_id and new.canvas_id:
        return old.canvas_id == new.canvas_id
    shared = {id for kind in ours for id in ours[kind] & theirs[kind]}
    is_named_alike = bool(old.spellings & new.spellings) or not (old.name and new.name)
    if is_named_alike:  # then one's plain id may be the other's number in Canvas
        return bool({*map(_plain, old.ids)} & {*map(_plain, new.ids)})
    return any(len(id) > _ROW_NUMBER for id in shared)


def _contradict(old: Person, new: Person) -> bool:
    """Whether they have different ids of one kind."""
    return bool(_kinds(old).keys() & _kinds(new).keys())


def _joined(old: Person, new: Person) -> Person:
    """A person keeps their first real id, and takes the rest from the newer roster."""
    first = new if old.is_numbered and not new.is_numbered else old
    older, newer = sorted((old, new), key=lambda person: person.listed_at)
    name = newer.name or older.name
    return Person(
        id=first.id,
        name=name,
        email=newer.email or older.email,
        other_ids=[id for id in dict.fromkeys([*old.ids, *new.ids]) if id != first.id],
        canvas_id=newer.canvas_id or older.canvas_id,
        section=newer.section or older.section,
        roster=newer.roster or older.roster,
        is_numbered=first.is_numbered,
        former_ids=sorted({old.id, *old.former_ids, *new.former_ids} - {first.id}),
        former_names=sorted({older.name, *old.former_names, *new.former_names} - {name, ""}),
        listed_at=newer.listed_at,
        removed_at=max(old.removed_at, new.removed_at),
    )


class Roster:
    def __init__(self, people: Iterable[Person] = ()) -> None:
        self.people: dict[str, Person] = {}
        self._index = defaultdict[tuple[str, str], set[str]](set)
        for person in people:
            self._put(person)

    def _put(self, person: Person) -> None:
        self.people[person.id] = person
        for key in person.keys():  # noqa: SIM118
            self._index[key].add(person.id)

    def remove(self, person: Person) -> None:
        del self.people[person.id]
        for key in person.keys():  # noqa: SIM118
            self._index[key].discard(person.id)

    def update(self, person: Person) -> None:
        self.remove(self.people[person.id])
        self._put(person)

    def merge(self, old: Person, new: Person) -> Person:
        self.remove(old)
        self.remove(new)
        self._put(both := _joined(old, replace(new, former_ids=[*new.former_ids, new.id])))
        return both

    def _all(self, kind: str, value: str) -> list[Person]:
        return [self.people[id] for id in sorted(self._index.get((kind, value), ()))]

    def get(self, id: str) -> Person | None:
        """By an id that this roster has given them, now or before."""
        return self.people.get(id) or next(iter(self._all("own", id)), None)

    def with_id(self, id: str) -> list[Person]:
        """Whatever its case or leading zeros."""
        return [self.people[id]] if id in self.people else self._all("id", _plain(id))

    def with_name(self, name: str) -> list[Person]:
        return self._all("name", folded(name))

    def with_canvas_id(self, id: str) -> list[Person]:
        return self._all("canvas", id)

    def add(
        self,
        people: Sequence[Person],
        tell: Callable[[str], object],
        numbered: Collection[str] = (),
    ) -> list[str]:
        """Returns the id that each has here. Nobody is taken off.

        Those in `numbered` already have another row in the same Moodle worksheet.
        """
        names = Counter(name for person in people for name in person.spellings)
        ids: dict[str, None] = {}
        for new in people:
            near = (p for key in new.keys() if key[0] != "name" for p in self._all(*key))  # noqa: SIM118
            same = [p for p in {p.id: p for p in near}.values() if _share_an_id(p, new)]
            if not same and len(alike := self.with_name(new.name)) == 1:
                is_free = names[folded(new.name)] == 1 and alike[0].id not in numbered
                same = alike if is_free and not _contradict(alike[0], new) else []
                if is_free and not same:
                    command = f"attnlab roster --merge {alike[0].id} {new.id}"
                    tell(f"Two students are called {new.name}. If they are one: {command}")
            same = sorted((p for p in same if p.id not in ids), key=lambda p: p.id)
            for old in reversed(same):
                if old.name and new.name and not old.spellings & new.spellings:
                    tell(f"{old.id} is both {old.name} and {new.name}. The newer name is shown.")
                self.remove(old)
                new = _joined(old, new)
            ids[self._insert(new).id] = None
        return list(ids)

    def _insert(self, new: Person) -> Person:
        if (other := self.people.get(new.id)) and other.has_left:
            self.remove(other)
        elif other:
            if not (new.is_numbered or other.is_numbered):
                raise AttnlabError(
                    f"The id {new.id} is {new.name} here, and {other.name} in the course's roster. "
                    "If they are two people, give them different ids. If they are one, first run: "
                    f"attnlab roster --remove {new.id}"
                )
            if not new.is_numbered:
                raise AttnlabError(
                    f"The id {new.id} is {new.name} here, and Moodle's number for {other.name}. "
                    f"First run: attnlab roster --remove {new.id}"
                )
            return self._insert(replace(new, id=f"moodle-{new.id}"))
        self._put(new)
        return new
