"""One SparQ problem, drawn so that rounding cannot change which keys are chosen."""

from dataclasses import dataclass, replace

import numpy as np

from attnlab.oracles.attention import per_query_head
from attnlab.oracles.sparq import SparqSteps
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.builders import floats_of
from attnlab_grader.exercises.layouts import laid_out
from attnlab_grader.exercises.model import Case, Expected
from attnlab_grader.exercises.problem import Problem, weight_error

LEAST_MARGIN = 1e-3  # some thirty times the error that the estimates are allowed
_SETTINGS = ("r", "top_k", "local", "reallocate")


def steps_of(case: Case, kind: type[SparqSteps] = SparqSteps) -> SparqSteps:
    q, k, v, mean = (floats_of(case.arguments[name]) for name in ("q", "k", "v", "v_mean"))
    r, top_k, local, reallocate = (case.arguments[name] for name in _SETTINGS)
    return kind(q, k, v, r, top_k, local, reallocate, mean)


@dataclass(frozen=True)
class Sparq(Problem):
    Lk: int = 8
    r: int = 2
    top_k: int = 3
    local: int = 0
    reallocate: bool = False

    can_shift = False  # that would take up one of the r components

    def _clear_cut(self, seed: int) -> tuple[list[np.ndarray], SparqSteps]:
        """Draws again after a near-tie. The ties in data that is written out are exact."""
        rng = np.random.default_rng(seed)
        while True:
            stored = self.draw(rng)
            q, k, v = map(floats_of, stored)
            mean = v.mean(2).astype(np.float32)
            steps = SparqSteps(
                q[:, :, 0], k, v, self.r, self.top_k, self.local, self.reallocate, mean
            )
            if not self.is_random or steps.margin() >= LEAST_MARGIN:
                return stored, steps

    def _expected(self, steps: SparqSteps) -> dict[str, Expected]:
        q, rough_q = steps.q[:, :, None], (steps.q * steps.components() / steps.tau())[:, :, None]
        rough_error = weight_error(rough_q, steps.k, 1.0)[:, :, 0]
        sizes = np.einsum("bhj,bhjd->bhd", steps.weights(), abs(per_query_head(steps.v, self.Hq)))
        tolerance = weight_error(q, steps.k, self.D**-0.5)[:, :, 0] * sizes + 1e-9
        tolerance += self.reallocate * rough_error * (sizes + abs(steps.mean()))
        out = Expected(steps.out(), tolerance, ("b", "h", "d"))
        if steps.kept[0] == self.Lk:  # every key is chosen, so a kernel need estimate nothing
            return {"out": out}
        estimates = steps.estimates()
        blame = "The estimates are already wrong, so look at steps 1 and 2."
        return {
            "estimates": Expected(
                estimates, rough_error * estimates + 1e-9, ("b", "h", "j"), blame
            ),
            "out": replace(out, note="The estimates are right, so look at steps 3 and 4."),
        }

    def case(self, seed: int) -> Case:
        (q, k, v), steps = self._clear_cut(seed)
        assert steps.v_mean is not None
        arrays = {
            "q": q[:, :, 0],
            "k": k,
            "k_t": k.swapaxes(2, 3).copy(),
            "v": v,
            "v_mean": steps.v_mean,
        }
        arrays["estimates"] = poisoned((self.B, self.Hq, self.Lk))
        arrays["out"] = poisoned((self.B, self.Hq, self.Dv))
        settings = {name: getattr(self, name) for name in _SETTINGS}
        shown = {name: x for name, x in settings.items() if x or name in ("r", "top_k")}
        return Case(
            self.describe(**shown),
            laid_out(arrays, self.layout) | settings,
            self._expected(steps),
            **self.variations(seed),
            # The keys may be read from either copy.
            needed={
                "k": 0,
                "k_t": 0,
                "v_mean": 0,
                "v": self.B * self.Hkv * steps.kept[0] * self.Dv,
            },
        )

    @property
    def size_groups(self) -> list[list[str]]:
        lengths, *others = super().size_groups
        return [lengths, ["top_k"], ["r"], *others]

    @property
    def traits(self) -> tuple[bool, ...]:
        return *super().traits, self.r < self.D, self.top_k < self.Lk, self.local < self.top_k
