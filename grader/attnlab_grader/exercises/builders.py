"""Shorthand for declaring the small exercises."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attnlab.backends.cpp.tracer.counts import Counts
from attnlab.running.arguments import BFLOAT16, Strided
from attnlab_grader.exercises.model import (
    RESULT,
    Case,
    Cause,
    Exercise,
    Expected,
    Mistake,
    Outputs,
    Reading,
)

EPSILON = float(np.finfo(np.float32).eps)
_TRACED_WIDTH = 8


@dataclass(frozen=True)
class Sizes:
    """A budget's size comes from the seed, so that a technique cannot be kept for one shape."""

    least: int
    most: int
    step: int = 1

    def draw(self, rng: np.random.Generator) -> int:
        return self.least + self.step * int(rng.integers((self.most - self.least) // self.step + 1))

    def __str__(self) -> str:
        return f"{self.least:,} to {self.most:,}"


def drawn(rng: np.random.Generator, **sizes: Any) -> dict[str, Any]:
    """Dv is D, unless it is given."""
    own = {
        name: size.draw(rng) if isinstance(size, Sizes) else size for name, size in sizes.items()
    }
    return ({"Dv": own["D"]} if "D" in own else {}) | own


def both(first: Reading, second: Reading) -> Reading:
    return Reading(first.within and second.within, f"{first.text}; {second.text}")


def random_floats(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def strides_for(
    shape: tuple[int, ...], order: tuple[int, ...], padding: int = 0
) -> tuple[int, ...]:
    """`order` lists the axes from the outermost in memory; `padding` leaves gaps along each."""
    strides, step = [0] * len(shape), 1 + padding
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis] + padding
    return tuple(strides)


def values_of(argument: Strided | np.ndarray) -> np.ndarray:
    return argument.values if isinstance(argument, Strided) else argument


def narrowed(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype != "bfloat16":
        return values.astype(dtype)
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)


def floats_of(argument: Strided | np.ndarray) -> np.ndarray:
    values = values_of(argument)
    if values.dtype == BFLOAT16:
        values = (values["bfloat16"].astype(np.uint32) << 16).view(np.float32)
    return values.astype(np.float64)


def instances(signature: str, *types: str) -> list[str]:
    """A template's signature, with each of these types for T."""
    return [re.sub(r"\bT\b", name, signature) for name in types]


def describe(numbers: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in numbers.items())


def number_case(formula: Callable[..., int], **arguments: int) -> Case:
    """A function of numbers, whose result must be exact."""
    return Case(describe(arguments), arguments, {RESULT: Expected(np.array(formula(**arguments)))})


def wrong_result(name: str, sentence: str, formula: Callable[..., Any]) -> Mistake:
    """`formula` takes the case's arguments by name."""

    def outputs(case: Case) -> Iterator[Outputs]:
        yield {RESULT: np.array(formula(**case.arguments))}

    return Mistake(Cause(name, sentence), outputs)


def with_points(exercise: Exercise, **points: int) -> Exercise:
    """The exercise with other points for the families and budgets that are named."""
    names = [part.name for part in exercise.parts]
    if unknown := sorted(points.keys() - set(names)):
        raise ValueError(f"{exercise.name} has no {unknown[0]}. It has: {', '.join(names)}")
    return replace(
        exercise,
        families=[replace(f, points=points.get(f.name, f.points)) for f in exercise.families],
        budgets=[replace(b, points=points.get(b.name, b.points)) for b in exercise.budgets],
    )


def vector_fmas(counts: Counts, multiply_adds: int) -> tuple[float, str]:
    """The share of that work which vec::fma did, and in words how many were in flight."""
    in_flight = f"{counts.fma_distance}{' or more' if counts.fma_distance == 16 else ''}"
    return counts.vector_fmas * _TRACED_WIDTH / multiply_adds, in_flight


def wrapped_to_int32(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31
