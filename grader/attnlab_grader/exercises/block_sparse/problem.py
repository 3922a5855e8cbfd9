"""One block-sparse problem, and the case that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from attnlab.oracles.attention import visible_keys
from attnlab.running.arguments import Strided
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.attention.formula import Attention
from attnlab_grader.exercises.builders import floats_of, narrowed, values_of
from attnlab_grader.exercises.layouts import laid_out
from attnlab_grader.exercises.model import Case, Cause, Expected
from attnlab_grader.exercises.problem import ByHand, Problem, output_tolerance

_SHOWN_BLOCKS = 24
_RAGGED = Cause(
    "ragged",
    "This goes away when the block sizes divide Lq and Lk. The last block of each is shorter: end "
    "it at the length, and do not leave it out.",
)
_UNEQUAL = Cause(
    "unequal-blocks",
    "This goes away when the blocks are square. tile_q and tile_k are mixed up: the mask's rows "
    "are tile_q queries tall, and its columns tile_k keys wide.",
)
_ROWS = Cause(
    "across-query-blocks",
    "This goes away with a single block of queries. Either the maxima, sums and outputs are not "
    "reset for each block of queries, or i, i - i0 and the mask's row are mixed up.",
)


def spread(blocks: np.ndarray, case: Case) -> np.ndarray:
    """A block mask as a mask of single scores."""
    lq, lk = (values_of(case.arguments[name]).shape[2] for name in "qk")
    rows, columns = np.arange(lq) // case.options["tile_q"], np.arange(lk) // case.options["tile_k"]
    return np.asarray(blocks[:, :, rows][..., columns])


def as_dense(case: Case, blocks: np.ndarray | None = None) -> Attention:
    q, k, v = (floats_of(case.arguments[name]) for name in "qkv")
    blocks = values_of(case.arguments["block_mask"]) if blocks is None else blocks
    scale, causal, tile = (case.options[name] for name in ("scale", "causal", "tile_k"))
    visible = spread(blocks, case) & visible_keys(q.shape[2], k.shape[2], causal)
    return Attention(q, k, v, scale, causal, tile, visible)


@dataclass(frozen=True)
class Blocks(Problem):
    Lq: int = 6
    Lk: int = 6
    mask: Sequence[Sequence[int]] | None = None  # for every batch and head, with strides of 0

    lengths_shown = ("Lq", "Lk")

    def _random_mask(self, rng: np.random.Generator) -> np.ndarray:
        """Each row has an active block, and an inactive one if there is room."""
        shape = self.B, self.Hq, -(-self.Lq // self.tile_q), -(-self.Lk // self.tile_k)
        rank = rng.random(shape).argsort(3)
        return np.asarray(rank <= rng.integers(max(shape[3] - 1, 1), size=(*shape[:3], 1)))

    def case(self, seed: int) -> Case:
        rng = np.random.default_rng(seed)
        q, k, v = self.draw(rng)
        blocks = self._random_mask(rng)
        arrays = {"q": narrowed(q, self.dtype), "k": k, "v": v, "block_mask": blocks}
        arguments = laid_out(arrays | {"out": poisoned((*q.shape[:3], self.Dv))}, self.layout)
        if self.mask:
            blocks = np.broadcast_to(np.array(self.mask, bool), blocks.shape)
            arguments["block_mask"] = Strided.of(blocks)
        a = as_dense(Case("", arguments, {}, self.options))
        tolerance = output_tolerance(a.q, a.k, a.v, a.probs, self.exact_scale)
        shown = (blocks[0, 0] if self.mask else blocks.squeeze()).astype(int)
        mask = shown.tolist() if shown.size <= _SHOWN_BLOCKS else None
        seen_keys = int(a.visible.reshape(self.B, self.Hkv, -1, self.Lk).any(2).sum())
        return Case(
            self.describe(tile_q=self.tile_q, tile_k=self.tile_k, block_mask=mask),
            arguments,
            {"out": Expected(a.apply(a.probs)["out"], tolerance, ("b", "h", "i", "d"))},
            self.options,
            **self.variations(seed),
            needed={"q": 0, "k": seen_keys * self.D, "v": seen_keys * self.Dv, "block_mask": 1},
        )

    @property
    def traits(self) -> tuple[bool, ...]:
        return *super().traits, self.is_ragged, self.Lk > self.tile_k, self.Lq == self.Lk

    @property
    def size_groups(self) -> list[list[str]]:
        """A mask that is written out fixes the lengths."""
        return super().size_groups[len(self.lengths_shown) if self.mask else 0 :]

    def own_difficulties(self) -> list[tuple[Cause, Self]]:
        """With the blocks of the same mask."""
        rows, columns = -(-self.Lq // self.tile_q), -(-self.Lk // self.tile_k)
        whole = replace(self, Lq=rows * self.tile_q, Lk=columns * self.tile_k)
        square = replace(whole, tile_k=self.tile_q, Lk=columns * self.tile_q)
        if self.causal:
            return []
        simpler = [(_RAGGED, whole), (_UNEQUAL, square)] if self.is_random else []
        if rows == 1 or self.B * self.Hq > 1:
            return simpler
        # The last row of the mask alone, which is where leftovers would show.
        data = self.data
        if isinstance(data, ByHand):
            data = replace(data, q=data.q[-self.tile_q :])
        last = replace(self, Lq=self.tile_q, mask=self.mask and self.mask[-1:], data=data)
        return [*simpler, (_ROWS, last)] if self.mask and self == whole else simpler
