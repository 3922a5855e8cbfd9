"""One student's submissions in order, whatever the order in which the downloads were given."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cmp_to_key

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.downloads import Receipt
from attnlab_grader.classroom.intake.times import find_zone, parse_time

_A_TERM = 120 * 24 * 3600  # a file that is dated further back than this has lost its date


@dataclass(eq=False)
class Attempt:
    """A submission, with every download that had it."""

    receipts: list[Receipt]
    listed: str = ""  # the roster's time that belongs to it
    is_order_known: bool = True  # against the attempt before
    has_successor: bool = False  # by a roster, whether or not it has been downloaded

    @property
    def first(self) -> Receipt:
        return self.receipts[0]

    @property
    def id(self) -> str:
        return self.first.id

    @property
    def stamped(self) -> str:
        """The same answers, handed in again, keep their first time."""
        return next((receipt.time for receipt in self.receipts if receipt.time), "")

    @property
    def when(self) -> str:
        return self.listed or self.stamped

    @property
    def is_answered(self) -> bool:
        return self.first.state == "answered"


def _clock(text: str, zone: str) -> datetime | None:
    with contextlib.suppress(AttnlabError):
        return parse_time(text, zone or "UTC") if text else None
    return None


def attempts(receipts: Iterable[Receipt], zone: str) -> list[Attempt]:
    """The oldest first."""
    receipts = sorted(receipts, key=lambda r: (r.downloaded, r.saved or 0, r.id, r.listed, r.taken))
    clock = {text: _clock(text, zone) for r in receipts for text in (r.listed, r.time)}

    def evidence(r: Receipt) -> tuple[object, ...]:
        """The strongest first."""
        return r.upload or None, clock[r.listed or r.time], r.saved, r.downloaded, r.taken

    def latest_possible(r: Receipt) -> float:
        time = clock[r.listed or r.time]
        return min(
            filter(None, (time.timestamp() if time else 0, r.saved, r.downloaded)), default=0
        )

    def compare(a: Receipt, b: Receipt, start: int = 0) -> int:
        pairs = list(zip(evidence(a), evidence(b), strict=True))
        if a.sender.layout != b.sender.layout:  # a mailed file's date, beside a time in the LMS
            pairs[2] = latest_possible(a), latest_possible(b)
        for ours, theirs in pairs[start:]:
            if ours is not None and theirs is not None and ours != theirs:
                return -1 if ours < theirs else 1  # type: ignore[operator]
        return 0

    def has_gone_back(receipt: Receipt, same: list[Attempt]) -> bool:
        """To an earlier answer. A new date does not say so: copying an old file gives it one."""
        if all(r.id != receipt.id for a in same for r in a.receipts) and (
            receipt.upload or receipt.time
        ):
            return True
        newest = [r.saved for r in found[-1].receipts if r.saved is not None]
        if receipt.sender.layout == "moodle" and newest and (receipt.saved or 0) > max(newest):
            return True  # Moodle dates the files in its zip, and copying that changes none
        is_own = all(r.listed != receipt.listed or r.id == receipt.id for r in receipts)
        is_newer = compare(found[-1].first, receipt, 2) < 0
        return bool(receipt.listed) and receipt.is_paired and is_own and is_newer

    found: list[Attempt] = []
    for receipt in sorted(receipts, key=cmp_to_key(compare)):
        same = [a for a in found if any(r.answers == receipt.answers for r in a.receipts)]
        if same and (same[-1] is found[-1] or not has_gone_back(receipt, same)):
            same[-1].receipts.append(receipt)
        else:
            before = evidence(found[-1].first)[:2] if found else (0, 0)
            pairs = zip(before, evidence(receipt)[:2], strict=True)
            is_known = any(a is not None and b is not None and a != b for a, b in pairs)
            found.append(Attempt([receipt], is_order_known=is_known or not found))
    _share_out_times(found, clock, zone)
    # Answers that a student has gone back to are the newest, and keep their first time.
    by_answers: dict[str, Attempt] = {}
    for attempt in found:
        if earlier := by_answers.pop(attempt.first.answers, None):
            attempt.receipts[:0], attempt.listed = (
                earlier.receipts,
                earlier.listed or attempt.listed,
            )
        by_answers[attempt.first.answers] = attempt
    return list(by_answers.values())


def _is_after(time: datetime | None, receipt: Receipt, zone: str) -> bool:
    """Whether this zip was already on the disk, and so cannot have what was handed in then."""
    is_comparable = time and zone and receipt.saved is not None
    return bool(
        is_comparable
        and time
        and 0 < time.timestamp() - receipt.downloaded < _A_TERM
        and time.timestamp() < receipt.taken
    )


def _owner(found: Sequence[Attempt], text: str, time: datetime | None, zone: str) -> Attempt:
    """Of those that were given a time, the first whose download is not older than that time.

    Where the dates do not tell, it stays with the one that was first given it with its download.
    """
    claims = [
        (a, r)
        for a in found
        for r in a.receipts
        if r.listed == text and not _is_after(time, r, zone)
    ]
    if time and len({attempt for attempt, _ in claims}) > 1:
        on_the_wall = time.astimezone(find_zone(zone or "UTC")).replace(tzinfo=UTC).timestamp()
        for attempt, receipt in claims:
            if receipt.saved is not None and receipt.saved >= on_the_wall:
                return attempt
    return min(claims, key=lambda claim: (not claim[1].is_paired, claim[1].taken))[0]


def _share_out_times(
    found: Sequence[Attempt], clock: dict[str, datetime | None], zone: str
) -> None:
    """A roster may be older or newer than the download that it is given with.

    So each of its times goes to one attempt only. Where one download has been given two, the later
    is the next attempt's.
    """
    last, spare = None, list[tuple[datetime, str]]()
    for attempt in found:
        ahead = {r: t for r in attempt.receipts if (t := clock[r.listed]) and _is_after(t, r, zone)}
        listed = (r for r in attempt.receipts if r.listed and r not in ahead)
        claims = [r for r in listed if _owner(found, r.listed, clock[r.listed], zone) is attempt]
        times = [(t, r.listed, (r.upload, r.saved)) for r in claims if (t := clock[r.listed])]
        own = sorted(
            (each for each in times if not last or each[0] > last), key=lambda each: each[0]
        )
        if taken := [each[:2] for each in own[:1]] or ([] if attempt.stamped else spare[-1:]):
            ((last, attempt.listed),) = taken
        else:  # one that cannot be read, which the row then reports
            attempt.listed = min((r.listed for r in claims if not clock[r.listed]), default="")
        spare = [
            (time, text)
            for time, text, download in own
            if any(other[0] < time and other[2] == download for other in own)
        ]
        # The same answers in a newer download explain a later time.
        unexplained = {
            (t, r.listed)
            for r, t in ahead.items()
            if all(t > o[0] for o in own)
            and all(x.downloaded < t.timestamp() for x in attempt.receipts)
        }
        attempt.has_successor, spare = bool(unexplained), sorted({*spare, *unexplained})


def counted(found: Sequence[Attempt]) -> Attempt | None:
    """The newest that has any answer."""
    handed = [attempt for attempt in found if attempt.first.state != "missing"] or found
    return next((a for a in reversed(handed) if a.is_answered), handed[-1] if handed else None)
