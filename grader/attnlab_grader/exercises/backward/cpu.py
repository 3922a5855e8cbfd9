"""The tiled backward pass in C++. docs/checker.md gives the reasons for the budgets' numbers."""

from functools import partial
from typing import Any

import numpy as np

from attnlab.backends.cpp.causes import RACE_ADVICE
from attnlab.backends.cpp.tracer.counts import GRADING_CACHE_BYTES
from attnlab.oracles.attention import visible_keys
from attnlab.units import format_bytes
from attnlab_grader.exercises.attention.budgets import (
    BUSIEST_SHARE,
    BYTES_A_KEY,
    OTHERWISE,
    SCRATCH_BYTES_A_THREAD,
    THREADS,
    first_race,
    linear_scratch,
    on_threads,
)
from attnlab_grader.exercises.backward.families import BASICS, families
from attnlab_grader.exercises.backward.mistakes import MISTAKES
from attnlab_grader.exercises.backward.problem import Backward
from attnlab_grader.exercises.builders import Sizes, both, drawn
from attnlab_grader.exercises.model import Budget, Case, Exercise, Probe, Reading

Rng = np.random.Generator

BYTES_A_PRODUCT = 2.5  # for each visible pair and column
_LENGTH, _LONG, _SHORT, _HEAD = Sizes(96, 112), Sizes(420, 460), Sizes(30, 32), Sizes(30, 32)
_SPREAD_LENGTH, _MANY = Sizes(496, 512), Sizes(96, 104)


def _problem(rng: Rng, **sizes: Any) -> Backward:
    return Backward(tile_q=32, tile_k=32, **drawn(rng, **sizes))


def _case(rng: Rng, **sizes: Any) -> Case:
    return _problem(rng, **sizes).case(int(rng.integers(2**63)))


def _memory(probe: Probe, rng: Rng, **settings: Any) -> Reading:
    length = _LENGTH.draw(rng)
    return linear_scratch(probe, lambda n: _case(rng, Lq=n, Lk=n, D=1, **settings), length, "token")


def _traffic_at(probe: Probe, rng: Rng, **sizes: Any) -> Reading:
    p = _problem(rng, D=_HEAD, **sizes)
    counts = probe(p.case(int(rng.integers(2**63))), cache_bytes=GRADING_CACHE_BYTES)
    limit = int(BYTES_A_PRODUCT * p.Hq * visible_keys(p.Lq, p.Lk, p.causal).sum() * p.D)
    own = {"your buffers": counts.traffic_bytes - sum(counts.traffic_by_tensor.values())}
    name, most = max((counts.traffic_by_tensor | own).items(), key=lambda pair: pair[1])
    text = (
        f"{format_bytes(counts.traffic_bytes)} of {format_bytes(limit)} at Lq={p.Lq}, Lk={p.Lk} "
        f"(most for {name}: {format_bytes(most)})"
    )
    return Reading(counts.traffic_bytes <= limit, text)


def _traffic(probe: Probe, rng: Rng) -> Reading:
    """Each loop order is cheap at one of the two."""
    many_keys = _traffic_at(probe, rng, Lq=_SHORT, Lk=_LONG)
    return both(many_keys, _traffic_at(probe, rng, Lq=_LONG, Lk=_SHORT))


def _spread_at(probe: Probe, rng: Rng, about: str, **sizes: Any) -> Reading:
    case = _case(rng, D=1, **sizes)
    # Threads that repeat each other's work are equally busy, and no faster than one.
    alone, counts = sum(probe(case).work_by_thread), on_threads(probe, case)
    share = counts.longest_path / min(alone, sum(counts.work_by_thread))
    return Reading(share <= BUSIEST_SHARE, f"{share:.0%} with {about}")


def _spread(probe: Probe, rng: Rng) -> Reading:
    one_head = _spread_at(probe, rng, "one head", Lq=_SPREAD_LENGTH, Lk=_SPREAD_LENGTH)
    heads = _MANY.draw(rng)
    return both(one_head, _spread_at(probe, rng, "many heads", Hq=heads, Hkv=heads, Lq=8, Lk=8))


