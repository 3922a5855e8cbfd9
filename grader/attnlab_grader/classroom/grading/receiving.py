"""Takes in a download and a roster. If it is unclear whose work a file is, nothing is stored."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Assignment
from attnlab_grader.classroom.grading.downloads import Downloads, Receipt
from attnlab_grader.classroom.grading.history import attempts
from attnlab_grader.classroom.grading.matching import Match, Matcher
from attnlab_grader.classroom.grading.progress import progress, some
from attnlab_grader.classroom.grading.roll import Listings, Roll
from attnlab_grader.classroom.intake.files import Entry
from attnlab_grader.classroom.intake.layouts import Entries, Handed, UnclearError, open_class
from attnlab_grader.classroom.intake.lms_names import Sender
from attnlab_grader.classroom.intake.roster import Listing, read_roster
from attnlab_grader.classroom.intake.submission import Submission, printable, read_submission
from attnlab_grader.storage import folder_locked

Tell = Callable[[str], object]
_RIVALS = 3  # different notebooks in one folder; with a roster that lacks it, one fewer


def _refuse_another_worksheet(before: dict[Sender, Match], now: dict[Sender, Match]) -> None:
    """One that is another assignment's has the same names under other numbers."""
    senders = [sender for sender in now if sender.layout == "moodle"]
    lost = [s for s in senders if before.get(s, Match()).people and not now[s].people]
    if lost or (senders and not any(now[sender].people for sender in senders)):
        sender = (lost or senders)[0]
        problem = f"the worksheet does not have {sender.name} as number {sender.id}"
        raise UnclearError(problem, "Is it this assignment's?")


def _refuse_other_groups(
    before: dict[Sender, Match], now: dict[Sender, Match], matcher: Matcher
) -> None:
    """An LMS exports its groups as they are today, which may be the next project's."""
    for sender, match in now.items():
        earlier = before.get(sender, Match(matcher.uploader(sender), match.team))
        ids = {id for person in match.people for id in (person.id, *person.former_ids)}
        gone = [p.id for p in earlier.people if p.id not in ids and not p.is_numbered]
        if earlier.team and gone:
            problem = f"by this roster, {some(gone)} would lose the work of {earlier.team}"
            advice = (
                "Give the groups as they were, or if these are this assignment's, add --regroup."
            )
            raise UnclearError(problem, advice)


