"""Finds the likely cause of a failed family, and the smallest case that still shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from attnlab.backends.interface import Backend
from attnlab.errors import Finding
from attnlab_grader.checking.attempt import Attempt
from attnlab_grader.checking.formulas import best_match, predicts
from attnlab_grader.checking.verdict import Basis, Example, Failure
from attnlab_grader.exercises.model import Case, Cause, Mistake, Symptom

SLOW_TO_REPEAT = ("timeout", "memory")

_SHRINKING_ATTEMPTS = 24
_NEED_CONTEXT = ("out-of-bounds", "unwritten", "uninitialized")
_LEFT_OVER = Cause(
    "state-between-calls",
    "This case passes in a fresh process, so something is left over from an earlier call. Look "
    "for a static or global variable.",
)


def _evidence(failed: Attempt) -> Finding | None:
    return failed.stop or failed.outcome.finding("uninitialized")


def _fault(failed: Attempt) -> str | None:
    """What was seen to go wrong, as opposed to guessed from the numbers."""
    if finding := _evidence(failed):
        return finding.kind
    return "unwritten" if failed.mismatch and failed.mismatch.unwritten.any() else None


@dataclass
class Diagnostician:
    mistakes: Sequence[Mistake | Symptom]
    run: Callable[[Case], Attempt]
    run_afresh: Callable[[Case], Attempt]  # in a new process
    backend: Backend
    on_threads: Cause | None = None
    _shrunk_for: set[Cause] = field(default_factory=set)

    def diagnose(
        self, family: Sequence[Attempt], advice: Cause, *, inherited: Failure | None
    ) -> Failure:
        """`advice` is about what this family tests. `inherited` is why a simpler one failed."""
        failed = next(attempt for attempt in family if not attempt.passed)
        basis: Basis = "finding"
        if fault := _fault(failed):
            is_new = not inherited or inherited.cause.name != fault
            cause = (
                self._explain_fault(failed, fault) if is_new or not inherited else inherited.cause
            )
        else:
            cause, basis = self._explain_numbers(failed, family, advice, inherited)
        if cause not in self._shrunk_for and cause.name not in (*SLOW_TO_REPEAT, _LEFT_OVER.name):
            self._shrunk_for.add(cause)
            failed = self._shrink(failed, cause)
        suspect = failed.outcome.suspect
        evidence = suspect if suspect and suspect.kind == cause.name else _evidence(failed)
        shown = failed.case.description, evidence, failed.mismatch, failed.printed
        return Failure(cause, *shown, basis, Example(failed.case, failed.threads))

    def _explain_fault(self, failed: Attempt, fault: str) -> Cause:
        reason = failed.stop.reason if failed.stop else ""
        cause = Cause(fault, self.backend.likely_cause(fault, reason))
        context = self._experiment(failed) if fault in _NEED_CONTEXT else None
        if not context or context is _LEFT_OVER:
            return context or cause
        # The finding itself already says that an index is out of bounds.
        lead = "" if fault == "out-of-bounds" else f"{cause.sentence} "
        return Cause(fault, lead + context.sentence)

    def _explain_numbers(
        self, failed: Attempt, family: Sequence[Attempt], advice: Cause, inherited: Failure | None
    ) -> tuple[Cause, Basis]:
        if failed.passes_alone and self.on_threads:
            return self.on_threads, "experiment"
        match = best_match(self.mistakes, failed, family)
        others = sum(not attempt.passed for attempt in family) > 1
        # Two bugs together match a third's formula only by chance.
        if match and match.is_corroborated and (others or not inherited):
            return match.cause, "formula"
        if inherited:
            return inherited.cause, inherited.basis
        # One that a right result has too is most likely harmless.
        suspects = (attempt.outcome.suspect for attempt in family if attempt.passed)
        if (suspect := failed.outcome.suspect) and not any(suspects):
            return Cause(suspect.kind, self.backend.likely_cause(suspect.kind)), "guess"
        if cause := self._experiment(failed):
            return cause, "experiment"
        return match.cause if match else advice, "guess"

    def _experiment(self, failed: Attempt) -> Cause | None:
        """Removes one difficulty at a time, until the failure goes away."""
        if self.run_afresh(failed.case).passed:
            return _LEFT_OVER
        for cause, easier in failed.case.without():
            result = self.run(easier)
            # A second, unrelated bug may still spoil the numbers.
            if result.passed or (failed.stop and not result.stop):
                return cause
        return None

    def _shrink(self, failed: Attempt, cause: Cause) -> Attempt:
        fault = _fault(failed)
        formulas = [
            m for m in self.mistakes if m.cause == cause and not fault and predicts(m, failed)
        ]
        candidates = iter(failed.case.smaller())
        for _ in range(_SHRINKING_ATTEMPTS):
            if (case := next(candidates, None)) is None:
                break
            smaller = self.run(case)
            if smaller.passed or _fault(smaller) != fault:
                continue
            outputs = {a.mismatch.output if a.mismatch else None for a in (smaller, failed)}
            if len(outputs) == 1 and all(predicts(known, smaller) for known in formulas):
                failed, candidates = smaller, iter(case.smaller())
        return failed
