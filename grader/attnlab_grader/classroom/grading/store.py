"""Finished checks, a file for each answer. This lets a run resume, and a mark outlast an update."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.storage import read_json, write_json


@dataclass(frozen=True)
class _Check:
    checker: str
    timed: bool
    dropped: Sequence[str]
    result: Result

    def serves(self, job: Job) -> bool:
        """Dropping a family changes nothing for an answer that passed it, or that never ran."""
        since = set(job.dropped) - set(self.dropped)
        passed = all(i["state"] == "passed" for i in self.result.items if i["name"] in since)
        is_alike = self.timed == job.timed and set(self.dropped) <= set(job.dropped)
        return is_alike and passed and not (since and self.result.status == "stopped")

    def at_least(self, job: Job) -> Result | None:
        """What this check shows that the answer earns in that job."""
        if not set(self.dropped) <= set(job.dropped):
            return None
        items = [
            {**item, "score": item["max_score"], "state": "passed", "cause": "", "sentence": ""}
            if item["name"] in job.dropped
            else item
            for item in self.result.items
            if job.timed or not item.get("timed")
        ]
        return replace(self.result, items=items)


class Results:
    """Those of one round of grading. `checker` is the version that the round began with."""

    def __init__(self, state: Path, number: int, checker: str) -> None:
        self.checker = checker
        self._folder = state / "results" / f"{number}-{checker}"
        self._errors: dict[str, Result] = {}  # never stored, so that the next run tries again

    @property
    def is_empty(self) -> bool:
        return not any(self._folder.glob("*.json"))

    def put(self, job: Job, result: Result) -> None:
        if result.status == "error":
            self._errors[job.key] = result
            return
        checks = [*self._read(job), _Check(job.checker, job.timed, job.dropped, result)]
        write_json(self._folder / f"{job.answer_id}.json", {"checks": list(map(asdict, checks))})

    def find(self, job: Job) -> Result | None:
        checks = self._read(job)
        own = [check for check in checks if check.checker == self.checker]
        found = next((check for check in (*own, *checks) if check.serves(job)), None)
        if not found or found in own:
            return found.result if found else self._errors.get(job.key)
        # A drop has had it checked again. A stricter checker must not take back what it had.
        if floors := [floor for check in own if (floor := check.at_least(job))]:
            return max([found.result, *floors], key=Result.score)
        return replace(found.result, is_from_newer_checker=True)

    def of(self, job: Job) -> Result:
        return self.find(job) or Result("error", "This answer has not been checked yet.")

    def _read(self, job: Job) -> list[_Check]:
        try:
            stored = read_json(self._folder / f"{job.answer_id}.json") or {"checks": []}
        except AttnlabError:  # it can be worked out again
            return []
        return [_Check(**{**c, "result": Result(**c["result"])}) for c in stored["checks"]]