@dataclass(frozen=True)
class Receiver:
    assignment: Assignment
    downloads: Downloads

    def _read(self, entries: Iterable[Entry]) -> Submission:
        releases = self.assignment.releases.newest_first
        current = {sheet.name for sheet in releases[0]}
        try:
            return read_submission(entries, [s for r in releases for s in r if s.name in current])
        except Exception as error:  # one submission must not stop the class, whatever it holds
            return Submission("unreadable", [printable(f"reading it failed: {error!r}"[:300])])

    def _receipt(self, handed: Handed, zip_time: float | None = None) -> tuple[Receipt, Submission]:
        submission = self._read(handed.entries())
        return replace(
            self.downloads.receipt_for(handed.sender, submission),
            upload=handed.upload,
            time=handed.time.isoformat() if handed.time else "",
            marked_late=handed.marked_late,
            saved=None if zip_time is None else handed.saved,
            downloaded=handed.saved if zip_time is None else zip_time,
        ), submission

    def _refuse_strays(self, strays: dict[str, Entries], tell: Tell) -> None:
        visible = {name: entries for name, entries in strays.items() if "/." not in f"/{name}"}
        if work := [name for name, e in visible.items() if self._read(e()).state == "answered"]:
            advice = "Put each in a folder named for its student, or remove it."
            raise UnclearError(f"it is not clear who handed in {some(work)}", advice)
        if visible:
            tell(f"Passed over, as they are nobody's and have no answers: {some(list(visible))}")

    def _receipts(
        self, path: Path, handed: Sequence[Handed], matcher: Matcher, matches: dict[Sender, Match]
    ) -> list[Receipt]:
        receipts, zip_time = [], None if path.is_dir() else path.stat().st_mtime
        for one in progress(handed, "reading", len(handed)):
            sender, match = one.sender, matches[one.sender]
            if match.doubt:
                advice = (
                    "Give the LMS's own roster for this assignment, or name the folder by an id."
                )
                raise UnclearError(
                    f"{sender.name or sender.id} is unclear, as {match.doubt}", advice
                )
            receipt, submission = self._receipt(one, zip_time)
            is_crowd = submission.rivals >= _RIVALS - bool(matcher.people)
            if is_crowd and sender.layout == "folder" and not match.people:
                problem = (
                    f"{sender.id} has {submission.rivals} different notebooks, and may be a section"
                )
                raise UnclearError(problem, "Give a roster that has it, or the students inside it.")
            receipts.append(receipt)
        # One or two may really have sent the wrong file, but not on top of a right one.
        wrong = [receipt for receipt in receipts if receipt.state == "wrong-notebook"]
        if wrong and not any(receipt.state in ("answered", "blank") for receipt in receipts):
            earlier = (r for one in wrong for r in self.downloads.receipts.get(one.sender, ()))
            if len(wrong) > 2 or any(receipt.state == "answered" for receipt in earlier):
                problem = (
                    f"No notebook in {path} is of {self.assignment.name}, so nothing was changed"
                )
                raise AttnlabError(f"{problem}. Is it the right download?")
        return receipts

    def _waiting(self, listings: Listings, matches: dict[Sender, Match]) -> list[Listing]:
        """An earlier roster's rows for those of whom nothing had been downloaded."""
        sent = {p.id for sender in self.downloads.receipts for p in matches[sender].people}
        return [row for row in listings.rows if (row.id or row.participant) not in sent]

    def _timed(
        self, receipts: list[Receipt], matches: dict[Sender, Match], rows: Sequence[Listing]
    ) -> list[Receipt]:
        """For one who is not in this download, a time goes to what they have handed in so far."""
        known, zone = self.downloads.receipts, self.assignment.policy.zone
        given = {row.id or row.participant: row.submitted for row in rows if row.submitted}
        # Moodle knows nothing of what came by mail.
        is_moodles = any(row.participant for row in rows) and any(
            s.layout == "moodle" for s in matches
        )
        times = {
            sender: max((given.get(person.id, "") for person in match.people), default="")
            for sender, match in matches.items()
            if sender.layout == "moodle" or not is_moodles
        }
        absent = (s for s in known.keys() - {r.sender for r in receipts} if times.get(s))
        return [
            *(replace(receipt, listed=times.get(receipt.sender, "")) for receipt in receipts),
            *(
                replace(attempts(known[s], zone)[-1].first, listed=times[s], is_paired=False)
                for s in absent
            ),
        ]

    def take_in(
        self, path: Path | None, rosters: Sequence[Path], tell: Tell, *, regroup: bool = False
    ) -> None:
        assignment, course = self.assignment, self.assignment.course
        if path and course.root.is_relative_to(path.resolve()):
            raise AttnlabError(f"{path} holds the course itself. Give only the submissions.")
        with folder_locked(course.state), self.downloads.staging():
            roll, listings = Roll.read(course.state), Listings.read(assignment.state)
            before = Matcher(roll.roster, listings).identify(list(self.downloads.receipts))
            rows = [
                row for file in rosters for row in roll.add(read_roster(file, tell), listings, tell)
            ]
            matcher, known = Matcher(roll.roster, listings), self.downloads.receipts
            receipts, matches = [], matcher.identify(list(known))
            if path:
                with open_class(path, assignment.name, course.assignments, matcher.fit) as found:
                    self._refuse_strays(found[1], tell)
                    matches = matcher.identify({*(one.sender for one in found[0]), *known})
                    receipts = self._receipts(path, found[0], matcher, matches)
            if any(row.participant for row in rows):
                _refuse_another_worksheet(before, matches)
            if not regroup:
                _refuse_other_groups(before, matches, matcher)
            receipts = self._timed(receipts, matches, rows or self._waiting(listings, matches))
            if rosters:
                roll.write(course.state)
                listings.write(assignment.state)
            self._add(receipts, path or rosters[0])

    def take_in_collected(self, handed: Iterable[Handed]) -> None:
        """For nbgrader, to which each folder in submitted/ is a student."""
        with self.downloads.staging():
            self._add([self._receipt(one)[0] for one in handed], Path("submitted"))

    def _add(self, receipts: Sequence[Receipt], source: Path) -> None:
        self.downloads.add(receipts, printable(str(source.resolve())))
        policy = self.assignment.policy
        if again := {receipt.id for receipt in receipts if receipt.is_paired} & {*policy.forgotten}:
            policy.forgotten = [id for id in policy.forgotten if id not in again]
            self.assignment.save_policy()
