"""The public case families. Each adds one difficulty to the basic case, and no other."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from attnlab_grader.exercises.attention.prefill import Prefill
from attnlab_grader.exercises.model import Case, Family
from attnlab_grader.exercises.problem import Problem, Qkv


def _ramp(first: float, last: float, length: int = 288) -> Prefill:
    """Long enough to span several tiles of any size that a student might fix."""

    def data(problem: Problem, rng: np.random.Generator) -> Qkv:
        q = np.resize([1.0, 0.5, 0.25], length)
        k = np.linspace(first, last, length).round(1)
        shape = (1, 1, length, 1)
        return q.reshape(shape), k.reshape(shape), rng.standard_normal(shape)

    about = f"scores run from {first:g} to {last:g}"
    return Prefill(Lq=length, Lk=length, D=1, Dv=1, tile_q=32, tile_k=32, data=data, about=about)


def sized(length: int, size: int = 4, **settings: Any) -> Prefill:
    return Prefill(**{"Lq": length, "Lk": length, "D": size, "Dv": size, **settings})


_TWO_HEADS: dict[str, Any] = {"B": 2, "Hq": 2, "Hkv": 2}
_TWELVE_HEADS: dict[str, Any] = {"B": 3, "Hq": 4, "Hkv": 4}

# The name, summary, points, advice and problems of each family.
FAMILIES: list[tuple[str, str, int, str, list[Prefill]]] = [
    (
        "tiny",
        "one head, small enough to check by hand",
        1,
        "Something is wrong in every case. Work this one on paper, and compare what the kernel's "
        ".watch(...) shows for each line.",
        [
            Prefill.by_hand([1], [1], [3]),
            Prefill.by_hand([0, 1], [1, 0], [1, 3], tile_q=2, tile_k=2),
            Prefill.by_hand(
                [[1, 0], [0, 2]], [[1, 0], [1, 1]], [[1, 2], [4, 3]], tile_q=2, tile_k=2
            ),
            sized(4),
        ],
    ),
    (
        "heads",
        "different data in every batch and head, and on every call",
        1,
        "Index every tensor with b and h, and start each head's sums and maxima afresh.",
        [
            sized(2, 2, Hq=2, Hkv=2),
            sized(4, **_TWO_HEADS),
            sized(4, **_TWO_HEADS),
            sized(16, 8, tile_q=4, tile_k=8, **_TWELVE_HEADS),
        ],
    ),
    (
        "ragged",
        "odd lengths up to 263, which no tile divides; head sizes up to 256",
        1,
        "No size here is a round number. End each loop at the tensor's own size, and size each "
        "buffer from the shapes and the tiles.",
        [
            Prefill.by_hand([0, 0, 0], [0, 0, 0], [1, 1, 1], tile_q=2, tile_k=2),
            sized(5, 3, tile_q=2, tile_k=3),
            sized(7, 5, tile_q=16, tile_k=16),
            sized(37, 9, tile_q=8, tile_k=5),
            sized(3, 256),
            sized(1, 2),
            sized(263, 1, tile_q=64, tile_k=128),
        ],
    ),
    (
        "lengths",
        "Lq unlike Lk",
        1,
        "Lq and Lk differ here. Queries and outputs go up to Lq; keys, values and a row of scores "
        "go up to Lk.",
        [
            Prefill(Lq=2, Lk=6),
            Prefill(Lq=6, Lk=2, **_TWO_HEADS),
            Prefill(Lq=1, Lk=1056, tile_q=1, tile_k=32),
        ],
    ),
    (
        "value_size",
        "Dv unlike D",
        1,
        "D and Dv differ here. The dot product of q and k goes up to D; v and out go up to Dv.",
        [Prefill(D=4, Dv=2), Prefill(D=2, Dv=5, **_TWO_HEADS), Prefill(D=17, Dv=40)],
    ),
    (
        "strides",
        "NHD, slices with gaps, and a last stride that is not 1",
        2,
        "These tensors are not contiguous. Go through each tensor's own view, as in k(b, h, j, d), "
        "and never work out an offset from the shape.",
        [
            sized(4, 3, layout=layout, **_TWO_HEADS)
            for layout in ("NHD", "slices of larger tensors", "each tensor stored differently")
        ],
    ),
    (
        "extreme",
        "scores from -1e35 to 1e35",
        2,
        "exp overflows above 88 and gives 0 below -104. Subtract the largest score so far, "
        "starting from -INFINITY, before every exp.",
        [
            Prefill.by_hand([89], [1], [1]),
            Prefill.by_hand([-104], [1], [1]),
            Prefill.by_hand([88, 88, 88], [1, 1, 1], [1, 1, 1]),
            Prefill.by_hand([1, 1], [-104, 0], [1, 2]),
            Prefill.by_hand([1, -1], [300, 0], [1, 2]),
            Prefill.by_hand([1, -1], [200, 201], [1, 2]),
            Prefill.by_hand([1, -1], [1e35, 2e35], [1, 2]),
            _ramp(-900, 300),
            _ramp(900, -300),
        ],
    ),
    (
        "gqa",
        "fewer KV heads than query heads",
        3,
        "k and v have only Hkv heads. Query head h reads KV head h / (Hq / Hkv) of both.",
        [sized(2, 2, Hq=4, Hkv=2), sized(2, 2, Hq=2, Hkv=1), sized(4, B=2, Hq=6, Hkv=2)],
    ),
    (
        "scale",
        "opt.scale of any size and sign, and 0",
        2,
        "Multiply each dot product by opt.scale, once, before you take the maximum.",
        [
            Prefill.by_hand([1, 2], [1, 2], [1, 2], scale=0.5),
            Prefill.by_hand([1, 2], [1, 2], [1, 2], scale=-0.25),
            Prefill.by_hand([1, 2], [1, 2], [1, 2], scale=-1.0),
            sized(4, scale=0.0),
            sized(8, scale=2.5),
            Prefill.by_hand([1, 1], [0, 200], [1, 2], scale=-1.0, tile_q=2, tile_k=2),
        ],
    ),
    (
        "causal",
        "Causal::top_left: query i sees the keys j <= i, whatever their scores",
        3,
        "With Causal::top_left, query i sees the keys 0 to i, but never more than Lk of them. "
        "Leave the others out of the maximum, the sum and the output. A buffer that is used again "
        "still holds an earlier query's numbers.",
        [
            Prefill.by_hand([0, 0], [0, 0], [1, 2], causal="top_left"),
            Prefill.by_hand([0, 0], [0, 0, 0], [1, 2, 3], causal="top_left"),
            sized(8, causal="top_left", tile_q=4, **_TWO_HEADS),
            Prefill(Lq=8, Lk=4, causal="top_left", tile_k=4),
            Prefill.by_hand([1, 1], [0, 300], [1, 2], causal="top_left", tile_q=2, tile_k=2),
            Prefill.by_hand([1, 1], [-1e35, 0], [1, 2], causal="top_left", tile_q=2, tile_k=2),
            sized(160, 1, causal="top_left", tile_q=32, tile_k=16),
        ],
    ),
    (
        "bottom_right",
        "Causal::bottom_right: j <= i + Lk - Lq; a query that sees no key gives zeros",
        3,
        "With Causal::bottom_right, query i sees the keys 0 to i + Lk - Lq. If Lq > Lk that is "
        "none for the first queries, whose outputs are 0.",
        [
            Prefill.by_hand([0, 0], [0, 0, 0], [1, 2, 3], causal="bottom_right"),
            Prefill.by_hand([0, 0, 0], [0, 0], [1, 2], causal="bottom_right"),
            Prefill.by_hand(
                [1, 1], [0, 0, 300], [1, 2, 3], causal="bottom_right", tile_q=2, tile_k=3
            ),
            Prefill(Lq=4, Lk=10, causal="bottom_right", **_TWO_HEADS),
            Prefill(Lq=12, Lk=6, causal="bottom_right", tile_q=4),
            Prefill(Lq=48, Lk=160, D=2, Dv=2, causal="bottom_right", tile_q=24, tile_k=32),
        ],
    ),
]


def cases(
    problems: list[Prefill], has_probs: bool, tiled: bool, rng: np.random.Generator
) -> Iterator[Case]:
    for problem in problems:
        yield replace(problem, has_probs=has_probs, is_tiled=tiled).case(int(rng.integers(2**63)))


def families(
    *,
    has_probs: bool,
    tiled: bool,
    more_problems: Mapping[str, list[Prefill]] | None = None,
    more_advice: Mapping[str, str] | None = None,
) -> list[Family]:
    """An exercise may add to a family, by its name."""
    return [
        Family(
            name,
            summary,
            points,
            partial(cases, problems + (more_problems or {}).get(name, []), has_probs, tiled),
            advice + (more_advice or {}).get(name, ""),
        )
        for name, summary, points, advice, problems in FAMILIES
    ]
