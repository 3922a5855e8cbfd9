"""`attnlab calibrate`: sets the speed tiers by what the answer key reaches on this machine."""

import contextlib
import math
from pathlib import Path

import numpy as np

from attnlab.building.source import Source
from attnlab.errors import AttnlabError
from attnlab.files import atomic_write
from attnlab.host import cpu_description
from attnlab_grader.checking.attempt import Answer
from attnlab_grader.checking.stopwatch import Stopwatch
from attnlab_grader.exercises import own
from attnlab_grader.exercises.attention import simd, speed
from attnlab_grader.exercises.model import Speed

EXERCISE = simd.EXERCISE
# The highest bar of a workload is at most this much of what the key reaches on it.
_OF_THE_KEY = 0.85
_HEADING = "# Written by `attnlab calibrate`. Remove this line if you edit the file.\n"


def measure_key() -> list[Speed]:
    """On each workload. Nothing reaches a bar of the whole peak, so every round is used."""
    source = Source(EXERCISE.name, EXERCISE.solution)
    with contextlib.closing(EXERCISE.backend.build(source, instrumented=False)) as program:
        stopwatch, rng = Stopwatch(Answer(EXERCISE.backend, program, ())), np.random.default_rng(0)
        everywhere = [0.125, 0.25, 0.5, 1.0]
        workloads = (speed.workload(p, everywhere) for p in (speed.DENSE, speed.AWKWARD))
        return [stopwatch.speed(workload, rng) for workload in workloads]


def bars_for(dense: float, awkward: float) -> tuple[list[float], float]:
    """From the key's two shares of the peak. No bar is ever raised, as students' own machines are
    held to the same ones."""

    def scaled(bar: float, highest: float, key: float) -> float:
        return math.floor(100 * bar * min(1, _OF_THE_KEY * key / highest) + 1e-6) / 100

    dense_bars = [scaled(bar, simd.DENSE_BARS[-1], dense) for bar in simd.DENSE_BARS]
    return dense_bars, scaled(simd.AWKWARD_BAR, simd.AWKWARD_BAR, awkward)


def declaration_in(course: Path) -> Path:
    path = course / own.FOLDER / f"{EXERCISE.name}.py"
    if path.exists() and not path.read_text("utf-8-sig").startswith(_HEADING):
        raise AttnlabError(
            f"{path} is your own, and calibrating would replace it. Move it away, calibrate, and "
            "then bring your changes into the new file."
        )
    return path


def declare(path: Path, dense: list[float], awkward: float, shares: list[float]) -> None:
    reached = f"{shares[0]:.0%} and {shares[1]:.0%} of the peak on {cpu_description()[0]}"
    atomic_write(
        path,
        f"{_HEADING}# The answer key reached {reached}.\n"
        "from attnlab_grader.exercises.attention.simd import with_tiers\n\n"
        f"EXERCISE = with_tiers(dense={dense}, awkward={awkward})\n",
    )
