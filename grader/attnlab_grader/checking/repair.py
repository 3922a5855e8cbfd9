"""Looks for one edit that makes a failing answer pass, and so for the line that is at fault.

A survey of each case says which mutants would change any value in it, and which would change it
alike. So most are never run: a repair must change every failing case, and seldom changes one that
passes.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

import numpy as np

from attnlab.backends.mutation.journal import SURVEYED_VISITS
from attnlab.backends.mutation.mutants import Mutant
from attnlab.backends.mutation.program import FUEL, Event, MutableProgram
from attnlab.backends.mutation.sites import Site
from attnlab.errors import Finding
from attnlab_grader.checking.attempt import Answer, Attempt
from attnlab_grader.exercises.model import Case

_FUEL_FACTOR, _SPARE_FUEL = 8, 1_000_000
_SECONDS_FOR_SURVEYS = 1.5
_SECONDS_FOR_RIVALS = 1.0
_SECONDS_TO_FINISH = 1.5
_UNLIKELY = 0.004
_SECONDS_FOR_PARTIAL, _MOST_PARTIAL = 1.5, 12
_WEIGHT_OF_RIVALS = 0.1  # once there is a repair, only mutants this likely beside it are tried


@dataclass(eq=False)
class Test:
    """A case, with what the answer as written did on it."""

    item: str  # the family or budget
    case: Case
    threads: int
    attempt: Attempt
    visits: np.ndarray
    surveyed: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # which mutants
    changes: np.ndarray | None = None
    results: dict[int, bool] = field(default_factory=dict)  # by what a mutant changes

    @property
    def cost(self) -> int:
        return int(self.visits.sum())

    @property
    def passed(self) -> bool:
        return is_clean(self.attempt)

    @property
    def finding(self) -> Finding | None:
        return self.attempt.stop or next(iter(self.attempt.outcome.findings), None)


@dataclass(frozen=True)
class Repair:
    number: int
    mutant: Mutant
    likelihood: float
    fixed: tuple[Test, ...]
    is_whole: bool  # it fixes every case of its target, and breaks none


def is_clean(attempt: Attempt) -> bool:
    return attempt.passed and not attempt.outcome.finding("race")


class Search:
    def __init__(self, answer: Answer, mutable: MutableProgram, deadline: float) -> None:
        self._answer, self._mutable, self._deadline = answer, mutable, deadline
        self.tests: list[Test] = []
        self._first: Test | None = None  # on which every mutant is tried
        self._mutants: list[Mutant] = []

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def run(self, test: Test) -> Attempt:
        """As the mutable program has just been set. Raises TimeoutError, well past the deadline."""
        if time.monotonic() > self._deadline + _SECONDS_TO_FINISH:
            raise TimeoutError
        return self._answer.probe(test.case, threads=test.threads)

    def add(
        self, item: str, case: Case, threads: int, fuel: int, may_run_out: bool = False
    ) -> None:
        """A case that needs more than `fuel` is left out, unless that is how it fails."""
        if not self.has_time or any(test.case is case for test in self.tests):
            return
        self._mutable.as_written(fuel)
        attempt = self._answer.probe(case, threads=threads)
        if may_run_out or not self._mutable.is_out_of_fuel:
            self.tests.append(Test(item, case, threads, attempt, self._mutable.visits))

    def _fuel(self, test: Test) -> int:
        """A case that was stopped may be far longer than it has yet seemed."""
        is_unknown = test.attempt.stop and test is not self._first and test.cost < FUEL // 2
        return FUEL if is_unknown else _FUEL_FACTOR * test.cost + _SPARE_FUEL

    def _change(self, number: int, test: Test) -> int:
        """Mutants that do the same to a case have the same number, and 0 is for doing nothing."""
        mutant = self._mutants[number]
        visits = max(test.visits[rule.site] for rule in mutant.rules)
        change = 0 if test.changes is None or mutant.is_chained else int(test.changes[number])
        is_certain = (
            test.changes is not None and test.surveyed[number] and visits <= SURVEYED_VISITS
        )
        is_certain &= not mutant.is_chained
        return change if change or is_certain or not visits else -1 - number

    def _passes(self, number: int, test: Test) -> bool:
        if not (change := self._change(number, test)):
            return test.passed
        if change not in test.results:
            self._mutable.as_mutant(self._mutants[number], self._fuel(test))
            test.results[change] = is_clean(self.run(test))
        return test.results[change]

    def _likelihoods(self, target: Sequence[Test], prior: Callable[[Mutant], float]) -> np.ndarray:
        mutants = self._mutants
        likelihoods = np.array([mutant.weight * prior(mutant) for mutant in mutants])
        sites = np.array([mutant.rules[0].site for mutant in mutants], int)
        is_of_a_value = np.array([mutant.is_of_a_value for mutant in mutants], bool)
        by_cost = sorted(
            (test for test in self.tests if test is not target[0]), key=lambda t: t.cost
        )
        passing, failing = ([t for t in by_cost if t.passed == ok] for ok in (True, False))
        failing.sort(key=lambda test: test not in target)
        end, changed = time.monotonic() + _SECONDS_FOR_SURVEYS, []
        for test in filter(None, [target[0], *chain(*zip_longest(passing, failing))]):
            changes = test.visits[sites] > 0
            if time.monotonic() < end:
                test.surveyed, test.results = is_of_a_value & (likelihoods > _UNLIKELY), {}
                self._mutable.surveying(test.cost, test.surveyed)
                self.run(test)
                test.changes = self._mutable.changes()
                changes &= (test.changes > 0) | ~test.surveyed
            if test.passed:
                changed += [changes] * (time.monotonic() < end)
            else:  # another family may fail for another reason
                likelihoods[~changes] *= 0.01 if test is target[0] else 0.5
        if changed:
            harm = 3 * np.sum(changed, axis=0) / (len(changed) + 3)
            likelihoods *= np.exp(-harm * np.where(is_of_a_value, 1, 0.3))
        return likelihoods

    def repairs(self, target: Sequence[Test], prior: Callable[[Mutant], float]) -> list[Repair]:
        """Best first. Each fixes at least the first of `target`, which are failing tests."""
        self._mutants = self._mutants or self._mutable.mutants()
        self._first = target[0]
        likelihoods = self._likelihoods(target, prior)
        passing = sorted((t for t in self.tests if t.passed), key=lambda test: test.cost)
        others = sorted(
            (t for t in self.tests if not t.passed and t not in target), key=lambda t: t.cost
        )
        must_pass = [*target[1:], *passing]
        found: list[Repair] = []
        floor, settled = 0.0, set[tuple[str, int]]()
        deadline = self._deadline - _SECONDS_FOR_PARTIAL
        for number in np.argsort(-likelihoods, kind="stable").tolist():
            mutant, likelihood = self._mutants[number], float(likelihoods[number])
            if likelihood <= floor or time.monotonic() > deadline:
                break
            if (line := (mutant.site.cell, mutant.site.line)) in settled:
                continue
            if not self._passes(number, target[0]):
                continue
            if failed := next((t for t in must_pass if not self._passes(number, t)), None):
                # A case that has exposed one mutant is the likeliest to expose the next.
                must_pass.insert(0, must_pass.pop(must_pass.index(failed)))
                found.append(Repair(number, mutant, likelihood, self._fixed(number, target), False))
                continue
            fixed = (*target, *(test for test in others if self._passes(number, test)))
            found.append(Repair(number, mutant, likelihood, fixed, True))
            if len(fixed) == len(target) + len(others):
                floor = max(floor, likelihood * _WEIGHT_OF_RIVALS)
                settled.add(line)
                deadline = min(deadline, time.monotonic() + _SECONDS_FOR_RIVALS)
        return sorted(found, key=lambda r: (not r.is_whole, -len(r.fixed), -r.likelihood))

    def _fixed(self, number: int, target: Sequence[Test]) -> tuple[Test, ...]:
        """As far as is known."""
        return tuple(test for test in target if test.results.get(self._change(number, test)))

    def best_partial(self, repairs: Sequence[Repair]) -> Iterator[tuple[Repair, int, int]]:
        """Those that do more good than harm, best first, with the tests fixed and broken."""
        first = {(r.mutant.site.cell, r.mutant.site.line): r for r in reversed(repairs)}
        scored = []
        for repair in [r for r in repairs if r in first.values()][:_MOST_PARTIAL]:
            if self.has_time:
                changed = [
                    t.passed for t in self.tests if self._passes(repair.number, t) != t.passed
                ]
                scored.append((repair, changed.count(False), changed.count(True)))
        failing = sum(not test.passed for test in self.tests)
        useful = (each for each in scored if each[1] > each[2] and 6 * each[1] >= failing)
        return iter(sorted(useful, key=lambda each: each[2] - each[1]))

    def only_in_failing(self) -> Iterator[Site]:
        """Sites that every failing test reaches, and no passing one."""
        visits = {ok: [t.visits > 0 for t in self.tests if t.passed == ok] for ok in (False, True)}
        if visits[False] and visits[True]:
            only = np.all(visits[False], axis=0) & ~np.any(visits[True], axis=0)
            yield from (self._mutable.sites[number] for number in np.flatnonzero(only))

    def first_change(self, repair: Repair) -> Event | None:
        test = repair.fixed[0]
        self._mutable.as_mutant(repair.mutant, self._fuel(test), wants_event=True)
        self.run(test)
        return self._mutable.event
