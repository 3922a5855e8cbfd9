"""Times an answer's native build, for the budgets that are timed."""

import importlib.util
import time
from typing import NamedTuple

import numpy as np

from attnlab.errors import AttnlabError
from attnlab.timing.roofs import peak_flops
from attnlab.waiting import doing
from attnlab_grader.checking.attempt import BUDGET_LIMITS, Answer
from attnlab_grader.checking.unmeasurable import NotMeasurable
from attnlab_grader.exercises.model import Case, Speed, Workload

_TIMED_CALLS = 5
FEWEST_ROUNDS, MOST_ROUNDS = 3, 40
# Noise only ever slows a call, and a busy neighbour on the same core can halve its speed.
_WITHIN_REACH = 0.45
_PROBE_SECONDS = 0.02
# What the clocks outside the answer's process may add: mapping the tensors, and two messages.
_SET_UP_SECONDS, _SET_UP_SHARE = 0.002, 0.03
_QUIET_SHARE = 0.85  # of a round's clock time on the processor, and of the best peak
ATTEMPTS, PAUSE_SECONDS = 3, 3.0


class BusyMachine(AttnlabError):
    """A tier was within reach, and too few rounds had the processor to themselves."""

    def __init__(self) -> None:
        super().__init__(
            "This machine was too busy to time the answer, so no mark was given. Close other "
            "programs, and check again."
        )


class Lap(NamedTuple):
    seconds: float
    cpu_seconds: float


def _confirmed(inside: float, outside: float) -> float:
    """The answer's own process has the finer clock, and the answer could have altered it."""
    return max(inside, outside * (1 - _SET_UP_SHARE) - _SET_UP_SECONDS)


class Stopwatch:
    """One for each check, so that all the tiers of a workload are judged on the same reading."""

    def __init__(self, native: Answer) -> None:
        self._native = native
        self._speeds: dict[Workload, Speed] = {}

    def _once(self, case: Case, threads: int) -> Lap:
        self._native.program.close()  # so that no call can hand back the result of the one before
        result = self._native.run(case, threads=threads, limits=BUDGET_LIMITS)
        if not result.passed:
            raise NotMeasurable(result, self._native.backend)
        outcome = result.outcome
        # An answer that starts more threads than it was given is charged for them.
        cpu = _confirmed(outcome.cpu_seconds, outcome.cpu_seconds_outside) / threads
        return Lap(max(_confirmed(result.seconds, outcome.seconds_outside), cpu), cpu)

    def seconds(self, case: Case, threads: int) -> float:
        return min(self._once(case, threads).seconds for _ in range(_TIMED_CALLS))

    def speed(self, workload: Workload, rng: np.random.Generator) -> Speed:
        """Raises BusyMachine."""
        if workload not in self._speeds:
            self._speeds[workload] = self._speed_beside_peak(workload, workload.case(rng))
        return self._speeds[workload]

    def _speed_beside_peak(self, workload: Workload, case: Case) -> Speed:
        """The answer and the peak alternate, and the best of each counts. The rounds go on for as
        long as a quieter moment could still lift the answer over the next bar."""
        flops = workload.flops(case) if callable(workload.flops) else workload.flops
        peak, rounds = peak_flops(), list[tuple[Lap, float]]()
        while True:
            rounds.append((self._once(case, 1), peak_flops(1, _PROBE_SECONDS)))
            peak = max(peak, rounds[-1][1])
            rate = flops / min(lap.seconds for lap, _ in rounds)
            alone = flops / max(min(lap.cpu_seconds for lap, _ in rounds), 1e-9)
            could_reach = any(
                _WITHIN_REACH * bar * peak <= max(rate, alone) and rate < bar * peak
                for bar in workload.bars
            )
            if len(rounds) >= FEWEST_ROUNDS and not could_reach:
                break
            if len(rounds) % MOST_ROUNDS == 0:
                quiet = sum(
                    lap.cpu_seconds >= _QUIET_SHARE * lap.seconds and own >= _QUIET_SHARE * peak
                    for lap, own in rounds
                )
                if quiet >= min(FEWEST_ROUNDS, MOST_ROUNDS):
                    break
                if len(rounds) == ATTEMPTS * MOST_ROUNDS:
                    raise BusyMachine
                with doing("waiting for a quieter machine"):
                    time.sleep(PAUSE_SECONDS)
        # Grading needs no torch, so where there is none the answer is shown alone.
        torch_seconds = workload.torch_seconds if importlib.util.find_spec("torch") else None
        return Speed(
            rate, peak, len(rounds), flops / torch_seconds(case) if torch_seconds else None
        )
