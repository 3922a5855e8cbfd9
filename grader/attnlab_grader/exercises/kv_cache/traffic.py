"""The budget that both decoding kernels have: each byte of the cache is fetched once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from attnlab.backends.cpp.tracer.counts import GRADING_CACHE_BYTES
from attnlab_grader.exercises.builders import Sizes, drawn
from attnlab_grader.exercises.layouts import NHD
from attnlab_grader.exercises.model import Budget, Probe, Reading
from attnlab_grader.exercises.problem import Problem

KEYS, GROUP, SIZE = Sizes(1024, 1200), 4, 64
OWN_LIMIT, TOTAL_LIMIT = 1.1, 1.5


def read_once(
    problem: Callable[..., Problem], tensors: tuple[str, str], requires: tuple[str, ...]
) -> Budget:
    def measure(probe: Probe, rng: np.random.Generator, **sizes: Any) -> Reading:
        p = problem(**drawn(rng, **sizes))
        size = p.B * p.Hkv * p.Lk * (p.D + p.Dv) * (4 if p.dtype == "float32" else 2)
        counts = probe(p.case(int(rng.integers(2**63))), cache_bytes=GRADING_CACHE_BYTES)
        own = sum(counts.traffic_by_tensor[name] for name in tensors) / size
        total = counts.traffic_bytes / size
        text = f"K and V fetched {own:.2f} times; all traffic is {total:.2f} times their size"
        return Reading(own <= OWN_LIMIT and total <= TOTAL_LIMIT, text)

    return Budget(
        "once",
        f"for {GROUP} query heads on one KV head of {KEYS} bfloat16 keys, D = Dv = {SIZE}, on one "
        f"thread, through a 64 KiB cache: K and V are fetched at most {OWN_LIMIT} times, and all "
        f"traffic is at most {TOTAL_LIMIT} times their size; also with other groups, types and "
        "sizes",
        5,
        partial(measure, Hq=GROUP, Lk=KEYS, D=SIZE, dtype="bfloat16"),
        "If K and V are fetched once for each head of the group, each goes through them by itself: "
        "put the loop over the group's heads inside the loop over keys. If only the total is high, "
        "they are copied, or widened to float, first: read them where they lie. Or there are "
        "too many partial states: give each part at least a few dozen keys.",
        requires,
        variants=[
            partial(measure, Hq=4, Hkv=2, Lk=Sizes(600, 700), D=32, layout=NHD),
            partial(measure, B=2, Hq=3, Lk=Sizes(700, 800), D=32, Dv=64, dtype="float16"),
        ],
    )
