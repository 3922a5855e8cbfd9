"""Progress bars, and lists cut to a line."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

from attnlab_grader.classroom.intake.submission import printable

T = TypeVar("T")
LISTED = 15


def progress(items: Iterable[T], what: str, total: int) -> Iterator[T]:
    form = "{desc:9}{bar:30} {n_fmt} of {total_fmt}, {remaining} left"
    pace = 0.5 if sys.stderr.isatty() else 30  # a log needs few lines
    yield from tqdm(
        items, what, total, bar_format=form, mininterval=pace, smoothing=0, disable=total < 2
    )


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
    return printable(", ".join(names[:LISTED])) + more
