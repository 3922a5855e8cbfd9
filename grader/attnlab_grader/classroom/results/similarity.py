"""Groups of answers that are near copies. They go into a report, and never into a mark."""

from collections.abc import Mapping
from dataclasses import dataclass

from rapidfuzz import process
from rapidfuzz.distance import Indel

NEAR = 0.9
SHORTEST = 150  # tokens; honest answers below this are often the same


@dataclass(frozen=True)
class Group:
    students: list[str]
    lowest: float  # the likeness of the weakest link that joined them


def _near(shape: str, others: list[str]) -> list[tuple[str, float, int]]:
    scorer = Indel.normalized_similarity
    return process.extract(shape, others, scorer=scorer, score_cutoff=NEAR, limit=None)


def like_the_key(shapes: Mapping[str, str], key: str) -> dict[str, float]:
    students = list(shapes)
    found = _near(key, list(shapes.values())) if len(key) >= SHORTEST else []
    return {students[position]: likeness for _, likeness, position in found}


def like_each_other(shapes: Mapping[str, str]) -> list[Group]:
    """An answer joins a group if it is near any of its members."""
    left = {student: shape for student, shape in shapes.items() if len(shape) >= SHORTEST}
    groups = []
    while left:
        members, lowest = [left.popitem()], 1.0
        for _, shape in members:
            students = list(left)
            for _, likeness, position in _near(shape, list(left.values())):
                members.append((students[position], left.pop(students[position])))
                lowest = min(lowest, likeness)
        if len(members) > 1:
            groups.append(Group(sorted(student for student, _ in members), lowest))
    return sorted(groups, key=lambda group: (-group.lowest, group.students))