def _race_free(probe: Probe, rng: Rng) -> Reading:
    shapes: list[dict[str, Any]] = [
        {"Hq": 8, "Hkv": 2, "Lq": 4, "Lk": 4},
        {"Lq": Sizes(136, 144), "Lk": Sizes(136, 144), "D": 1},
        {"B": 2, "Hq": 4, "Hkv": 2, "Lq": Sizes(36, 44), "Lk": Sizes(36, 44), "D": 2, **OTHERWISE},
    ]
    return first_race(probe, (_case(rng, **shape) for shape in shapes))


_ALSO = "also with a mask and shared KV heads"
_BUDGETS = [
    Budget(
        "memory",
        f"from an Lq = Lk of {_LENGTH} to twice that, at D = 1 on {THREADS} threads, scratch grows "
        f"by at most {BYTES_A_KEY} bytes a token a thread, and stays within "
        f"{format_bytes(THREADS * SCRATCH_BYTES_A_THREAD)}; {_ALSO}",
        3,
        _memory,
        "P or dS is stored for many whole rows or columns. Recompute each pair from lse when you "
        "need it, and keep one tile at most.",
        BASICS,
        variants=[partial(_memory, Hq=2, **OTHERWISE)],
    ),
    Budget(
        "traffic",
        f"at most {BYTES_A_PRODUCT} × D bytes for each visible pair through a 64 KiB cache, with "
        f"tiles of 32 and a D = Dv of {_HEAD}, for {_SHORT} queries on {_LONG} keys and the other "
        f"way round; {_ALSO}",
        4,
        _traffic,
        "A long tensor is fetched again for every row of the other side. In each pass, use a tile "
        "of keys for a whole tile of queries before you move on. If you do, then your "
        "tiles and buffers together overflow the cache: make them smaller.",
        (*BASICS, "memory"),
        variants=[
            partial(_traffic_at, Hq=2, Lq=16, Lk=_LONG, **OTHERWISE),
            partial(_traffic_at, Lq=_LONG, Lk=_SHORT, causal="top_left"),
        ],
    ),
    Budget(
        "spread",
        f"the busiest of {THREADS} threads does at most {BUSIEST_SHARE:.0%} of the whole work, "
        f"both for one head with an Lq and an Lk of {_SPREAD_LENGTH}, and for {_MANY} short heads; "
        "also for many batches, with a mask and shared KV heads",
        4,
        _spread,
        "Too much falls to one thread, or is done by every thread, or happens under a lock. In "
        "each pass, share out batches, heads and tiles together.",
        (*BASICS, "memory"),
        variants=[
            partial(_spread_at, about="many batches", B=_MANY, Hq=2, Lq=6, Lk=6, **OTHERWISE)
        ],
    ),
    Budget(
        "race",
        "no data race, with the work spread",
        4,
        _race_free,
        "Every tile of keys adds to the same rows of dq, and every query of a group to the same "
        "rows of dk and dv. Give each row one owner, or add to it with `omp atomic`. "
        + RACE_ADVICE,
        (*BASICS, "memory", "spread"),
    ),
]

EXERCISE = Exercise(
    "flash_backward",
    "15_backward",
    families(256, {"_tiles": [Backward(Lq=2, Lk=2, D=256, Dv=256)]}),
    (
        "Get dv right on one thread first: it needs only P. dk and dq then share dS. Before you "
        "add a pragma, ask of each row of each gradient: which tasks write to it?",
        "Use two passes. In one a task owns a tile of queries, and so their dq. In the other it "
        "owns a tile of keys of one KV head, and so their dk and dv: the loop over the group's "
        "query heads goes inside that task. Each task clears its own rows first, even if the "
        "mask hides them.",
        "pair(i, j): p = exp(scale * dot(q row i, k row j) - lse(i))\n"
        "            ds = scale * p * (dot(d_out row i, v row j) - delta(i))\n"
        "in parallel, for b, h, i0 by tile_q:\n"
        "    for i in the tile: delta(i) = dot(d_out row i, out row i); dq row i = 0\n"
        "    for j0 by tile_k, i in the tile, j in its tile with j < visible(i):\n"
        "        dq row i += ds * k row j\n"
        "in parallel, for b, h_kv, j0 by tile_k:\n"
        "    dk and dv = 0, for the tile's rows\n"
        "    for h in the group, every i, j in the tile with j < visible(i):\n"
        "        dv row j += p * d_out row i; dk row j += ds * q row i",
    ),
    _BUDGETS,
    MISTAKES,
    race_budget="race",
)
