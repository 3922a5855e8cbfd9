"""The one way in which a benchmark is timed.

Contestants are validated, and then timed in interleaved rounds, so that a noisy moment costs them
all alike. A ratio is taken round by round.
"""

import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from attnlab.errors import AttnlabError
from attnlab.running.clock import seconds_of

Call = Callable[[], Any]
Trial = Callable[[], Iterable[float]]  # one contestant's part of a round, which gives its samples
Row = dict[str, Any]

ROUNDS = 9
# The last contestant's idle threads spin for some milliseconds, so each trial starts untimed.
SETTLE_SECONDS, TRIAL_SECONDS = 0.015, 0.025
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def random_tensor(*shape: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def validate(
    name: str, result: torch.Tensor, expected: torch.Tensor, tolerance: float | None = None
) -> None:
    """The error is measured against the largest output, as long rows give small ones."""
    error = (result.double() - expected).abs().max() / expected.abs().max()
    if not error <= (TOLERANCE[result.dtype] if tolerance is None else tolerance):
        raise AttnlabError(
            f"{name} is wrong by {error:.1e} of its largest output, so was not timed."
        )


def interleave(trials: Mapping[str, Trial], rounds: int) -> dict[str, list[float]]:
    """Each contestant's samples, from all the rounds."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            samples[name] += trial()
    return samples


def _calls_for(call: Call, seconds: float) -> list[float]:
    samples = [seconds_of(call)]
    spent = samples[0]
    while spent < seconds:
        samples.append(seconds_of(call))
        spent += samples[-1]
    return samples


def _on_the_cpu(call: Call) -> list[float]:
    settling = _calls_for(call, SETTLE_SECONDS)
    if settling[0] > 20 * SETTLE_SECONDS:  # so long that the spinning does not matter
        return settling[:1]
    return [statistics.median(_calls_for(call, TRIAL_SECONDS))]


def time_calls(calls: Mapping[str, Call]) -> dict[str, list[float]]:
    """Each call's seconds in each round, on the CPU."""
    return interleave({name: partial(_on_the_cpu, call) for name, call in calls.items()}, ROUNDS)


def time_queued_calls(
    calls: Mapping[str, Call], wait: Call, rounds: int, batch: int
) -> dict[str, list[float]]:
    """The same for calls that only queue their work, as on a GPU. `wait` waits for it."""

    def run_batch(call: Call) -> None:
        for _ in range(batch):
            call()
        wait()

    def trial(call: Call) -> list[float]:
        return [seconds_of(partial(run_batch, call)) / batch]

    trials = {name: partial(trial, call) for name, call in calls.items()}
    interleave(trials, 1)  # to warm up
    return interleave(trials, rounds)


def fastest(calls: Mapping[str, Call]) -> str:
    """The best way to call a peer."""
    if len(calls) == 1:
        return next(iter(calls))
    times = interleave({way: partial(_on_the_cpu, call) for way, call in calls.items()}, 2)
    return min(times, key=lambda way: min(times[way]))


def in_rotation(calls: Iterable[Call]) -> Call:
    """Each call takes the next of them, which has had time to leave the processor's caches."""
    waiting = itertools.cycle(list(calls))
    return lambda: next(waiting)()


def quartiles(samples: Iterable[float]) -> list[float]:
    values = list(samples)
    return statistics.quantiles(values, n=4, method="inclusive") if values[1:] else values * 3


def spread(samples: Sequence[float]) -> dict[str, float]:
    """For too few samples to have quartiles."""
    return {"median": statistics.median(samples), "min": min(samples), "max": max(samples)}


def speed_ratio(own: Sequence[float], other: Sequence[float]) -> list[float]:
    """Quartiles of how many times as fast `own` was, round by round."""
    return quartiles(theirs / ours for ours, theirs in zip(own, other, strict=True))
