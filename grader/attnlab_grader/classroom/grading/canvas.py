"""Which column of Canvas's gradebook is an assignment's, and so who is excused from it."""

from collections.abc import Mapping

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.intake.people import Person, squeezed
from attnlab_grader.classroom.intake.roster import Column
from attnlab_grader.storage import read_json


def _titled(words: str, columns: Mapping[str, Column]) -> list[str]:
    titles = {number: squeezed(c.title.rpartition("(")[0]) for number, c in columns.items()}
    exact = [n for n, title in titles.items() if squeezed(words) in (title, title + n)]
    return exact or [number for number, title in titles.items() if squeezed(words) in title]


def find_column(words: str, columns: Mapping[str, Column]) -> str:
    if len(found := [words] if words in columns else _titled(words, columns)) != 1:
        known = ", ".join(column.title for column in columns.values())
        advice = (
            f"Choose from: {known}" if known else "Give Canvas's gradebook export with --roster."
        )
        raise AttnlabError(f"No single column of Canvas's is {words!r}. {advice}")
    return found[0]


class CanvasColumns:
    def __init__(self, assignment: Assignment, columns: Mapping[str, Column]) -> None:
        course, numbers = assignment.course, {}
        for name in course.assignments:
            told = (read_json(course.assignment(name).state / "policy.json") or {}).get("column")
            titled = _titled(name, columns)
            numbers[name] = told or (titled[0] if len(titled) == 1 else "")
        self.own = columns.get(numbers[assignment.name])
        self._unclaimed = [column for n, column in columns.items() if n not in numbers.values()]

    def excusals(self, person: Person) -> tuple[bool, list[str]]:
        """Whether they are excused; and if that is not known, the titles that may be this one's."""
        if not person.canvas_id or self.own:
            return bool(self.own and self.own.excuses(person.canvas_id)), []
        return False, [c.title for c in self._unclaimed if c.excuses(person.canvas_id)]
