"""The report for scripts. Keys are added over time, and never renamed."""

import math
from dataclasses import asdict
from typing import Any

from attnlab_grader.checking.verdict import Failure, Mismatch, Verdict


def json_report(verdict: Verdict) -> dict[str, Any]:
    return {
        "exercise": verdict.exercise,
        "score": None if verdict.status == "error" else verdict.score,
        "max_score": verdict.max_score,
        "status": verdict.status,
        "message": verdict.message,
        "items": [
            {
                "name": item.name,
                "summary": item.summary,
                "score": item.earned,
                "max_score": item.points,
                "state": item.state,
                "detail": item.detail,
                "figures": list(item.figures),
                "failure": _failure(item.failure) if item.failure else None,
            }
            for item in verdict.items
        ],
        "suspects": [
            {
                "cell": suspect.place.cell,
                "line": suspect.place.line,
                "reason": suspect.reason,
                "outputs": list(suspect.outputs),
            }
            for suspect in verdict.suspects
        ],
    }


def _failure(failure: Failure) -> dict[str, Any]:
    return {
        "cause": failure.cause.name,
        "sentence": failure.cause.sentence,
        "basis": failure.basis,
        "case": failure.case,
        "finding": asdict(failure.finding) if failure.finding else None,
        "mismatch": _mismatch(failure.mismatch) if failure.mismatch else None,
        "printed": failure.printed,
    }


def _mismatch(mismatch: Mismatch) -> dict[str, Any]:
    actual = mismatch.actual[mismatch.first].item()
    return {
        "output": mismatch.output,
        "wrong": int(mismatch.wrong.sum()),
        "of": mismatch.wrong.size,
        "first": list(mismatch.first),
        "expected": mismatch.expected[mismatch.first].item(),
        "actual": actual if math.isfinite(actual) else str(actual),  # JSON has no NaN
    }
