"""A case that an answer failed, as tensors that a student can look at and call it with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attnlab.running.arguments import BFLOAT16, Strided
from attnlab_grader.checking.verdict import Example, Verdict
from attnlab_grader.exercises.builders import values_of

_WIDEST_SPAN = 2**26  # elements


def _tensor(argument: Any) -> Any:
    """With the case's own strides. One that spans gigabytes stays as the checker has it."""
    import torch

    if not isinstance(argument, Strided | np.ndarray):
        return argument
    strided = argument if isinstance(argument, Strided) else Strided.of(argument)
    values, strides = values_of(argument), strided.strides
    span = sum(size * abs(step) for size, step in zip(values.shape, strides, strict=True))
    if span > _WIDEST_SPAN or min(strides, default=1) <= 0:
        return argument
    is_brain = values.dtype == BFLOAT16
    plain = torch.from_numpy(np.array(values.view(np.int16) if is_brain else values))
    tensor = torch.empty_strided(values.shape, strides, dtype=plain.dtype).copy_(plain)
    return tensor.view(torch.bfloat16) if is_brain else tensor


@dataclass(frozen=True)
class FailingCase:
    """`kernel(*case.arguments, **case.options)` makes the call. `case["q"]` is one argument."""

    description: str
    named: dict[str, Any]
    options: dict[str, Any]
    expected: dict[str, Any]

    @classmethod
    def of(cls, verdict: Verdict) -> "FailingCase | None":
        examples = (failure.example for _, failure in verdict.failures())
        return next((cls._of(example) for example in examples if example), None)

    @classmethod
    def _of(cls, example: Example) -> "FailingCase":
        case = example.case
        return cls(
            case.description,
            {name: _tensor(argument) for name, argument in case.arguments.items()},
            {**case.options, "threads": example.threads},
            {name: _tensor(np.array(each.values)) for name, each in case.expected.items()},
        )

    @property
    def arguments(self) -> list[Any]:
        return list(self.named.values())

    def __getitem__(self, name: str) -> Any:
        return self.named[name]

    def __repr__(self) -> str:
        return f"<case of {', '.join(self.named)}: {self.description}>"
