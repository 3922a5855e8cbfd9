"""Any one call beside torch's best way to make it, and a seeded sweep of random ones."""

import math
import random
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch

from attnlab.benchmarks.peers import torch_ways
from attnlab.benchmarks.prefill import sample_rows
from attnlab.library.api import attention
from attnlab.oracles.attention import visible_keys
from attnlab.oracles.autograd import attention_oracle
from attnlab.timing import harness
from attnlab.timing.harness import Call, Row

SEED, COUNT = 2, 100
SHORTEST_SECONDS = 100e-6  # below it, a call is mostly Python
_MOST_FLOPS, _MOST_ELEMENTS = 4e9, 2**25


class Problem(NamedTuple):
    B: int
    Hq: int
    Hkv: int
    Lq: int
    Lk: int
    D: int
    causal: bool = False  # from the bottom right
    dtype: torch.dtype = torch.float32
    window: int | None = None

    def __str__(self) -> str:
        notes = [harness.name_of(self.dtype), *["causal"] * self.causal]
        return f"{list(self[:6])} {', '.join(notes)}"


def random_problems(seed: int) -> Iterator[Problem]:
    """A third each of prompts, of a few queries on a cache, and of any two lengths."""
    draw = random.Random(seed)

    def size(least: int, most: int) -> int:
        return round(math.exp(draw.uniform(math.log(least), math.log(most))))

    while True:
        b, hkv, group = size(1, 16), size(1, 32), draw.choice([1, 1, 1, 2, 3, 4, 7, 8])
        d = draw.choice([32, 64, 64, 80, 96, 128, 128, 256, size(8, 256)])
        prompt, cache = size(8, 4096), size(16, 32768)
        lq, lk = draw.choice([(prompt, prompt), (size(1, 32), cache), (size(1, 2048), cache)])
        dtype = draw.choice([torch.float32] * 4 + [torch.float16, torch.bfloat16])
        causal, rows = draw.random() < 0.5 and lq <= lk, b * hkv * group * d
        if 4 * rows * lq * lk <= _MOST_FLOPS and rows * max(lq, lk) <= _MOST_ELEMENTS:
            yield Problem(b, hkv * group, hkv, lq, lk, d, causal, dtype)


def inputs(problem: Problem) -> list[torch.Tensor]:
    b, hq, hkv, lq, lk, d, _, dtype, _ = problem
    sizes = enumerate([(hq, lq), (hkv, lk), (hkv, lk)])
    return [harness.random_tensor(b, *own, d, dtype=dtype, seed=seed) for seed, own in sizes]


def validate(name: str, out: torch.Tensor, qkv: list[torch.Tensor], problem: Problem) -> None:
    """Some rows of the last head."""
    (q, k, v), rows = (x[-1:, -1:] for x in qkv), sample_rows(problem.Lq)
    causal = problem.causal and "bottom_right"
    visible = torch.from_numpy(visible_keys(problem.Lq, problem.Lk, causal, problem.window))
    expected = attention_oracle(q[:, :, rows], k, v, mask=visible[rows])
    harness.validate(f"{name} at {problem}", out[-1:, -1:, rows], expected)


def compare(problem: Problem, qkv: list[torch.Tensor] | None = None) -> Row:
    q, k, v = qkv = qkv or inputs(problem)
    causal = problem.causal and "bottom_right"
    ours = partial(attention, q, k, v, causal=causal, window=problem.window)
    ways = torch_ways(q, k, v, problem.causal, problem.window)
    way = harness.fastest(ways)
    calls: dict[str, Call] = {"attnlab": ours, "torch": ways[way]}
    for name, call in calls.items():
        validate(name, call(), qkv, problem)
    times = harness.time_calls(calls)
    return {
        "problem": str(problem),
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "called_as": way,
        "over_torch": harness.speed_ratio(times["attnlab"], times["torch"]),
    }


def is_long(row: Row) -> bool:
    return bool(max(times[1] for times in row["seconds"].values()) > SHORTEST_SECONDS)
