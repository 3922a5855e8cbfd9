"""Measures one budget in a process of its own, while the families are being judged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attnlab.errors import AttnlabError, ToolchainError, Unavailable
from attnlab.sandbox import active_sandbox
from attnlab_grader.checking.attempt import Answer
from attnlab_grader.checking.background import in_background
from attnlab_grader.checking.stopwatch import Stopwatch
from attnlab_grader.checking.unmeasurable import NotMeasurable
from attnlab_grader.exercises.model import Case, Measure, Reading, Speed, Workload


class Measurement:
    """It is also the `probe` that the budget is given."""

    def __init__(
        self,
        measure: Measure,
        answer: Answer,
        rng: np.random.Generator,
        stopwatch: Stopwatch | None = None,
        earlier: Sequence[Any] = (),
        same_call_as: "Measurement | None" = None,
    ) -> None:
        self._same_call_as = same_call_as
        self.counters = list(earlier)  # of each call
        self.last_case = ""
        self._answer = replace(answer, program=answer.program.clone())
        self._stopwatch = stopwatch
        self._reading = in_background(lambda: self._measure(measure, rng))

    def reading(self) -> Reading:
        """Waits for it. Raises NotMeasurable."""
        return self._reading.result()

    def abandon(self) -> None:
        self._answer.program.abandon()

    def _measure(self, measure: Measure, rng: np.random.Generator) -> Reading:
        try:
            return measure(self, rng)
        finally:
            self._answer.program.close()

    @property
    def _clock(self) -> Stopwatch:
        if not self._stopwatch:
            raise AttnlabError(
                "probe.seconds and probe.speed are for a C++ exercise's Budget with timed=True."
            )
        return self._stopwatch

    def seconds(self, case: Case, *, threads: int = 1) -> float:
        return self._clock.seconds(case, threads)

    def speed(self, workload: Workload, rng: np.random.Generator) -> Speed:
        return self._clock.speed(workload, rng)

    def __call__(
        self, case: Case, *, threads: int = 1, find_races: bool = False, **settings: Any
    ) -> Any:
        """The backend's counters for one call. `settings` are the backend's own."""
        self.last_case = case.description
        twin, self._same_call_as = self._same_call_as, None  # only the first call is shared
        if twin:
            twin.reading()
            if twin.counters:  # not if that check has been dropped
                return twin.counters[0]
        result = self._answer.measure(case, threads=threads, find_races=find_races, **settings)
        if not result.passed:
            raise NotMeasurable(result, self._answer.backend)
        self.counters.append(result.outcome.counters)
        return result.outcome.counters

    def target_report(self) -> Any:
        report = self._answer.backend.target_report(self._answer.program.source, self.counters)
        if isinstance(report, Unavailable) and active_sandbox():
            raise ToolchainError(report.problem, report.fix)
        return report
