"""Takes a built answer through an exercise's families and budgets.

Marks come from the instrumented build, whose schedule is fixed, so they are the same on every run.
Where every machine can run the native build too, that then has to agree.
"""

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from attnlab.backends.interface import Program
from attnlab.errors import Finding
from attnlab.waiting import doing
from attnlab_grader.checking.attempt import Answer, Attempt
from attnlab_grader.checking.background import in_background
from attnlab_grader.checking.combining import combined
from attnlab_grader.checking.diagnosis import SLOW_TO_REPEAT, Diagnostician
from attnlab_grader.checking.measurement import Measurement
from attnlab_grader.checking.stopwatch import BusyMachine, Stopwatch
from attnlab_grader.checking.unmeasurable import NotMeasurable
from attnlab_grader.checking.verdict import Example, Failure, Item
from attnlab_grader.exercises.model import Budget, Case, Cause, Exercise, Family, Reading

THREADS = 4
_NOT_REACHED = "not reached, as the check ends at its first failure"
_FUSED = Cause(
    "fused-multiply-add",
    "This passes only while every product is rounded, and a GPU fuses a * b + c and rounds once. "
    "So x * a - m * a is not 0 where x equals m, but the rounding error of m * a, which at large "
    "scores overflows exp. Subtract the maximum first, and multiply afterwards.",
)
_TOGETHER = Cause(
    "together",
    "Each of this case's settings passes by itself, and they fail together. Look at the lines "
    "where two of them meet, such as the mask and the scale, or the mask and the end of a tile.",
)


