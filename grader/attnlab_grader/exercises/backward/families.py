"""Each difficulty is a family for dv, one for dk and one for dq, which share their calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from attnlab_grader.exercises.backward.problem import OUTPUTS, Backward
from attnlab_grader.exercises.layouts import GAPS, MIXED, NHD
from attnlab_grader.exercises.model import Family
from attnlab_grader.exercises.problem import family

BASICS = tuple(f"{output}{kind}" for kind in ("", "_tiles", "_gqa") for output in OUTPUTS)

_FORMULAS = {
    "dv": "dv[j] is the sum over i of P[i][j] * d_out[i], with P = exp(score - lse[i]).",
    "dk": "dk[j] is scale times the sum over i of dS[i][j] * q[i], with dS = P * (dP - delta[i]).",
    "dq": "dq[i] is scale times the sum over j of dS[i][j] * k[j], with dS = P * (dP - delta[i]).",
}
_HEADS: dict[str, Any] = {"B": 2, "Hq": 2, "Hkv": 2}
_WHOLE: dict[str, Any] = {"tile_q": 2, "tile_k": 2}

# The name's ending, the summary, the advice and the problems.
_KINDS: list[tuple[str, str, str, list[Backward]]] = [
    (
        "",
        "whole tiles, several heads, any scale, and scores of up to 300",
        "{formula}",
        [
            Backward.by_hand([1], [0, 1], [0, 2], tile_k=2),
            Backward.by_hand([1, 2], [1, 0], [1, 3], scale=0.5, **_WHOLE),
            Backward(),
            Backward(**_HEADS),
            Backward(B=3, Hq=2, Hkv=2, Lq=8, Lk=8, D=3, Dv=3, tile_q=4, scale=-1.5),
            Backward(scale=0.0),
            Backward.by_hand([1, -1], [299, 300], [1, 2], **_WHOLE),
        ],
    ),
    (
        "_tiles",
        "ragged tiles; Lq unlike Lk; Dv unlike D, up to {size}",
        "{output} is wrong only at awkward sizes. End each loop at its own tensor's size.",
        [
            Backward(Lq=2, Lk=6),
            Backward(Lq=6, Lk=2, **_HEADS),
            Backward(D=4, Dv=2),
            Backward(D=2, Dv=5),
            Backward(Lq=5, Lk=5, D=3, Dv=3, tile_k=3),
            Backward(Lq=7, Lk=3, tile_q=16, tile_k=16),
            Backward(Lq=37, Lk=41, D=2, Dv=2, tile_q=8, tile_k=5),
            Backward(Lq=3, Lk=263, D=1, Dv=1, tile_q=64, tile_k=128),
            Backward(Lq=263, Lk=2, D=1, Dv=1, tile_q=128, tile_k=64),
            Backward(Lq=3, Lk=3, D=33, Dv=64),
            Backward(Lq=3, Lk=3, D=64, Dv=35),
        ],
    ),
    (
        "_strides",
        "NHD, slices with gaps, and other strides for every tensor",
        "{output} is wrong when the tensors are not contiguous. Go through each one's own view.",
        [Backward(D=3, Dv=3, layout=layout, **_HEADS) for layout in (NHD, GAPS, MIXED)],
    ),
    (
        "_gqa",
        "fewer KV heads than query heads",
        "{output} is wrong under GQA. k, v, dk and dv take the head h / (Hq / Hkv).",
        [
            Backward(Hq=2, Lq=2, Lk=2, D=2, Dv=2),
            Backward(Hq=4, Hkv=2, Lq=2, Lk=2, D=2, Dv=2),
            Backward(B=2, Hq=6, Hkv=2),
        ],
    ),
    (
        "_causal",
        "both causal forms, with queries that see no key and keys that no query sees",
        "{output} is wrong under a mask. Skip a pair unless j <= i (top_left) or j <= i + Lk - Lq "
        "(bottom_right), and set every row, seen or not.",
        [
            Backward.by_hand([1, 2], [1, 0], [1, 2], causal="top_left"),
            Backward.by_hand([1, 2], [1, 0, 1], [1, 2, 4], causal="top_left"),
            Backward.by_hand([1, 2], [1, 0, 1], [1, 2, 4], causal="bottom_right"),
            Backward.by_hand([1, 2, 1], [1, 0], [1, 2], causal="bottom_right"),
            Backward.by_hand([1, 0.01], [1, 200], [1, 2], causal="top_left", **_WHOLE),
            Backward(Lq=8, Lk=8, causal="top_left", tile_q=4, **_HEADS),
            Backward(Lq=8, Lk=4, causal="top_left", tile_k=4),
            Backward(Lq=12, Lk=6, causal="bottom_right", tile_q=4),
            Backward(Lq=6, Lk=72, D=1, Dv=1, causal="top_left", tile_k=8),
            Backward(Lq=72, Lk=72, D=1, Dv=1, causal="top_left", tile_q=12, tile_k=8),
            Backward(Lq=36, Lk=136, D=1, Dv=1, causal="bottom_right", tile_q=12, tile_k=8),
            Backward(Lq=136, Lk=36, D=1, Dv=1, causal="bottom_right", tile_q=8, tile_k=12),
        ],
    ),
]


def families(
    size: int, more: Mapping[str, Sequence[Backward]], on_device: bool = False
) -> list[Family]:
    """`size` is the largest head size. `more` adds problems, by a name's ending."""
    found = []
    for ending, summary, advice, problems in _KINDS:
        own = [replace(p, on_device=on_device) for p in (*problems, *more.get(ending, ()))]
        shared = family("", summary.format(size=size), 1, "", own)
        for output in OUTPUTS:
            found.append(
                replace(
                    shared,
                    name=output + ending,
                    summary=shared.summary if output == OUTPUTS[0] else f"the same, for {output}",
                    advice=advice.format(output=output, formula=_FORMULAS[output]),
                    output=output,
                )
            )
    return found
