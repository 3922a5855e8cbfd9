"""The backward pass of dense attention, with the forward pass's results among its inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from attnlab.oracles.attention import (
    attention_gradients,
    attention_parts,
    per_query_head,
    sum_of_groups,
    visible_keys,
)
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.attention.prefill import Prefill
from attnlab_grader.exercises.builders import EPSILON, random_floats
from attnlab_grader.exercises.layouts import HND, NHD, laid_out
from attnlab_grader.exercises.model import Case, Cause, Expected
from attnlab_grader.exercises.problem import ByHand, weight_error

# In the order of the arguments. No tensor is stored as another of its shape is.
_MIXED = [
    *((NHD, 0), ("swapped", 0), (HND, 2), ("swapped", 1), ("reversed", 0)),
    *((HND, 1), ("reversed", 1), (NHD, 1), ("reversed", 2), (HND, 3)),
]
_AXES = {"dv": ("b", "h_kv", "j", "d"), "dk": ("b", "h_kv", "j", "d"), "dq": ("b", "h", "i", "d")}
OUTPUTS = tuple(_AXES)
_FEW = 3  # rows, which fit in any tile

_CAUSES = {
    "shared-maximum": "This goes away when all queries have scores of one size. Either lse is "
    "another query's, or an exp is taken before lse is subtracted.",
    "across-heads": "This goes away with B = 1 and one head. An index b or h is missing, perhaps "
    "on lse or the row terms, or an accumulator is not cleared for each head.",
    "across-key-tiles": "This goes away when one tile holds all the keys. Either dq is overwritten "
    "by each tile of keys, where it should be added to, or j and j - j0 are mixed up.",
    "across-query-tiles": "This goes away when one tile holds all the queries. Either dk and dv "
    "are overwritten by each tile of queries, or i and i - i0 are mixed up.",
    "group": "This goes away when each query head has a KV head of its own. k, v, dk and dv take "
    "the head h / (Hq / Hkv), and every head of a group adds to the same rows of dk and dv.",
    "value-size": "This goes away when Dv equals D. q, k, dq and dk have D columns. v, out, d_out "
    "and dv have Dv, and so do the dot products for dP and the row term.",
    "head-size": "This goes away when D and Dv are small. A row can be longer than a warp.",
    "mask": "This goes away without the mask. A hidden pair adds nothing, but the gradients of "
    "queries that see no key, and of keys that no query sees, must still be set to 0.",
    "lengths": "This goes away when Lq equals Lk. One of them is used for the other.",
}


def _tolerances(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, probs: np.ndarray, d_out: np.ndarray, scale: float
) -> tuple[np.ndarray, ...]:
    """Of dq, dk and dv: the same sums over each term's size, times its rounding error."""
    hq, hkv = q.shape[1], k.shape[1]
    terms = q.shape[2] * hq // hkv + v.shape[3]
    errors = probs * (weight_error(q, k, scale) + 4 * EPSILON * terms**0.5)
    d_probs = abs(d_out) @ abs(per_query_head(v, hq)).swapaxes(2, 3)
    d_scores = abs(scale) * errors * (d_probs + (probs * d_probs).sum(3, keepdims=True))
    dk, dv = d_scores.swapaxes(2, 3) @ abs(q), errors.swapaxes(2, 3) @ abs(d_out)
    return d_scores @ abs(per_query_head(k, hq)), sum_of_groups(dk, hkv), sum_of_groups(dv, hkv)


@dataclass(frozen=True)
class Backward(Prefill):
    on_device: bool = False  # so the answer chooses its tiles, and is given scratch

    def case(self, seed: int) -> Case:
        rng, scale = np.random.default_rng(seed), self.exact_scale
        q, k, v = self.draw(rng)
        out, probs, lse = attention_parts(q, k, v, causal=self.causal, scale=scale)
        d_out = random_floats(rng, *out.shape)
        description = self.describe(**self._tiles)
        if isinstance(self.data, ByHand):
            d_out = np.arange(1, out.size + 1, dtype=np.float32).reshape(out.shape)
            description += f", d_out={d_out[0, 0].squeeze().astype(int).tolist()}"

        truth = q, k, v, probs, d_out, scale
        both = zip(attention_gradients(*truth), _tolerances(*truth), strict=True)
        expected = {
            name: Expected(values, tolerance + 1e-9, _AXES[name])
            for name, (values, tolerance) in zip(("dq", "dk", "dv"), both, strict=True)
        }
        arrays = {"q": q, "k": k, "v": v, "out": out.astype(np.float32)}
        arrays |= {"lse": lse.astype(np.float32), "d_out": d_out}
        arrays |= {name: poisoned(each.values.shape) for name, each in expected.items()}
        arrays |= {"delta": poisoned(lse.shape)} if self.on_device else {}
        return Case(
            description,
            laid_out(arrays, self.layout, _MIXED),
            expected,
            self.options,
            device_bytes=d_out[probs.any(3)].nbytes,
            needed=self._needed,
            **self.variations(seed),
        )

    @property
    def _tiles(self) -> dict[str, int]:
        return {} if self.on_device else {"tile_q": self.tile_q, "tile_k": self.tile_k}

    @property
    def _needed(self) -> dict[str, int]:
        """out and lse only save work."""
        visible = visible_keys(self.Lq, self.Lk, self.causal)
        queries = self.B * self.Hq * int(visible.any(1).sum())
        keys = self.B * self.Hkv * int(visible.any(0).sum())
        rows = {"q": queries * self.D, "d_out": queries * self.Dv}
        return rows | {"k": keys * self.D, "v": keys * self.Dv, "out": 0, "lse": 0}

    @property
    def traits(self) -> tuple[bool, ...]:
        """With one key, dq and dk are 0 whatever the inputs, which says little."""
        return *super().traits, self.Lk > 1

    def _changes(self) -> Iterator[tuple[str, dict[str, Any]]]:
        yield "group", {"Hkv": self.Hq}
        yield "mask", {"causal": False}
        if not self.is_random:
            return
        yield "value-size", {"Dv": self.D}
        if self.on_device:
            yield "head-size", {"D": min(self.D, 4), "Dv": min(self.Dv, 4)}
            yield "across-key-tiles", {"Lk": _FEW} if self.Lk > 8 else {}
            yield "across-query-tiles", {"Lq": _FEW} if self.Lq > 8 else {}
        yield "lengths", {"Lk": self.Lq}

    def own_difficulties(self) -> Iterator[tuple[Cause, Self]]:
        changed = [
            (Cause(name, _CAUSES[name]), replace(self, **change))
            for name, change in self._changes()
        ]
        yield changed[0]
        yield from () if self.on_device else super().own_difficulties()
        yield from changed[1:]

    def easier(self) -> Iterator[tuple[Cause, Self]]:
        for cause, problem in super().easier():
            yield Cause(cause.name, _CAUSES.get(cause.name, cause.sentence)), problem
