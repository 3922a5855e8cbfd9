"""The budget that both decoding kernels have: each byte of the cache is fetched once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from attnlab.backends.cpp.tracer.counts import GRADING_CACHE_BYTES
from attnlab_grader.exercises.builders import Sizes
from attnlab_grader.exercises.model import Budget, Probe, Reading
from attnlab_grader.exercises.problem import Problem

KEYS, GROUP, SIZE = Sizes(1024, 1200), 4, 64
OWN_LIMIT, TOTAL_LIMIT = 1.1, 1.5
SHAPE: dict[str, Any] = {"Hq": GROUP, "D": SIZE, "Dv": SIZE, "dtype": "bfloat16"}


def read_once(
    problem: Callable[[int], Problem], tensors: tuple[str, str], requires: tuple[str, ...]
) -> Budget:
    def measure(probe: Probe, rng: np.random.Generator) -> Reading:
        keys = KEYS.draw(rng)
        case, size = problem(keys).case(int(rng.integers(2**63))), 2 * keys * SIZE * 2
        counts = probe(case, cache_bytes=GRADING_CACHE_BYTES)
        own = sum(counts.traffic_by_tensor[name] for name in tensors) / size
        total = counts.traffic_bytes / size
        text = f"K and V fetched {own:.2f} times; all traffic is {total:.2f} times their size"
        return Reading(own <= OWN_LIMIT and total <= TOTAL_LIMIT, text)

    return Budget(
        "once",
        f"for {GROUP} query heads on one KV head of {KEYS} bfloat16 keys, D = Dv = {SIZE}, on "
        f"one thread, through a 64 KiB cache: K and V are fetched "
        f"at most {OWN_LIMIT} times, and all traffic is at most {TOTAL_LIMIT} times their size",
        5,
        measure,
        f"If K and V are fetched about {GROUP} times, each query head goes through them by itself: "
        "put the loop over the group's heads inside the loop over keys. If only the total is high, "
        "they are copied, or widened to float, first: read them where they lie. Or there are "
        "too many partial states: give each part at least a few dozen keys.",
        requires,
    )
