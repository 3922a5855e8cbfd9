"""The first step: the softmax's gradient, on a stored matrix of probabilities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from attnlab.oracles.attention import masked_softmax
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.builders import EPSILON, Sizes, floats_of, random_floats
from attnlab_grader.exercises.layouts import GAPS, HND, MIXED, laid_out
from attnlab_grader.exercises.model import (
    Budget,
    Case,
    Cause,
    Exercise,
    Expected,
    Mistake,
    Outputs,
    Probe,
    Reading,
)
from attnlab_grader.exercises.problem import family

_KEYS = Sizes(200, 260)


@dataclass(frozen=True)
class _Rows:
    rows: int
    Lk: int
    layout: str = HND
    is_masked: bool = False

    def case(self, seed: int) -> Case:
        rng, shape = np.random.default_rng(seed), (self.rows, self.Lk)
        visible = np.tri(*shape, -1 if self.is_masked else self.Lk, dtype=bool)
        p = masked_softmax(rng.standard_normal(shape), visible)[0].astype(np.float32)
        dp = random_floats(rng, *shape)
        terms = p.astype(np.float64) * dp
        ds = terms - p * terms.sum(1, keepdims=True)
        sizes = abs(terms) + p * abs(terms).sum(1, keepdims=True)
        tolerance = EPSILON * (16 + 4 * self.Lk**0.5) * sizes + 1e-12
        about = f"rows={self.rows}, Lk={self.Lk}", self.layout.removeprefix(HND)
        smaller = [replace(self, rows=self.rows // 2), replace(self, Lk=self.Lk // 2)]
        return Case(
            "; ".join(filter(None, (*about, "masked" * self.is_masked))),
            laid_out({"p": p, "dp": dp, "ds": poisoned(shape)}, self.layout),
            {"ds": Expected(ds, tolerance, ("i", "j"))},
            smaller=lambda: (less.case(seed) for less in smaller if less.rows and less.Lk > 1),
        )


def _wrong(name: str, sentence: str, ds: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Mistake:
    def outputs(case: Case) -> Iterator[Outputs]:
        yield {"ds": ds(floats_of(case.arguments["p"]), floats_of(case.arguments["dp"]))}

    return Mistake(Cause(name, sentence), outputs)


def _linear(probe: Probe, rng: np.random.Generator) -> Reading:
    def accesses(keys: int) -> int:
        return sum(probe(_Rows(2, keys).case(int(rng.integers(2**63)))).work_by_thread)

    keys = _KEYS.draw(rng)
    growth = accesses(4 * keys) / accesses(keys)
    return Reading(growth <= 6, f"{growth:.1f} times as many")


EXERCISE = Exercise(
    "softmax_backward",
    "15_backward",
    [
        family(
            "one_row",
            "one softmax",
            1,
            "ds[j] = p[j] * (dp[j] - delta), where delta is the sum of p * dp over the row.",
            [_Rows(1, 2), _Rows(1, 3), _Rows(1, 37)],
        ),
        family(
            "rows",
            "several rows, any strides, and probabilities of 0, even in a whole row",
            2,
            "Each row has a delta of its own. Go through the views, and never divide by p.",
            [
                _Rows(2, 2),
                _Rows(5, 3),
                _Rows(3, 4, GAPS),
                _Rows(3, 4, MIXED),
                _Rows(4, 4, HND, True),
            ],
        ),
    ],
    (
        "Score j changes every probability of its row. Which part of its gradient is the same for "
        "all the row's keys?",
        "That part is the mean of dp under the probabilities p. Find it in one loop over the row, "
        "and use it in a second.",
        "for each row i:\n"
        "    delta = the sum over j of p(i, j) * dp(i, j)\n"
        "    for each j: ds(i, j) = p(i, j) * (dp(i, j) - delta)",
    ),
    [
        Budget(
            "linear",
            f"from an Lk of {_KEYS} to 4 times that, the loads and stores grow at most 6 times",
            1,
            _linear,
            "The work grows with the square of Lk, as the Jacobian does. The sum over a row is the "
            "same for all its keys, so find it once.",
            ("one_row", "rows"),
        )
    ],
    [
        _wrong(
            "no-row-term",
            "This is p * dp. Raising one score lowers every other probability, so subtract the "
            "row term from dp.",
            lambda p, dp: p * dp,
        ),
        _wrong(
            "diagonal-only",
            "This is p * (1 - p) * dp, the diagonal of the Jacobian. A score also changes the "
            "other probabilities of its row.",
            lambda p, dp: p * (1 - p) * dp,
        ),
    ],
)
