"""Times an answer's native build, for the budgets that are timed."""

import importlib.util

import numpy as np

from attnlab.timing.roofs import peak_flops
from attnlab_grader.checking.attempt import BUDGET_LIMITS, Answer
from attnlab_grader.checking.unmeasurable import NotMeasurable
from attnlab_grader.exercises.model import Case, Speed, Workload

_TIMED_CALLS = 5
FEWEST_ROUNDS, MOST_ROUNDS = 3, 40
# Noise only ever slows a call, and a busy neighbour on the same core can halve its speed.
_WITHIN_REACH = 0.45
_PROBE_SECONDS = 0.02


class Stopwatch:
    """One for each check, so that all the tiers of a workload are judged on the same reading."""

    def __init__(self, native: Answer) -> None:
        self._native = native
        self._speeds: dict[Workload, Speed] = {}

    def _once(self, case: Case, threads: int) -> float:
        self._native.program.close()  # so that no call can hand back the result of the one before
        result = self._native.run(case, threads=threads, limits=BUDGET_LIMITS)
        if not result.passed:
            raise NotMeasurable(result, self._native.backend)
        # An answer that starts more threads than it was given is charged for them.
        return max(result.seconds, result.outcome.cpu_seconds / threads)

    def seconds(self, case: Case, threads: int) -> float:
        return min(self._once(case, threads) for _ in range(_TIMED_CALLS))

    def speed(self, workload: Workload, rng: np.random.Generator) -> Speed:
        if workload not in self._speeds:
            self._speeds[workload] = self._speed_beside_peak(workload, workload.case(rng))
        return self._speeds[workload]

    def _speed_beside_peak(self, workload: Workload, case: Case) -> Speed:
        """The answer and the peak alternate, and the best of each counts. The rounds go on for as
        long as a quieter moment could still lift the answer over the next bar."""
        rate, peak = 0.0, peak_flops()
        for rounds in range(1, MOST_ROUNDS + 1):
            rate = max(rate, workload.flops / self._once(case, 1))
            peak = max(peak, peak_flops(1, _PROBE_SECONDS))
            could_reach = any(_WITHIN_REACH * bar <= rate / peak < bar for bar in workload.bars)
            if rounds >= FEWEST_ROUNDS and not could_reach:
                break
        # Grading needs no torch, so where there is none the answer is shown alone.
        torch_seconds = workload.torch_seconds if importlib.util.find_spec("torch") else None
        return Speed(
            rate, peak, rounds, workload.flops / torch_seconds(case) if torch_seconds else None
        )
