"""Block-sparse attention as students get it wrong."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from attnlab.oracles.attention import visible_keys
from attnlab_grader.exercises import inference
from attnlab_grader.exercises.attention.formula import Attention
from attnlab_grader.exercises.attention.mistakes import FORMULAS
from attnlab_grader.exercises.block_sparse.problem import as_dense, spread
from attnlab_grader.exercises.builders import values_of
from attnlab_grader.exercises.model import Case, Cause, Mistake, Outputs, Symptom


def _misread(
    name: str, sentence: str, *changes: Callable[[np.ndarray, int], np.ndarray]
) -> Mistake:
    """Each change takes the mask and the size of a group, and gives the mask as it was read."""

    def outputs(case: Case) -> Iterator[Outputs]:
        blocks, k = (values_of(case.arguments[name]) for name in ("block_mask", "k"))
        for change in changes:
            read = np.broadcast_to(change(blocks, blocks.shape[1] // k.shape[1]), blocks.shape)
            yield as_dense(case, read).but()

    return Mistake(Cause(name, sentence), outputs)


def _causal(cause: Cause, limits: Callable[[Case, int, int], list[np.ndarray]]) -> Mistake:
    def outputs(case: Case) -> Iterator[Outputs]:
        a, active = as_dense(case), spread(values_of(case.arguments["block_mask"]), case)
        for limit in limits(case, *active.shape[2:]) if a.causal else ():
            yield a.but(visible=active & limit)

    return Mistake(cause, outputs)


def _causal_by_block(case: Case, lq: int, lk: int) -> list[np.ndarray]:
    seen = visible_keys(lq, lk, case.options["causal"])
    for axis, tile in enumerate(("tile_q", "tile_k")):
        seen = np.logical_or.reduceat(seen, np.arange(0, (lq, lk)[axis], case.options[tile]), axis)
    return [spread(seen[None, None], case)]


def _first_query_decides(case: Case, lq: int, lk: int) -> list[np.ndarray]:
    seen, options = visible_keys(lq, lk, case.options["causal"]), case.options
    first_query = np.arange(lq) // options["tile_q"] * options["tile_q"]
    return [seen & seen[first_query][:, np.arange(lk) // options["tile_k"] * options["tile_k"]]]


def _empty_rows(a: Attention) -> Iterator[Outputs]:
    empty = ~a.visible.any(3, keepdims=True)
    yield a.apply(np.where(empty, np.nan, a.probs))
    yield a.but(visible=a.visible | empty)
    yield a.apply(np.where(empty, 1 / a.k.shape[2], a.probs))


def _softmax_per_block(a: Attention) -> Iterator[Outputs]:
    block = np.arange(a.k.shape[2]) // a.tile
    probs = sum(replace(a, visible=a.visible & (block == n)).probs for n in range(block[-1] + 1))
    yield a.apply(np.asarray(probs))
    yield a.apply(probs / np.maximum(np.sum(probs, 3, keepdims=True), 1e-30))


def _last_block_only(a: Attention) -> Iterator[Outputs]:
    block = np.arange(a.k.shape[2]) // a.tile
    yield a.but(visible=a.visible & (block == (block * a.visible).max(3, keepdims=True)))


def _whole_blocks_only(a: Attention) -> Iterator[Outputs]:
    keys = np.arange(a.k.shape[2])
    yield a.but(visible=a.visible & (keys < len(keys) // a.tile * a.tile))


def _square_transposed(blocks: np.ndarray, group: int) -> np.ndarray:
    return blocks.swapaxes(2, 3) if blocks.shape[2] == blocks.shape[3] else blocks


_OWN = [
    (
        Cause(
            "ragged",
            "The last block of keys is left out when it is shorter than the others. There are "
            "ceil(Lk / tile_k) blocks: block_mask.shape[3].",
        ),
        _whole_blocks_only,
    ),
    (FORMULAS["empty-row"][0], _empty_rows),
    (
        Cause(
            "softmax-per-block",
            "Each block is normalised by itself. One softmax spans all of a query's active blocks.",
        ),
        _softmax_per_block,
    ),
    (
        Cause(
            "state-forgotten",
            "The output is attention over the last active block alone. Carry each query's maximum, "
            "sum and output from one active block to the next.",
        ),
        _last_block_only,
    ),
    *(FORMULAS[name] for name in ("mask-zero-score", "mask-after-softmax", "max-over-hidden")),
]

MISTAKES: list[Mistake | Symptom] = [
    _misread(
        "dense",
        "This is dense attention: the block mask is ignored. Skip each block where it is false.",
        lambda blocks, group: np.array(True),
    ),
    _misread(
        "mask-inverted",
        "The mask is read the wrong way round. True means that a block is active.",
        lambda blocks, group: ~blocks,
    ),
    _misread(
        "mask-transposed",
        "The mask's last two indices are swapped. The block of queries comes first, and then the "
        "block of keys.",
        _square_transposed,
    ),
    _misread(
        "stops-at-gap",
        "The loop over blocks ends at the first inactive one. Later ones may be active: use "
        "continue, not break.",
        lambda blocks, group: np.logical_and.accumulate(blocks, 3),
    ),
    _misread(
        "first-mask-only",
        "Every batch or head uses the first one's mask. Index it with b and h.",
        lambda blocks, group: blocks[:1],
        lambda blocks, group: blocks[:, :1],
        lambda blocks, group: blocks[:1, :1],
    ),
    _misread(
        "mask-by-kv-head",
        "The mask is indexed by the KV head. Each query head has its own: use h.",
        lambda blocks, group: blocks[:, np.arange(blocks.shape[1]) // group],
    ),
    _causal(FORMULAS["causal-ignored"][0], lambda case, lq, lk: [np.array(True)]),
    _causal(
        FORMULAS["causal-alignment"][0],
        lambda case, lq, lk: [visible_keys(lq, lk, form) for form in ("top_left", "bottom_right")],
    ),
    _causal(
        Cause(
            "causal-by-block",
            "The causal rule is applied to whole blocks only. In a block that the diagonal "
            "crosses, each query has its own last key.",
        ),
        _causal_by_block,
    ),
    _causal(
        Cause(
            "block-dropped",
            "A block is dropped for all its queries when the first sees none of its keys. Later "
            "queries may see some: skip it for that query alone, with continue and not break.",
        ),
        _first_query_decides,
    ),
    *inference.borrowed([*_OWN, *inference.COMMON, *inference.rescaling_mistakes()], as_dense),
    inference.NEARLY_RIGHT,
]