class Trial:
    def __init__(self, exercise: Exercise, answer: Answer, seed: int, fail_fast: bool) -> None:
        self.exercise = exercise
        self.answer = answer
        self.seed = seed
        self.fail_fast = fail_fast
        self.stopwatch: Stopwatch | None = None
        self.items: dict[str, Item] = {}
        self.passed_cases: dict[str, list[Case]] = {}
        self.tried: list[tuple[str, Attempt]] = []  # with the name of each one's family
        self.busy: BusyMachine | None = None
        self.racy: tuple[Case, Finding] | None = None
        self._sharing = answer.sharing_calls()
        self._drawn: dict[object, list[Case]] = {}
        self.measurements: dict[tuple[str, int], Measurement] = {}
        self.counters: list[Any] = []  # of the calls that have had a say in the verdict
        self.compiling_for_target: Future[Any] | None = None
        self._elsewhere: list[Future[dict[str, Failure]]] = []
        self._fused: Future[Program | None] | None = None
        self.diagnostician = Diagnostician(
            exercise.mistakes,
            self.run,
            partial(self.run, afresh=True),
            exercise.backend,
            exercise.on_threads,
        )

    @property
    def has_stopped(self) -> bool:
        return self.fail_fast and any(item.failure for item in self.items.values())

    def rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def _doing(self, part: Family | Budget) -> AbstractContextManager[None]:
        names = [each.name for each in self.exercise.parts]
        return doing(f"checking {part.name}, {names.index(part.name) + 1} of {len(names)}")

    def run(self, case: Case, afresh: bool = False, answer: Answer | None = None) -> Attempt:
        answer = answer or self.answer

        def on(threads: int, **settings: bool) -> Attempt:
            if afresh:
                answer.program.close()
            return answer.probe(case, threads=threads, **settings)

        result = on(THREADS)
        if result.outcome.is_lopsided and not result.outcome.finding("race"):
            result = on(THREADS, interleave=True)
        race = result.outcome.finding("race")
        if not race and result.outcome.threads > 1:
            # With a row for each thread, nothing is ever left over from the row before.
            alone = on(1)
            return replace(result, passes_alone=True) if alone.passed else alone
        if not race or result.stop not in (None, race):
            return result
        self.racy = self.racy or (case.whole or case, race)
        # Where races have points of their own, one still explains a result that is wrong.
        return result if self.exercise.race_budget and result.passed else result.stopped_by(race)

    def _cases(self, family: Family) -> Iterable[Case]:
        if not family.output:
            return family.cases(self.rng(family.name))
        if family.cases not in self._drawn:
            self._drawn[family.cases] = list(family.cases(self.rng(family.name)))
        return [case.only(family.output) for case in self._drawn[family.cases]]

    def judge_family(self, family: Family) -> None:
        item = Item(family.name, family.summary, family.points, "passed", output=family.output)
        if self.has_stopped:
            self.items[item.name] = replace(item, state="waiting", detail=_NOT_REACHED)
            return
        # A kernel that fails a simpler family most likely fails this one for the same reason.
        basic = next(f.name for f in self.exercise.families if f.output == family.output)
        simpler = (
            self.items[name].failure for name in (basic, family.builds_on) if name in self.items
        )
        inherited = next(filter(None, simpler), None)
        if inherited and inherited.cause.name in SLOW_TO_REPEAT:
            self.items[item.name] = replace(item, state="waiting", detail=f"waits for {basic}")
            return
        attempts: list[Attempt] = []
        for case in self._cases(family):
            with self._doing(family):
                attempts.append(self.run(case, answer=self._sharing if family.output else None))
            if attempts[-1].stop:  # wrong numbers are worth collecting more of; crashes are not
                break
        self.tried += ((family.name, attempt) for attempt in attempts)
        if all(attempt.passed for attempt in attempts):
            self.passed_cases[family.name] = [attempt.case for attempt in attempts]
            self.counters += (attempt.outcome.counters for attempt in attempts)
            if family.both_ways:
                item = self._with_fusing(item, family)
        else:
            advice = Cause(family.name, family.advice)
            with self._doing(family), doing("looking for the cause"):
                failure = self.diagnostician.diagnose(attempts, advice, inherited=inherited)
            item = replace(item, state="failed", failure=failure)
        self.items[item.name] = item

    @property
    def _passes_every_family(self) -> bool:
        return all(self.items[family.name].is_earned for family in self.exercise.families)

    def judge_combined(self) -> None:
        """Only once every family passes, so that no missing feature is charged for twice."""
        required = {name for budget in self.exercise.budgets for name in budget.requires}
        outputs = {family.name: family.output for family in self.exercise.families}
        for names, case in combined(self.passed_cases) if self._passes_every_family else ():
            with doing("checking the families' difficulties together"):
                attempts = {
                    output: self.run(case.only(output), answer=self._sharing)
                    for output in dict.fromkeys(map(outputs.__getitem__, names))
                }
            failed = {output: attempt for output, attempt in attempts.items() if not attempt.passed}
            for output, attempt in failed.items():
                # It costs one family: the latest, of those that fewest budgets wait for.
                own = [name for name in reversed(names) if outputs[name] == output]
                name = max(own, key=lambda name: name not in required)
                self.tried.append((name, attempt))
                with doing("looking for the cause"):
                    failure = self.diagnostician.diagnose([attempt], _TOGETHER, inherited=None)
                self.items[name] = replace(self.items[name], state="failed", failure=failure)
                del self.passed_cases[name]
            if failed:
                return

    def _fused_build(self) -> Future[Program | None]:
        build = partial(self.answer.backend.build_fused, self.answer.program.source)
        self._fused = self._fused or in_background(build)
        return self._fused

    def _with_fusing(self, item: Item, family: Family) -> Item:
        with self._doing(family):
            if not (program := self._fused_build().result()):
                return item
            with closing(program):
                fused = replace(self.answer, program=program)
                results = (
                    fused.probe(case, threads=THREADS) for case in self.passed_cases[family.name]
                )
                if not (failed := next((result for result in results if result.mismatch), None)):
                    return item
        failure = Failure(_FUSED, failed.case.description, None, failed.mismatch)
        return replace(item, state="failed", failure=failure)

    def _measurement(self, budget: Budget, variant: int = 0) -> Measurement:
        """Variant 0 is the plain case."""
        if (key := (budget.name, variant)) not in self.measurements:
            if budget.of_target and self.compiling_for_target:
                wait([self.compiling_for_target])  # or it is built twice
            twin = next((b for b in self.exercise.budgets if b.name == budget.same_call_as), None)
            twin = twin if twin and variant <= len(twin.variants) else None
            self.measurements[key] = Measurement(
                [budget.measure, *budget.variants][variant],
                self.answer,
                self.rng((twin or budget).name + "'" * variant),  # so that twins draw one shape
                self.stopwatch if budget.timed else None,
                self.counters if budget.of_target else (),
                self._measurement(twin, variant) if twin else None,
            )
        return self.measurements[key]

    def _variants(self, budget: Budget) -> range:
        """Those that count, once the families have been judged."""
        return range(1 + len(budget.variants) * self._passes_every_family)

    def start_variants(self) -> None:
        for budget in self.exercise.budgets:
            for variant in () if budget.timed or self.fail_fast else self._variants(budget)[1:]:
                self._measurement(budget, variant)

    def start_measuring(self) -> None:
        """Early, on the chance that the families will pass: budgets are the slow part."""
        if any(family.both_ways for family in self.exercise.families):
            self._fused_build()
        for budget in self.exercise.budgets:
            if not (budget.timed or budget.of_target):
                self._measurement(budget)

    def stop_measuring(self) -> None:
        for measurement in self.measurements.values():
            measurement.abandon()

    def _missing(self, budget: Budget) -> list[str]:
        return [name for name in budget.requires if not self.items[name].is_earned]

    def _read(self, budget: Budget) -> Reading:
        if self.racy and budget.name == self.exercise.race_budget:
            case, race = self.racy
            return Reading(False, f"a race at {case.description}", race)
        for variant in self._variants(budget):
            reading = (measurement := self._measurement(budget, variant)).reading()
            self.counters += measurement.counters
            if not reading.within:
                where = f"the plain case is within the limit, but not {measurement.last_case}: "
                return replace(reading, text=where * bool(variant) + reading.text)
        return self._measurement(budget).reading()

    def judge_budget(self, budget: Budget) -> None:
        item = partial(Item, budget.name, budget.summary, budget.points)
        if missing := self._missing(budget):
            self.items[budget.name] = item("waiting", f"waits for {', '.join(missing)}")
            return
        if self.has_stopped and budget.name not in self.items:
            self.items[budget.name] = item("waiting", _NOT_REACHED)
            return
        try:
            with self._doing(budget):
                reading = self._read(budget)
        except BusyMachine as problem:
            self.busy = problem
            self.items[budget.name] = item("waiting", "not timed, as the machine was busy")
            return
        except NotMeasurable as problem:
            self.items[budget.name] = item("failed", failure=problem.failure)
            return
        failure = Failure(Cause(budget.name, budget.advice), finding=reading.finding)
        if self.racy and budget.name == self.exercise.race_budget:
            failure = replace(failure, example=Example(self.racy[0], THREADS))
        self.items[budget.name] = (
            item(
                "passed" if reading.is_checked else "unchecked", reading.text, None, reading.figures
            )
            if reading.within
            else item("failed", reading.text, failure, reading.figures)
        )

    def _try_elsewhere(self, build: Callable[[], Program], why: str) -> dict[str, Failure]:
        with closing(build()) as program:
            answer = replace(self.answer, program=program).sharing_calls()
            return self._failures(partial(answer.probe, threads=1), Cause("vector-width", why))

    def start_other_machines(self) -> None:
        """Once the families have been judged."""
        others = self.answer.backend.other_machines(self.answer.program.source)
        self._elsewhere = [
            in_background(partial(self._try_elsewhere, build, why)) for why, build in others.items()
        ]

    def _failures(self, run: Callable[[Case], Attempt], cause: Cause) -> dict[str, Failure]:
        """Of the families that have passed."""
        failures = {}
        for name, cases in self.passed_cases.items():
            if failed := next((result for result in map(run, cases) if not result.passed), None):
                shown = failed.case.description, failed.stop, failed.mismatch
                example = Example(failed.case, failed.threads)
                failures[name] = Failure(cause, *shown, "", "experiment", example)
        return failures

    def confirm(self, program: Program) -> None:
        """Fails each family that another build gets wrong, and whatever requires it."""
        # On real threads a race shows only sometimes, and it has been marked already.
        threads = 1 if self.racy else 2
        native = replace(self.answer, program=program)
        self.stopwatch = Stopwatch(native)
        cause = Cause("undefined-behaviour", native.backend.why_builds_differ(program.source))
        failures = self._failures(partial(native.sharing_calls().run, threads=threads), cause)
        for elsewhere in self._elsewhere:
            failures |= elsewhere.result()
        for name, failure in failures.items():
            self.items[name] = replace(self.items[name], state="failed", failure=failure)
        for budget in self.exercise.budgets:
            if budget.name in self.items and self._missing(budget):
                self.judge_budget(budget)

    def judge_timed(self) -> None:
        """From the first timed budget on, once nothing else of this check is running."""
        self.stop_measuring()
        self.measurements.clear()
        for budget in self.exercise.budgets:
            if budget.name not in self.items:
                self.judge_budget(budget)
