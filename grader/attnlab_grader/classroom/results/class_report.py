"""The class at a glance: the spread of marks, what failed and why, and near copies."""

import base64
import io
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.outcome import Outcome
from attnlab_grader.classroom.jobs.scheme import Mark
from attnlab_grader.classroom.jobs.shapes import shape_of
from attnlab_grader.classroom.results import similarity
from attnlab_grader.classroom.results.pages import render
from attnlab_grader.classroom.results.tables import Row
from attnlab_grader.exercises.model import Exercise
from attnlab_grader.reports.excerpt import HEADLINES

_CAUSES_SHOWN = 10
_EXAMPLES = 3
_NEVER_CALLED = {
    **HEADLINES,
    "failed": "It crashed while it was being loaded.",
    "stopped": "It was stopped at one of the sandbox's limits.",
}


class _Tally:
    """Of one exercise."""

    def __init__(self) -> None:
        self.ran = 0
        self.states: dict[str, Counter[str]] = defaultdict(Counter)
        self.causes: dict[str, list[str]] = defaultdict(list)
        self.sentences: dict[str, str] = {}
        self.shapes: dict[str, str] = {}

    def add(self, student: str, mark: Mark) -> None:
        result = mark.result
        self.ran += bool(result.items)
        for item in result.items:
            self.states[item["name"]][item["state"]] += 1
        causes = {item["cause"]: item["sentence"] for item in result.items if item["cause"]}
        if not result.items and result.status not in ("not-started", "error"):
            causes = {result.status: _NEVER_CALLED[result.status]}
        self.sentences = causes | self.sentences
        for cause in causes:
            self.causes[cause].append(student)
        if result.shape:
            self.shapes[student] = result.shape


class ClassReport:
    def __init__(self, assignment: Assignment, checker: str) -> None:
        self._assignment, self._checker = assignment, checker
        self._counted: set[str] = set()
        self._tallies = {name: _Tally() for name in assignment.exercises}
        self._compilers: set[str] = set()

    def add(self, outcome: Outcome) -> None:
        """A group's work counts once, and is no copy of itself."""
        if work := outcome.student.work:
            if (key := f"{outcome.student.work_token} {work.first.answers}") in self._counted:
                return
            self._counted.add(key)
        for mark in outcome.marks:
            if mark.exercise:
                self._tallies[mark.exercise].add(outcome.student.person.id, mark)
            self._compilers.add(mark.result.compiler)

    def _section(self, exercise: Exercise) -> dict[str, Any]:
        tally = self._tallies[exercise.name]
        causes = sorted(tally.causes.items(), key=lambda item: (-len(item[1]), item[0]))
        key = shape_of(exercise.marked_source, exercise.stub)
        like_the_key = similarity.like_the_key(tally.shapes, key)
        others = {id: shape for id, shape in tally.shapes.items() if id not in like_the_key}
        return {
            "name": exercise.name,
            "ran": tally.ran,
            "checks": [(part, tally.states[part.name]) for part in exercise.parts],
            "dropped": self._assignment.policy.dropped.get(exercise.name, {}),
            "causes": [
                (cause, tally.sentences[cause], len(ids), ids[:_EXAMPLES])
                for cause, ids in causes[:_CAUSES_SHOWN]
            ],
            "is_compared": len(key) >= similarity.SHORTEST,
            "like_the_key": like_the_key,
            "groups": similarity.like_each_other(others),
        }

    def page(self, rows: Sequence[Row], sandbox: str) -> str:
        scores = [
            row["score"]
            for row in rows
            if row["status"] in ("graded", "pending") and row["score"] is not None
        ]
        metadata = self._assignment.sheets[0].notebook["metadata"]
        return render(
            "class_report.html",
            title=self._assignment.name,
            rows=rows,
            statuses=Counter(row["status"] for row in rows).most_common(),
            scores=scores,
            median=statistics.median(scores or [0]),
            mean=statistics.mean(scores or [0]),
            histogram=_histogram(scores, rows[0]["max_score"]) if scores else "",
            sections=list(map(self._section, self._assignment.exercises.values())),
            near=similarity.NEAR,
            released_by=metadata.get("attnlab", {}).get("version", "not recorded"),
            graded_by=self._checker,
            compilers=sorted(filter(None, self._compilers)),
            sandbox=sandbox,
        )


def _histogram(scores: Sequence[float], most: float) -> str:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7.5, 2.6), layout="constrained")
    axes = figure.subplots()
    step = max(round(most / 46), 1)
    edges = [n - step / 2 for n in range(0, int(max(most, *scores)) + 2 * step + 1, step)]
    axes.hist(scores, edges, color="#0072B2", rwidth=0.85)
    axes.set(xlabel=f"score (points, of {most:g})", ylabel="students")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=160)
    return base64.b64encode(picture.getvalue()).decode()
