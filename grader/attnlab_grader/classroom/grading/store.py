"""Finished jobs, a file each, named by all that they depend on. This is what lets a run resume."""

from dataclasses import asdict, replace
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.storage import read_json, write_json


class Results:
    def __init__(self, state: Path) -> None:
        self._folder = state / "results"
        self._errors: dict[str, Result] = {}  # never stored, so that the next run tries again

    def put(self, job: Job, result: Result) -> None:
        if result.status == "error":
            self._errors[job.key] = result
        else:
            write_json(self._folder / f"{job.key}.json", asdict(result))

    def find(self, job: Job) -> Result | None:
        if result := self._errors.get(job.key) or self._read(job):
            return result
        # Dropping a family changes nothing for an answer that passed it, or that never ran.
        result = self._read(replace(job, dropped=[])) if job.dropped else None
        items = [item for item in result.items if item["name"] in job.dropped] if result else []
        is_whole = result and result.status != "stopped"
        return result if is_whole and all(item["state"] == "passed" for item in items) else None

    def of(self, job: Job) -> Result:
        return self.find(job) or Result("error", "This answer has not been checked yet.")

    def _read(self, job: Job) -> Result | None:
        try:
            fields = read_json(self._folder / f"{job.key}.json")
        except AttnlabError:  # it can be worked out again
            return None
        return Result(**fields) if fields else None
