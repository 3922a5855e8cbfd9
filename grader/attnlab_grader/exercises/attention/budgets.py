"""Technique, graded by counting. docs/checker.md gives the reasons for these numbers."""

from functools import partial

import numpy as np

from attnlab.backends.cpp.causes import RACE_ADVICE
from attnlab.backends.cpp.tracer.counts import GRADING_CACHE_BYTES
from attnlab.units import format_bytes
from attnlab_grader.exercises.attention.prefill import Prefill
from attnlab_grader.exercises.model import Budget, Case, Probe, Reading

Rng = np.random.Generator

BASICS = ("heads", "ragged", "lengths", "gqa", "scale")
TRAFFIC_BYTES = 40 * 2**20
SCRATCH_BYTES_A_THREAD = 512 * 2**10
BYTES_A_KEY = 64
BYTES_A_QUERY = 16
GROWTH_SLACK_BYTES = 2**10
BUSIEST_SHARE = 0.4
THREADS = 4


def _case(rng: Rng, has_probs: bool = False, **sizes: int) -> Case:
    problem = Prefill(**{"tile_q": 32, "tile_k": 32, "has_probs": has_probs, **sizes})  # type: ignore[arg-type]
    return problem.case(int(rng.integers(2**63)))


def _traffic(has_probs: bool, probe: Probe, rng: Rng) -> Reading:
    case = _case(rng, has_probs, Lq=640, Lk=640, D=32, Dv=32)
    counts = probe(case, cache_bytes=GRADING_CACHE_BYTES)
    parts = ", ".join(f"{name} {format_bytes(n)}" for name, n in counts.traffic_by_tensor.items())
    text = f"{format_bytes(counts.traffic_bytes)} ({parts})"
    return Reading(counts.traffic_bytes <= TRAFFIC_BYTES, text)


def traffic(points: int, *, has_probs: bool, requires: tuple[str, ...]) -> Budget:
    return Budget(
        "traffic",
        f"at most {format_bytes(TRAFFIC_BYTES)} through a 64 KiB cache, at Lq = Lk = 640, "
        "D = Dv = 32, tiles of 32",
        points,
        partial(_traffic, has_probs),
        "A tensor with tens of MiB to its name is being fetched again for every row. "
        + (
            "In both products, use a tile of keys for a whole tile of queries before you move on."
            if has_probs
            else "Put the loop over a tile's queries inside the loop over tiles of keys."
        ),
        requires,
    )


def _linear_memory(probe: Probe, rng: Rng) -> Reading:
    short, long = (
        probe(_case(rng, Lq=length, Lk=length, D=1, Dv=1), threads=THREADS).scratch_bytes
        for length in (384, 768)
    )
    per_key = (long - short) / 384 / THREADS
    text = f"{format_bytes(short)}, then {format_bytes(long)}: {per_key:.1f} bytes a key a thread"
    return Reading(per_key <= BYTES_A_KEY and long <= THREADS * SCRATCH_BYTES_A_THREAD, text)


LINEAR_MEMORY = Budget(
    "memory",
    f"from L = 384 to 768 on {THREADS} threads, scratch grows by at most {BYTES_A_KEY} bytes a key "
    f"a thread, and stays within {format_bytes(THREADS * SCRATCH_BYTES_A_THREAD)}",
    8,
    _linear_memory,
    "The kernel holds many rows of scores at once. Finish one query before you start the next, in "
    "one buffer of Lk floats for each thread, and free what you allocate.",
    BASICS,
)


def _constant_memory(probe: Probe, rng: Rng) -> Reading:
    few_keys, many_keys = (
        probe(_case(rng, Lq=2, Lk=keys, D=1, Dv=1)).scratch_bytes for keys in (2048, 150_000)
    )
    few_queries, many_queries = (
        probe(_case(rng, Lq=queries, Lk=2, D=8, Dv=8)).scratch_bytes for queries in (1024, 3072)
    )
    text = (
        f"{format_bytes(few_keys)}, then {format_bytes(many_keys)} as Lk grows; "
        f"{format_bytes(few_queries)}, then {format_bytes(many_queries)} as Lq grows"
    )
    within = (
        many_keys - few_keys <= GROWTH_SLACK_BYTES
        and many_queries - few_queries <= 2048 * BYTES_A_QUERY + GROWTH_SLACK_BYTES
        and max(many_keys, many_queries) <= SCRATCH_BYTES_A_THREAD
    )
    return Reading(within, text)


CONSTANT_MEMORY = Budget(
    "memory",
    f"scratch does not grow from Lk = 2,048 to 150,000, grows by at most {BYTES_A_QUERY} bytes a "
    f"query, and stays within {format_bytes(SCRATCH_BYTES_A_THREAD)} on one thread",
    10,
    _constant_memory,
    "Some buffer's size depends on a length, or is very large, or is never freed. Keep scores for "
    "one tile of keys only, and for each query just its maximum and its sum.",
    BASICS,
)

_SHAPES: dict[str, dict[str, int]] = {
    "one long head": {"Lq": 1024, "Lk": 16},
    "many heads of one query": {"B": 16, "Hq": 32, "Hkv": 32, "Lq": 1, "Lk": 16},
}


def _spread(probe: Probe, rng: Rng) -> Reading:
    shares = {
        name: probe(_case(rng, False, **sizes), threads=THREADS).busiest_share
        for name, sizes in _SHAPES.items()
    }
    text = ", ".join(f"{share:.0%} with {name}" for name, share in shares.items())
    return Reading(max(shares.values()) <= BUSIEST_SHARE, text)


SPREAD = Budget(
    "spread",
    f"the busiest of {THREADS} threads does at most {BUSIEST_SHARE:.0%} of the work, both for one "
    "head of 1,024 queries and for 16 by 32 heads of one query",
    6,
    _spread,
    "Too much falls to one thread, or happens under a lock. Share out batches, heads and queries "
    "together, with collapse(3) or one loop over all of them.",
    (*BASICS, "memory"),
)


def _race_free(probe: Probe, rng: Rng) -> Reading:
    for sizes in [{"B": 2, "Hq": 4, "Hkv": 2, "Lq": 40, "Lk": 24}, *_SHAPES.values()]:
        case = _case(rng, False, **sizes)
        counts = probe(case, threads=THREADS, find_races=True)
        if race := counts.finding("race"):
            return Reading(False, f"a race at {case.description}", race)
    return Reading(True, "none found")


RACE_FREE = Budget(
    "race",
    "no data race, with the work spread",
    6,
    _race_free,
    RACE_ADVICE,
    (*BASICS, "memory", "spread"),
)
