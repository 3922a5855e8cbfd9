"""One mma as the tensor core saw it: its four matrices, and the lane that held each element."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from attnlab.errors import Location

_ROWS = 16


@dataclass(frozen=True, eq=False)
class WarpMatrix:
    """A matrix in a warp's registers. The three arrays all have its shape."""

    values: np.ndarray
    lanes: np.ndarray
    slots: np.ndarray  # the place in that lane's fragment; 16-bit elements go two to a register

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> Self:
        bits, lanes, slots = (
            np.array(raw[name], np.int32).reshape(_ROWS, -1) for name in ("bits", "lanes", "slots")
        )
        return cls(bits.view(np.float32), lanes, slots)

    def fragment(self, lane: int) -> np.ndarray:
        """The values that one lane holds, in the order of its registers."""
        if lane not in range(32):
            raise ValueError(f"lane must be from 0 to 31, not {lane!r}")
        held = self.lanes == lane
        return np.asarray(self.values[held][self.slots[held].argsort()])


@dataclass(frozen=True, eq=False)
class Product:
    """d = a b + c."""

    location: Location
    a: WarpMatrix
    b: WarpMatrix
    c: WarpMatrix
    d: WarpMatrix

    @classmethod
    def of(cls, raw: Mapping[str, Any], location: Location) -> Self:
        return cls(location, *(WarpMatrix.of(raw[name]) for name in "abcd"))

    def __repr__(self) -> str:
        return f"<the first product of {self.location}>"
