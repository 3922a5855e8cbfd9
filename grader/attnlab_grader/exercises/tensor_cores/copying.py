"""Step 2: a swizzled tile, filled by cp.async."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from attnlab.backends.cuda.backend import CUDA
from attnlab.running.arguments import Strided
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.builders import floats_of, instances
from attnlab_grader.exercises.cuda_budgets import conflicts_of, costliest
from attnlab_grader.exercises.model import (
    Budget,
    Case,
    Cause,
    CudaProbe,
    Exercise,
    Expected,
    Family,
    Mistake,
    Outputs,
    Reading,
)
from attnlab_grader.exercises.tensor_cores.fragment_bugs import TILE, Move, moved, swizzle
from attnlab_grader.exercises.tensor_cores.products import ASSIGNMENT

Rng = np.random.Generator
_WARP_BYTES = 32 * 16


def _tile(rows: np.ndarray, first: int) -> np.ndarray:
    return np.pad(rows, [(0, TILE), (0, 0)])[first : first + TILE]


def _case(length: int, size: int, first: int, gap: int, rng: Rng) -> Case:
    rows = rng.integers(1, 1000, (length, size)).astype(np.float16)
    arguments = {
        "rows": Strided(rows, (size + gap, 1)),
        "first": first,
        "image": poisoned((TILE, size), "float16"),
    }
    image = Expected(moved(_tile(floats_of(rows), first), swizzle), 0.0, ("row", "place"))
    return Case(
        f"{length} rows, D={size}, first={first}, stride={size + gap}", arguments, {"image": image}
    )


def _cases(settings: list[tuple[int, int, int, int]], rng: Rng) -> Iterator[Case]:
    return (_case(*setting, rng) for setting in settings)


def _laid_out(moves: list[Move], case: Case) -> Iterator[Outputs]:
    tile = _tile(floats_of(case.arguments["rows"]), case.arguments["first"])
    return ({"image": moved(tile, move)} for move in moves)


def _from_the_top(case: Case) -> Iterator[Outputs]:
    yield {"image": moved(_tile(floats_of(case.arguments["rows"]), 0), swizzle)}


def _technique(probe: CudaProbe, rng: Rng) -> Reading:
    profile, tile_bytes = probe(_case(TILE, 128, 0, 0, rng)), TILE * 128 * 2
    loads = [line for line in profile.lines if (line.space, line.action) == ("global", "load")]
    requests = sum(line.global_requests for line in loads)
    sectors = sum(line.moved_bytes for line in loads) / tile_bytes
    conflicts = conflicts_of(profile)
    within = profile.async_bytes == tile_bytes and requests <= tile_bytes // _WARP_BYTES
    text = (
        f"{profile.async_bytes / tile_bytes:.0%} by cp.async, in {requests} requests that move "
        f"{sectors:.3g} times the tile; {conflicts.text}"
    )
    waste = costliest(profile, lambda line: line.moved_bytes - line.used_bytes)
    return Reading(within and sectors <= 1 and conflicts.within, text, conflicts.finding or waste)


STEP = Exercise(
    "mma_copy",
    ASSIGNMENT,
    [
        Family(
            "tile",
            "one whole tile, D = 64",
            1,
            partial(_cases, [(64, 64, 0, 0)]),
            "Chunk c of row r starts at element r * D + 8 * (c ^ (r % 8)) of the tile. Check that "
            "the source is not swizzled too, and that it counts in elements.",
        ),
        Family(
            "head_size",
            "D = 128, a later tile, and rows with gaps between them",
            1,
            partial(_cases, [(64, 128, 0, 0), (192, 64, 128, 0), (128, 128, 64, 24)]),
            "A row has D / 8 chunks. Take the source's address from the view, as &rows(first + "
            "row, 8 * chunk), and swizzle by the row within the tile.",
        ),
        Family(
            "ragged",
            "rows beyond the end become zeros, and are not read",
            1,
            partial(_cases, [(63, 64, 0, 0), (1, 64, 0, 0), (100, 128, 64, 8)]),
            "A row exists if first + row < rows.shape[0]. One that does not must still be written: "
            "with 0 as its fourth argument, cp.async reads nothing, and writes 16 bytes of zeros.",
        ),
    ],
    (
        "A tile is kTile * D / 8 chunks, and there are kThreads threads. Let neighbouring threads "
        "take neighbouring chunks of a row.",
        "Every chunk of the tile gets a cp.async, whether or not its row exists. Only the fourth "
        "argument differs: 16 or 0. finish_copies is three lines, and the barrier comes last.",
        "for n = threadIdx.x, below kTile * D / 8, by kThreads:\n"
        "    row = n / (D / 8); chunk = n % (D / 8)\n"
        "    cp.async [shared address of tile + swizzled(row, chunk)],\n"
        "             [&rows(first + row, 8 * chunk)], 16, first + row < length ? 16 : 0\n"
        "finish_copies: commit_group; wait_group 0; __syncthreads()",
    ),
    [
        Budget(
            "async",
            "at D = 128, the tile comes by cp.async, 16 bytes a lane, with no sector wasted and "
            "no bank conflict",
            1,
            _technique,
            "Use cp.async.cg with 16 bytes, and let neighbouring lanes take neighbouring chunks "
            "of one row.",
            ("tile", "head_size", "ragged"),
        )
    ],
    [
        Mistake(
            Cause("not-swizzled", "Every chunk is in its own place. It goes to chunk ^ (row % 8)."),
            partial(_laid_out, [lambda i, j: (i, j)]),
        ),
        Mistake(
            Cause(
                "swizzle-pattern",
                "The chunks are shuffled by another rule than chunk ^ (row % 8). The ^ applies to "
                "the number of the chunk, and the result is multiplied by 8 afterwards.",
            ),
            partial(
                _laid_out,
                [
                    lambda i, j: (i, j ^ (i % 4 * 8)),
                    lambda i, j: (i, j ^ (i * 8 % j.shape[1])),
                    lambda i, j: (i, (j - i % 8 * 8) % j.shape[1]),
                ],
            ),
        ),
        Mistake(
            Cause("first-ignored", "The copy starts at row 0. It must start at row `first`."),
            _from_the_top,
        ),
    ],
    backend=CUDA,
    instances=instances(
        "void mma_copy(View2<const T> rows, int first, View2<T> image, cudaStream_t stream)", "half"
    ),
)
