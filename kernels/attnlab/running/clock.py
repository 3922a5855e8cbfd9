"""Repeated timings, and what they come to."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from attnlab.units import format_seconds

MIN_CALLS = 3
SPEND_SECONDS = 0.25


@dataclass(frozen=True)
class Timing:
    samples: tuple[float, ...]

    @property
    def seconds(self) -> float:
        """The median."""
        return statistics.median(self.samples)

    @property
    def best(self) -> float:
        return min(self.samples)

    def __repr__(self) -> str:
        spread = f"median of {len(self.samples)} calls; best {format_seconds(self.best)}"
        return f"{format_seconds(self.seconds)} ({spread})"


def seconds_of(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_call(function: Callable[[], object]) -> Timing:
    """Times a Python call as Kernel.time does C++: once to warm up, then for a quarter second."""
    spent = seconds_of(function)
    samples: list[float] = []
    while len(samples) < MIN_CALLS or (spent < SPEND_SECONDS and len(samples) < 10_000):
        samples.append(seconds_of(function))
        spent += samples[-1]
    return Timing(tuple(samples))
