"""Sums as students get them wrong."""

from collections.abc import Callable, Iterator

import numpy as np

from attnlab_grader.exercises.builders import values_of, wrapped_to_int32
from attnlab_grader.exercises.model import Case, Cause, Mistake, Outputs


def _wrong_sum(name: str, sentence: str, sums: Callable[[np.ndarray], list]) -> Mistake:
    def outputs(case: Case) -> Iterator[Outputs]:
        diagonal = values_of(case.arguments["matrix"]).diagonal()
        wide = diagonal.astype(np.int64 if diagonal.dtype == np.int32 else np.float64)
        yield from (dict.fromkeys(case.expected, np.array(value)) for value in sums(wide))

    return Mistake(Cause(name, sentence), outputs)


_BLOCK_SIZES = (64, 128, 256, 512, 1024)
MISTAKES = [
    _wrong_sum(
        "int-overflow",
        "The sum is held in an int somewhere. Use Sum<T> for every partial sum: in registers, in "
        "shared memory, and in the shuffles.",
        lambda x: [wrapped_to_int32(int(x.sum()))],
    ),
    _wrong_sum(
        "float-truncated",
        "A float passes through an integer. Use Sum<T> for every partial sum.",
        lambda x: [np.trunc(x).sum(), np.trunc(x.sum())],
    ),
    _wrong_sum(
        "partial-warp",
        "Only some lanes reach a warp's sum. The distances must be 16, 8, 4, 2 and 1.",
        lambda x: [x[:: 2**k].sum() for k in range(1, 6)] + [x[np.arange(len(x)) % 32 < 16].sum()],
    ),
    _wrong_sum(
        "first-warp-only",
        "Only the first warp of each block reaches the total. Each warp must leave its sum in "
        "shared memory for one of them to add up.",
        lambda x: [x[np.arange(len(x)) % size < 32].sum() for size in _BLOCK_SIZES],
    ),
    _wrong_sum(
        "last-block-missing",
        "The entries of the last, part-full block are missing. Round the number of blocks up.",
        lambda x: [x[: len(x) // size * size].sum() for size in _BLOCK_SIZES if len(x) > size],
    ),
    _wrong_sum(
        "counted-repeatedly",
        "The total is a whole multiple of the trace. One thread of a block must do the atomic, and "
        "each entry must belong to one thread of the grid.",
        lambda x: [x.sum() * times for times in (2, 3, 4, 8, 16, 32, *_BLOCK_SIZES)],
    ),
]
