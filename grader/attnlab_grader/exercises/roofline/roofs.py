"""Assignment 03, second half: a kernel for each roof."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from attnlab.backends.cpp.tracer.counts import GRADING_CACHE_BYTES
from attnlab.running.arguments import Strided
from attnlab.running.shared_memory import poisoned
from attnlab.units import format_bytes
from attnlab_grader.exercises.builders import (
    EPSILON,
    Sizes,
    random_floats,
    strides_for,
    vector_fmas,
)
from attnlab_grader.exercises.model import Budget, Case, Exercise, Expected, Family, Probe, Reading
from attnlab_grader.exercises.roofline.counters import ASSIGNMENT

Rng = np.random.Generator

_ORDERS = {"row-major": (0, 1), "column-major": (1, 0)}
_TRAFFIC_SLACK = 1.25
_MIN_IN_FLIGHT = 8


def _triad_case(rows: int, cols: int, layout: str, padding: int, rng: Rng) -> Case:
    a, b = random_floats(rng, 2, rows, cols)
    s = float(rng.integers(5, 20)) / 4
    strides = strides_for((rows, cols), _ORDERS[layout], padding)
    a_in, b_in, out = (Strided(values, strides) for values in (a, b, poisoned(a.shape)))
    expected = Expected(
        a + s * b.astype(np.float64), 4 * EPSILON * (abs(a) + s * abs(b)), ("i", "j")
    )
    text = f"{rows} by {cols}, {layout}, strides {list(strides)}, s={s}"
    return Case(text, {"a": a_in, "b": b_in, "s": s, "out": out}, {"out": expected})


def _triad_cases(layouts: list[tuple[str, int]], rng: Rng) -> Iterator[Case]:
    for rows, cols in [(2, 3), (1, 19), (37, 21)]:
        for layout, padding in layouts:
            yield _triad_case(rows, cols, layout, padding, rng)


_SIDE, _CHAINED, _STEPS = Sizes(480, 544), Sizes(42_240, 49_920, 3840), Sizes(22, 26)


def _triad_traffic(probe: Probe, rng: Rng) -> Reading:
    ratios, rows, cols = {}, _SIDE.draw(rng), _SIDE.draw(rng)
    for layout in _ORDERS:
        case = _triad_case(rows, cols, layout, 0, rng)
        traffic = probe(case, cache_bytes=GRADING_CACHE_BYTES).traffic_bytes
        ratios[layout] = traffic / (3 * rows * cols * 4)
    text = ", ".join(f"{layout} {ratio:.2f} times" for layout, ratio in ratios.items())
    return Reading(max(ratios.values()) <= _TRAFFIC_SLACK, text)


def _chain_case(size: int, steps: int, rng: Rng) -> Case:
    x = random_floats(rng, size)
    a, b = float(np.float32(rng.uniform(0.97, 0.99))), float(np.float32(rng.uniform(0.1, 0.2)))
    after = x.astype(np.float64)
    for _ in range(steps):
        after = after * a + b
    expected = Expected(after, 4 * EPSILON * steps * (abs(x) + steps * b), ("n",))
    arguments = {"x": x, "size": size, "a": a, "b": b, "steps": steps}
    return Case(f"size={size}, a={a:.4f}, b={b:.4f}, steps={steps}", arguments, {"x": expected})


def _chain_cases(sizes: list[int], rng: Rng) -> Iterator[Case]:
    for size in sizes:
        for steps in (1, 0, 7):
            yield _chain_case(size, steps, rng)


def _chains_in_flight(probe: Probe, rng: Rng) -> Reading:
    size, steps = _CHAINED.draw(rng), _STEPS.draw(rng)
    counts = probe(_chain_case(size, steps, rng), cache_bytes=GRADING_CACHE_BYTES)
    in_vectors, in_flight = vector_fmas(counts, size * steps)
    fetched = counts.traffic_bytes / (4 * size)
    text = (
        f"{in_vectors:.0%} of the work in vec::fma, {in_flight} in flight, "
        f"{format_bytes(counts.traffic_bytes)} fetched ({fetched:.2f} times x)"
    )
    within = in_vectors >= 0.9 and counts.fma_distance >= _MIN_IN_FLIGHT
    return Reading(within and fetched <= _TRAFFIC_SLACK, text)


EXERCISES = [
    Exercise(
        "stream_triad",
        ASSIGNMENT,
        [
            Family(
                "row_major",
                "row-major matrices",
                1,
                partial(_triad_cases, [("row-major", 0)]),
                "Every out(i, j) is a(i, j) + s * b(i, j).",
            ),
            Family(
                "strides",
                "column-major matrices, and slices of larger ones",
                1,
                partial(_triad_cases, [("column-major", 0), ("row-major", 1), ("column-major", 1)]),
                "Go through the views, which apply the strides, and index them as (i, j) in either "
                "loop order.",
            ),
        ],
        (
            "Get the values right with two plain loops. Then ask which loop should be the inner "
            "one.",
            "Neighbouring iterations of the inner loop should touch neighbouring floats. "
            "out.stride tells you along which axis they lie.",
            "if out.stride[1] <= out.stride[0]:\n    for i: for j: out(i, j) = a(i, j) + s * b(i, "
            "j)\n"
            "else:\n    for j: for i: the same",
        ),
        budgets=[
            Budget(
                "traffic",
                f"sides of {_SIDE} in each layout, 64 KiB cache: at most {_TRAFFIC_SLACK} times "
                "the "
                "size of a, b and out",
                3,
                _triad_traffic,
                "In one layout the inner loop jumps from line to line, and each line is evicted "
                "before its other 15 floats are used. Choose the loop order from the strides.",
                requires=("row_major", "strides"),
            )
        ],
    ),
    Exercise(
        "fma_chains",
        ASSIGNMENT,
        [
            Family(
                "whole",
                "sizes that 8, 10, 12 and 16 vectors all divide",
                1,
                partial(_chain_cases, [3840]),
                "Each x[n] takes exactly `steps` steps. Vector c of a block starts c * vec::width "
                "floats into it, for the load and for the store alike.",
            ),
            Family(
                "ragged",
                "any size",
                1,
                partial(_chain_cases, [1, 11, 77, 531]),
                "After the last whole block some floats are left. Finish them with a scalar loop.",
            ),
        ],
        (
            "One Vec taken through all its steps is a chain: each FMA waits for the one before. "
            "What else could the core be doing while it waits?",
            "Load 8 to 12 Vecs into a local array. Put the loop over steps outside the loop over "
            "that array, and store the array when all steps are done.",
            "block = 8 * vec::width\nfor n = 0; n + block <= size; n += block:\n"
            "    for c in 0 .. 7: value[c] = vec::load(x + n + c * vec::width)\n"
            "    repeat steps times:\n"
            "        for c in 0 .. 7: value[c] = vec::fma(value[c], broadcast a, broadcast b)\n"
            "    for c in 0 .. 7: vec::store(x + n + c * vec::width, value[c])\n"
            "finish x[n] to x[size - 1] with floats",
        ),
        budgets=[
            Budget(
                "in_flight",
                f"a size of {_CHAINED}, {_STEPS} steps, 64 KiB cache: 90% of the work in "
                "vec::fma, at least "
                f"{_MIN_IN_FLIGHT} of them in flight, at most {_TRAFFIC_SLACK} times x fetched",
                4,
                _chains_in_flight,
                "Take a block of 8 or more vectors through all the steps together: the loop over "
                "steps goes inside the loop over blocks, and outside the loop over a block's "
                "vectors.",
                requires=("whole",),
            )
        ],
    ),
]
