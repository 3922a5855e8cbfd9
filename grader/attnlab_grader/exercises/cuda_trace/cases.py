"""One matrix, and the case that it becomes for each of the three exercises."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from attnlab.running.arguments import Strided
from attnlab.running.shared_memory import poisoned
from attnlab_grader.exercises.builders import EPSILON, strides_for
from attnlab_grader.exercises.model import RESULT, Case, Expected

Rng = np.random.Generator

STORAGE = {
    "": None,
    "stored column by column": lambda shape: strides_for(shape, (1, 0)),
    "a slice of a larger matrix": lambda shape: strides_for(shape, (0, 1), 2),
    "rows 2^30 elements apart": lambda shape: (2**30, 1),
    "rows 2^31 elements apart": lambda shape: (2**31, 1),
}


@dataclass(frozen=True)
class Matrix:
    rows: int
    cols: int
    dtype: str = "int32"
    storage: str = ""
    largest: int = 99

    def make(self, rng: Rng) -> Strided:
        # A long matrix holds one value for each row, so that it costs no more than its diagonal.
        shape = (self.rows, 1 if self._is_long else self.cols)
        if self.dtype == "int32":
            values = rng.integers(self.largest // 2, self.largest, shape, np.int32, endpoint=True)
            values[1::3] *= -1
        else:
            values = (1 + rng.random(shape)).astype(np.float32)
        if self._is_long:
            return Strided(np.broadcast_to(values, (self.rows, self.cols)), (1, 0))
        strides = STORAGE[self.storage]
        return Strided(values, strides(shape) if strides else strides_for(shape, (0, 1)))

    @property
    def _is_long(self) -> bool:
        return self.rows * self.cols > 2**21

    def __str__(self) -> str:
        size = f"{self.dtype.removesuffix('32')} [{self.rows}, {self.cols}]"
        extreme = "entries near 2^31" if self.largest > 99 else ""
        return "; ".join(filter(None, [size, self.storage, extreme]))

    def smaller(self) -> Iterator["Matrix"]:
        if min(self.rows, self.cols) > 1:
            yield replace(self, rows=(self.rows + 1) // 2, cols=(self.cols + 1) // 2)


def _trace_of(matrix: np.ndarray) -> Expected:
    diagonal = matrix.diagonal()
    if matrix.dtype == np.int32:
        return Expected(np.array(diagonal.sum(dtype=np.int64)))
    # Room for a sum in any order, and far less than one entry.
    error = EPSILON * (8 + len(diagonal) ** 0.5) * abs(diagonal).sum(dtype=np.float64)
    return Expected(np.array(diagonal.sum(dtype=np.float64)), error)


def diagonal_call(matrix: Strided) -> tuple[dict, dict]:
    diagonal = matrix.values.diagonal()
    arguments = {"matrix": matrix, "diagonal": poisoned(diagonal.shape)}
    return arguments, {"diagonal": Expected(diagonal, axes=("i",))}


def trace_call(matrix: Strided) -> tuple[dict, dict]:
    total = poisoned((), "int64" if matrix.values.dtype == np.int32 else "float32")
    return {"matrix": matrix, "total": total}, {"total": _trace_of(matrix.values)}


def host_call(matrix: Strided) -> tuple[dict, dict]:
    rows, cols = matrix.values.shape
    return {"matrix": matrix.values, "rows": rows, "cols": cols}, {RESULT: _trace_of(matrix.values)}


Call = Callable[[Strided], tuple[dict, dict]]


def case_of(call: Call, matrix: Matrix, rng: Rng) -> Case:
    return Case(
        str(matrix),
        *call(matrix.make(rng)),
        smaller=lambda: (case_of(call, smaller, rng) for smaller in matrix.smaller()),
        device_bytes=4 * min(matrix.rows, matrix.cols),
    )
