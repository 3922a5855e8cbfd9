"""Runs one case on one build of an answer, and compares what comes back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from attnlab.backends.interface import Backend, Program, Work
from attnlab.errors import Finding, KernelError
from attnlab.running.arguments import BFLOAT16, Strided
from attnlab.running.calls import Call, Outcome
from attnlab.running.limits import Limits
from attnlab.running.shared_memory import is_poison, poisoned
from attnlab_grader.checking.verdict import Mismatch
from attnlab_grader.exercises.builders import floats_of, values_of
from attnlab_grader.exercises.model import RESULT, Case, Expected, Outputs

BUDGET_LIMITS = Limits(seconds=240, cpu_seconds=60)


@dataclass(frozen=True)
class Attempt:
    case: Case
    printed: str
    outcome: Outcome = field(default_factory=Outcome)  # empty if the kernel did not return
    stop: Finding | None = None  # why it did not return, or why its result does not count
    actual: Outputs = field(default_factory=dict)
    mismatches: tuple[Mismatch, ...] = ()  # one for each wrong output, in the case's order
    passes_alone: bool = False  # on one thread
    threads: int = 1  # that it was given

    @property
    def passed(self) -> bool:
        return self.stop is None and not self.mismatches

    @property
    def mismatch(self) -> Mismatch | None:
        """The first, since a later output is often wrong only because of it."""
        return next(iter(self.mismatches), None)

    @property
    def seconds(self) -> float:
        return min(self.outcome.seconds, default=math.inf)

    def stopped_by(self, finding: Finding | None) -> Self:
        """The outputs are then whatever was left, and would only distract."""
        return replace(self, stop=finding, mismatches=()) if finding else self


def agrees(actual: np.ndarray, expected: np.ndarray, tolerance: Any) -> np.ndarray:
    """Written so that NaN, which fails every comparison, fails this one."""
    with np.errstate(invalid="ignore", over="ignore"):
        if np.issubdtype(expected.dtype, np.integer):
            return np.asarray(actual == expected)
        return np.asarray((abs(actual - expected) <= tolerance) | (actual == expected))  # -inf too


def _mismatch(name: str, expected: Expected, actual: np.ndarray) -> Mismatch | None:
    wrong = ~agrees(actual, expected.values, expected.tolerance)
    if not wrong.any():
        return None
    unwritten = is_poison(actual)
    axes = expected.axes or tuple(f"i{axis}" for axis in range(wrong.ndim))
    return Mismatch(name, axes, expected.values, actual, wrong, unwritten, expected.note)


def _numbers(output: np.ndarray) -> np.ndarray:
    """bfloat16 as float32, with what was never written still marked."""
    if output.dtype != BFLOAT16:
        return output
    floats = floats_of(output).astype(np.float32)
    return np.where(is_poison(output.view(np.float16)), poisoned(output.shape), floats)


def _fresh(argument: Any) -> Any:
    if isinstance(argument, Strided):
        return Strided(_fresh(argument.values), argument.strides)
    # A broadcast array is read-only, and may be far too large to spell out.
    is_mutable = isinstance(argument, np.ndarray) and argument.flags.writeable
    return argument.copy() if is_mutable else argument


def _least_work(case: Case, is_measured: bool) -> Work:
    """Only a budget's case says which elements are needed."""
    tensors = {n: x for n, x in case.arguments.items() if isinstance(x, Strided | np.ndarray)}
    elements = {name: case.needed.get(name, values_of(x).size) for name, x in tensors.items()}
    return Work(elements if is_measured else {}, case.expected.keys(), case.device_bytes)


class _Made(NamedTuple):
    """A call that has been made."""

    case: Case  # kept, so that the id of its arguments stays its own
    arguments: dict[str, Any]  # as the kernel left them
    printed: str
    outcome: Outcome | Finding


@dataclass(frozen=True)
class Answer:
    """One build of an answer. The expected values stay here: its process has only the arguments."""

    backend: Backend
    program: Program
    signatures: Sequence[Any]
    _calls: dict[object, _Made] | None = None

    def sharing_calls(self) -> Self:
        """Cases that differ only in the output that they judge then make one call between them."""
        return replace(self, _calls={})

    def run(self, case: Case, *, threads: int, limits: Limits | None = None) -> Attempt:
        """For a native build."""
        return self._attempt(case, threads, limits or self.backend.case_limits, None)

    def probe(self, case: Case, *, threads: int, **settings: Any) -> Attempt:
        """For an instrumented build, on a family's case."""
        result = self._attempt(case, threads, self.backend.case_limits, settings)
        return self._audited(result, _least_work(case, is_measured=False))

    def measure(self, case: Case, *, threads: int, find_races: bool, **settings: Any) -> Attempt:
        """For an instrumented build, on a budget's case."""
        self.program.close()  # so that no earlier call's buffers are counted, or reused
        result = self._attempt(case, threads, BUDGET_LIMITS, settings, find_races)
        return self._audited(result, _least_work(case, is_measured=True))

    def _audited(self, result: Attempt, work: Work) -> Attempt:
        if not result.passed or result.outcome.is_fault_injected:
            return result
        return result.stopped_by(self.backend.uncounted_work(result.outcome, work))

    def _call(
        self,
        case: Case,
        threads: int,
        limits: Limits,
        settings: dict[str, Any] | None,
        find_races: bool,
    ) -> _Made:
        arguments = {name: _fresh(argument) for name, argument in case.arguments.items()}
        printed: list[str] = []
        given = list(arguments.values())
        call = Call(given, case.options, self.signatures, threads, limits, printed.append)
        call = replace(call, find_races=find_races, is_sealed=limits is BUDGET_LIMITS)
        outcome: Outcome | Finding
        try:
            if settings is None:
                outcome = self.backend.run(self.program, call)
            else:
                outcome = self.backend.probe(self.program, call, **settings)
        except KernelError as error:
            outcome = error.finding
        return _Made(case, arguments, "".join(printed), outcome)

    def _attempt(
        self,
        case: Case,
        threads: int,
        limits: Limits,
        settings: dict[str, Any] | None,
        find_races: bool = True,
    ) -> Attempt:
        calls = {} if self._calls is None else self._calls
        key = id(case.arguments), repr((case.options, threads, settings))
        if key not in calls:
            calls[key] = self._call(case, threads, limits, settings, find_races)
        _, arguments, printed, outcome = calls[key]
        if isinstance(outcome, Finding):
            return Attempt(case, printed, stop=outcome, threads=threads)
        result = Attempt(case, printed, outcome, threads=threads)
        if outcome.is_fault_injected:
            return result
        if outcome.fault:
            return result.stopped_by(outcome.fault)
        actual = {
            name: np.array(outcome.value)
            if name == RESULT
            else _numbers(values_of(arguments[name]))
            for name in case.expected
        }
        compared = (_mismatch(name, wanted, actual[name]) for name, wanted in case.expected.items())
        return replace(result, actual=actual, mismatches=tuple(filter(None, compared)))
