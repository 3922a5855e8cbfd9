"""All that has been handed in. Nothing here is ever changed or removed."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.lms_names import Sender
from attnlab_grader.classroom.intake.submission import State, Submission
from attnlab_grader.classroom.jobs.job import digest
from attnlab_grader.storage import read_json, write_json


@dataclass(frozen=True)
class Receipt:
    """One sender's submission, as one download had it."""

    sender: Sender
    file: str  # under submissions/
    answers: str  # a digest of them alone
    state: State
    release: int = 0
    upload: int = 0  # Canvas's number
    time: str = ""  # nbgrader's timestamp, in ISO 8601
    marked_late: bool = False
    saved: float | None = None  # by the zip's own clock, whose zone is unknown
    downloaded: float = 0  # when the zip, or the newest of the files, reached this disk
    listed: str = ""  # the time of handing in, as a roster wrote it
    is_paired: bool = True  # that roster came with this download, and not by itself
    source: str = ""
    taken: float = 0

    @cached_property
    def id(self) -> str:
        """The same for each download that has this submission."""
        return digest([self.sender.token, self.answers, self.upload, self.time])[:7]


class Downloads:
    def __init__(self, state: Path) -> None:
        self._downloads, self._submissions = state / "downloads", state / "submissions"
        self._staged: list[Path] = []
        self.receipts = defaultdict[Sender, list[Receipt]](list)
        for path in sorted(self._downloads.glob("*.json")):
            for fields in (read_json(path) or {})["receipts"]:
                receipt = Receipt(**{**fields, "sender": Sender(**fields["sender"])})
                self.receipts[receipt.sender].append(receipt)

    def submission(self, receipt: Receipt) -> Submission:
        if not (fields := read_json(path := self._submissions / f"{receipt.file}.json")):
            raise AttnlabError(f"{path} has gone. Restore it, or give {receipt.source} again.")
        return Submission.from_json(fields)

    @contextlib.contextmanager
    def staging(self) -> Iterator[None]:
        """A class does not fit in memory, so answers are written before they are accepted."""
        try:
            yield
        finally:
            while self._staged:
                self._staged.pop().unlink(missing_ok=True)

    def receipt_for(self, sender: Sender, submission: Submission) -> Receipt:
        """The answers are kept only if `add` follows."""
        fields = asdict(submission)
        if not (path := self._submissions / f"{digest(fields)}.json").exists():
            write_json(path, fields)
            self._staged.append(path)
        given = {n: (a["kernels"], a["written"]) for n, a in fields["answers"].items()}
        answers = digest([submission.state, {n: both for n, both in given.items() if any(both)}])
        return Receipt(sender, path.stem, answers, submission.state, submission.release)

    def add(self, receipts: Iterable[Receipt], source: str) -> None:
        """In one write. A receipt that says nothing new is left out."""

        def is_new(receipt: Receipt) -> bool:
            known = self.receipts.get(receipt.sender, ())
            return all(replace(receipt, source=r.source, taken=r.taken) != r for r in known)

        now = time.time()
        self._staged.clear()
        if new := [replace(r, source=source, taken=now) for r in receipts if is_new(r)]:
            fields = {"receipts": list(map(asdict, new))}
            write_json(self._downloads / f"{digest(fields)}.json", fields)
        for receipt in new:
            self.receipts[receipt.sender].append(receipt)
