"""top_indices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attnlab.oracles.sparq import largest
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.builders import values_of
from attnlab_grader.exercises.layouts import GAPS, HND, laid_out
from attnlab_grader.exercises.model import (
    Case,
    Cause,
    Exercise,
    Expected,
    Mistake,
    Outputs,
    Symptom,
)
from attnlab_grader.exercises.problem import STRIDES, family

_SHOWN_VALUES = 16
TIES = Cause(
    "ties",
    "Of equal values the higher index is chosen. The lower one must win. If your comparison looks "
    "only at values, equal ones end up in any order: compare their indices too.",
)


def _top(values: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero(largest(values, count))


@dataclass(frozen=True)
class Choice:
    values: Sequence[float] | int  # or how many to draw
    count: int
    levels: int = 0  # if not 0, so few different values that many are equal
    layout: str = HND

    def case(self, seed: int) -> Case:
        rng, n = np.random.default_rng(seed), self.values
        drawn = n
        if isinstance(n, int):
            drawn = (
                rng.integers(self.levels, size=n) if self.levels else rng.permutation(n)
            ).tolist()
        values = np.array(drawn, np.float32)
        shown = ", ".join(f"{x:.8g}" for x in values)
        about = f"values=[{shown}]" if len(values) <= _SHOWN_VALUES else f"n={len(values)}"

        def smaller() -> Iterator[Case]:
            if isinstance(n, int) and n > 2:
                yield replace(self, values=n // 2, count=max(self.count // 2, 1)).case(seed)

        return Case(
            f"{about}, count={self.count}" + f"; {self.layout}" * (self.layout != HND),
            laid_out({"values": values, "chosen": poisoned((self.count,), "int32")}, self.layout),
            {"chosen": Expected(_top(values, self.count), axes=("i",))},
            smaller=smaller,
        )


def _mistake(cause: Cause, formula: Callable[[np.ndarray, int], np.ndarray]) -> Mistake:
    def outputs(case: Case) -> Iterator[Outputs]:
        values, chosen = map(values_of, case.arguments.values())
        yield {"chosen": formula(values, len(chosen))}

    return Mistake(cause, outputs)


_MISTAKES: list[Mistake | Symptom] = [
    _mistake(
        Cause(
            "first-indices",
            "The result is always 0, 1, 2 and so on. Either the values are never compared, or the "
            "last sort covers all the indices, and not just the chosen ones.",
        ),
        lambda x, count: np.arange(count),
    ),
    _mistake(
        Cause("smallest", "The smallest values are chosen: the comparison is the wrong way round."),
        lambda x, count: _top(-x, count),
    ),
    _mistake(
        Cause("magnitude", "Values are compared by their size. Here -5 is less than 1."),
        lambda x, count: _top(abs(x), count),
    ),
    _mistake(TIES, lambda x, count: len(x) - 1 - _top(x[::-1], count)[::-1]),
    Symptom(
        Cause("order", "The right indices are chosen, but not in rising order. Sort them last."),
        lambda case, got: np.array_equal(np.sort(got["chosen"]), case.expected["chosen"].values),
    ),
    Symptom(
        Cause(
            "repeated",
            "An index is chosen twice. No value, not even -INFINITY, can mark one as taken, since "
            "the input may hold that value too: keep a flag for each, or work on the indices.",
        ),
        lambda case, got: len(set(got["chosen"])) < len(got["chosen"]),
    ),
]

EXERCISE = Exercise(
    "top_indices",
    "12_sparq",
    [
        family(
            "tiny",
            "a few different values",
            1,
            "printf your indices, and compare them with the values above.",
            [Choice([1, 3, 2], 1), Choice([2, 1, 3], 2), Choice([4, 1, 5, 9, 2, 6], 3)],
        ),
        family(
            "sizes",
            "n up to 3,001, and any count from 1 to n",
            2,
            "count may be 1, or all n. Size each buffer from the shapes.",
            [Choice(1, 1), Choice(7, 7), Choice(7, 6), Choice(300, 131), Choice(3001, 17)],
        ),
        family(
            "signs",
            "negative and infinite values, and ones that differ in the last bit",
            2,
            "Values may be negative or infinite, so no starting value is below them all. Compare "
            "them exactly, with no allowance for rounding.",
            [
                Choice([-5, 1, -2], 2),
                Choice([-3, -1, -2], 1),
                Choice([-np.inf, 0, np.inf], 3),
                Choice([-np.inf, -3e38, 1], 2),
                Choice([1, 1.0000001, 0.99999994], 1),
            ],
        ),
        family(
            "ties",
            "of equal values, the lower index is chosen",
            2,
            "std::sort and std::nth_element leave equal values in any order. Make the comparison "
            "itself break ties, by the index. Compare with ==, as infinity minus infinity is NaN.",
            [
                Choice([7, 7], 1),
                Choice([1, 2, 1, 2, 1], 3),
                Choice([-np.inf] * 4, 2),
                Choice([np.inf] * 40, 3),
                Choice(50, 9, 1),
                Choice(400, 150, 5),
            ],
        ),
        family(
            "strides",
            "a stride that is not 1",
            1,
            STRIDES.sentence,
            [Choice(9, 4, layout=GAPS)],
        ),
    ],
    (
        "Do not move the values. Make a list of the indices 0 to n - 1, and put that in order.",
        "Index a comes before index b if its value is larger, or if the values are equal and a < "
        "b. std::sort takes such a comparison, and so does std::nth_element, which does less work.",
        "order = 0, 1, ..., n - 1\n"
        "before = [&](int a, int b) { larger value first; if equal, lower index first }\n"
        "std::nth_element(order.begin(), order.begin() + count - 1, order.end(), before)\n"
        "std::sort the first count entries of order, and copy them to chosen",
    ),
    mistakes=_MISTAKES,
)
