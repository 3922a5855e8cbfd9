"""SparQ in plain float64 arithmetic, a step at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attnlab.oracles.attention import masked_softmax, per_query_head


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """True at the `count` largest along the last axis. Ties go to the lower index."""
    return np.asarray(np.argsort(-values, kind="stable").argsort() < count)


def _lead(values: np.ndarray, count: int) -> float:
    """By what share of its size the last value that is chosen leads the first that is not."""
    if not 0 < count < values.shape[-1]:
        return np.inf
    ranked = -np.sort(-values)
    last, rival = ranked[..., count - 1], ranked[..., count]
    return float(((last - rival) / (last + 1e-30)).min(initial=np.inf))


@dataclass(frozen=True)
class SparqSteps:
    """q is [B, Hq, D], and k and v are HND. Each step is [B, Hq, ...], and uses the one before."""

    q: np.ndarray
    k: np.ndarray
    v: np.ndarray
    r: int
    top_k: int
    local: int = 0
    reallocate: bool = False
    v_mean: np.ndarray | None = None

    def shared(self, values: np.ndarray) -> np.ndarray:
        """Each head's values replaced by the sum over its group."""
        (b, hq, size), hkv = values.shape, self.k.shape[1]
        return per_query_head(values.reshape(b, hkv, hq // hkv, size).sum(2), hq)

    def dots(self, q: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("bhd,bhjd->bhj", q, per_query_head(self.k, q.shape[1])))

    @property
    def kept(self) -> tuple[int, int]:
        """How many positions are chosen, and how many of those are the last ones."""
        top_k = min(self.top_k or self.k.shape[2], self.k.shape[2])
        return top_k, min(self.local, top_k)

    def sizes(self) -> np.ndarray:
        return self.shared(abs(self.q))

    def components(self) -> np.ndarray:
        return largest(self.sizes(), self.r or self.q.shape[2])

    def tau(self) -> np.ndarray:
        kept = (abs(self.q) * self.components()).sum(2, keepdims=True)
        share = np.divide(kept, abs(self.q).sum(2, keepdims=True), kept * 0 + 1, where=kept > 0)
        return np.asarray(np.sqrt(self.q.shape[2] * share))

    def rough_scores(self) -> np.ndarray:
        return np.asarray(self.dots(self.q * self.components()) / self.tau())

    def estimates(self) -> np.ndarray:
        return masked_softmax(self.rough_scores(), np.array(True))[0]

    def wanted(self) -> np.ndarray:
        return self.shared(self.estimates())

    def positions(self) -> np.ndarray:
        is_local = np.arange(self.k.shape[2]) >= self.k.shape[2] - self.kept[1]
        return largest(np.where(is_local, np.inf, self._rank()), self.kept[0])

    def _rank(self) -> np.ndarray:
        """`wanted`, or its logarithm where it underflows: that is negative, and keeps its order."""
        wanted, scores = self.wanted(), self.rough_scores()
        if not (is_tiny := wanted < 1e-300).any():
            return wanted
        (b, hq, lk), hkv = scores.shape, self.k.shape[1]
        logs = scores - masked_softmax(scores, np.array(True))[1][..., None]
        summed = np.logaddexp.reduce(logs.reshape(b, hkv, hq // hkv, lk), axis=2)
        return np.where(is_tiny, per_query_head(summed, hq), wanted)

    def scores(self) -> np.ndarray:
        return np.asarray(self.dots(self.q) / np.sqrt(self.q.shape[2]))

    def weights(self) -> np.ndarray:
        return masked_softmax(self.scores(), self.positions())[0]

    def alpha(self) -> np.ndarray:
        return np.asarray((self.estimates() * self.positions()).sum(2, keepdims=True))

    def mean(self) -> np.ndarray:
        own = self.v.sum(2) / max(self.v.shape[2], 1)
        return per_query_head(own if self.v_mean is None else self.v_mean, self.q.shape[1])

    def out(self) -> np.ndarray:
        values = np.where(self.positions()[..., None], per_query_head(self.v, self.q.shape[1]), 0)
        exact: np.ndarray = np.einsum("bhj,bhjd->bhd", self.weights(), values)
        if not self.reallocate or self.kept[0] == self.k.shape[2]:
            return exact
        return np.asarray(self.alpha() * exact + (1 - self.alpha()) * self.mean())

    def margin(self) -> float:
        """The narrowest lead in either choice. Where it is tiny, float32 may choose otherwise."""
        top_k, local = self.kept
        contest = self.wanted()[..., : self.k.shape[2] - local]
        return min(_lead(self.sizes(), self.r), _lead(contest, top_k - local))


def sparq_oracle(
    q: Any,
    k: Any,
    v: Any,
    *,
    r: int,
    top_k: int,
    local: int = 0,
    reallocate: bool = False,
    v_mean: Any = None,
    layout: str = "HND",
) -> Any:
    """`attnlab.sparq` on torch tensors, slowly and with a float64 result."""
    import torch

    from attnlab.oracles.sparq_validation import check_settings, checked_hnd, checked_mean

    check_settings(r, top_k, local)
    q, k, v = checked_hnd(q, k, v, layout)
    mean = None if v_mean is None else checked_mean(v_mean, v, layout).detach().double().numpy()
    q, k, v = (tensor.detach().double().numpy() for tensor in (q[:, :, 0], k, v))
    out = SparqSteps(q, k, v, r, top_k, local, reallocate, mean).out()
    return torch.from_numpy(out).unsqueeze(2 if layout == "HND" else 1)
