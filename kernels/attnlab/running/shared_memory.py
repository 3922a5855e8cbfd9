"""Lays a call's tensors out in one file that the runner maps, with a guard on both sides of each.

The file is sparse, so strides that span gigabytes cost only the pages that hold elements.
"""

import mmap
import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from attnlab.errors import ToolchainError
from attnlab.running.arguments import BFLOAT16, Strided
from attnlab.running.signature import MAX_RANK

# The NaN that marks memory as never written; the runtimes have the same bits.
POISON_BITS = 0x7FC0DEAD
_POISON = {"float16": 0x7EAD, "float32": POISON_BITS, "int32": POISON_BITS}
_POISON["int64"] = POISON_BITS << 32 | POISON_BITS
_MIN_GUARD_BYTES = 2**20
_MAX_POISONED_BYTES = 2**26


def poisoned(shape: tuple[int, ...], dtype: str = "float32") -> np.ndarray:
    if dtype == "bfloat16":  # the same bits, which here are a huge number and no NaN
        return poisoned(shape, "float16").view(BFLOAT16)
    return np.full(shape, _POISON[dtype], f"u{np.dtype(dtype).itemsize}").view(dtype)


def is_poison(array: np.ndarray) -> np.ndarray:
    if array.dtype.name not in _POISON:
        return np.zeros(array.shape, bool)
    return np.asarray(array.view(f"u{array.itemsize}") == _POISON[array.dtype.name])


@dataclass
class _Block:
    """Tensors that overlap in the caller's memory, and so must overlap in the runner's."""

    low: int
    high: int
    origins: dict[str, int] = field(default_factory=dict)
    start: int = 0

    @property
    def size(self) -> int:
        return (self.high - self.low) // mmap.PAGESIZE * mmap.PAGESIZE + mmap.PAGESIZE

    @property
    def guard(self) -> int:
        return max(self.size, _MIN_GUARD_BYTES)


def _blocks(tensors: Mapping[str, Strided]) -> list[_Block]:
    in_place: list[_Block] = []
    apart: list[_Block] = []
    for name, tensor in tensors.items():
        values = tensor.values
        reaches = [
            (n - 1) * s * values.itemsize for n, s in zip(values.shape, tensor.strides, strict=True)
        ]
        reaches = reaches if values.size else []
        origin = values.ctypes.data
        low = origin + sum(reach for reach in reaches if reach < 0)
        high = origin + sum(reach for reach in reaches if reach > 0) + values.itemsize
        block = _Block(low, high, {name: origin})
        (in_place if tensor.strides == Strided.of(values).strides else apart).append(block)
    merged: list[_Block] = []
    for block in sorted(in_place, key=lambda block: block.low):
        if merged and block.low < merged[-1].high:
            merged[-1].high = max(merged[-1].high, block.high)
            merged[-1].origins |= block.origins
        else:
            merged.append(block)
    # In argument order, so that the layout does not depend on the caller's allocator.
    return sorted(merged + apart, key=lambda block: min(map(list(tensors).index, block.origins)))


class SharedTensors:
    """Offsets are in bytes from the start of the file."""

    def __init__(self, tensors: Mapping[str, Strided], writable: Collection[str]) -> None:
        self.tensors = tensors
        self._writable = writable
        self._blocks = _blocks(tensors)
        self.offsets: dict[str, int] = {}
        self.size = mmap.PAGESIZE
        for block in self._blocks:
            block.start = self.size + block.guard
            self.size = block.start + block.size + block.guard
            for name, origin in block.origins.items():
                self.offsets[name] = block.start + origin - block.low
        try:
            with anonymous_file() as file:
                file.truncate(self.size)
                self._memory = mmap.mmap(file.fileno(), self.size)
                self.fd = os.dup(file.fileno())
        except OSError as error:
            problem = f"There is no room for the tensors' shared memory: {error.strerror}"
            raise ToolchainError(problem) from error
        for block in self._blocks:
            if block.size <= _MAX_POISONED_BYTES:
                np.frombuffer(self._memory, np.uint32, block.size // 4, block.start)[:] = (
                    POISON_BITS
                )
        for name, tensor in tensors.items():
            # Along an axis of stride 0 there is one element, however long the axis is.
            stored = (*(slice(None) if stride else slice(1) for stride in tensor.strides), ...)
            self._view(name)[stored] = tensor.values[stored]

    def _view(self, name: str) -> np.ndarray:
        values, strides = self.tensors[name].values, self.tensors[name].strides
        steps = [stride * values.itemsize for stride in strides]
        return np.ndarray(values.shape, values.dtype, self._memory, self.offsets[name], steps)

    def copy_back(self) -> None:
        for name in self._writable:
            self.tensors[name].values[...] = self._view(name)

    def accessible(self) -> list[tuple[int, int, bool]]:
        """The start, size and writability of each part of the file that is no guard."""
        return [
            (block.start, block.size, any(name in self._writable for name in block.origins))
            for block in self._blocks
        ]

    def layouts(self, base: int) -> list[int]:
        """A runtime's TensorLayout for each tensor, with the file mapped at `base`."""
        words = []
        for name, tensor in self.tensors.items():
            block = next(block for block in self._blocks if name in block.origins)
            zone = [base + block.start - block.guard, block.size + 2 * block.guard]
            padding = [1] * (MAX_RANK - tensor.values.ndim)
            element = [
                base + self.offsets[name],
                tensor.values.itemsize,
                int(name in self._writable),
            ]
            words += [*zone, *element, *padding, *tensor.values.shape, *padding, *tensor.strides]
        return words

    def nearest(self, offset: int) -> tuple[str, int] | None:
        """The tensor that a byte belongs with, and how many elements it lies from its first."""
        for block in self._blocks:
            if block.start - block.guard <= offset < block.start + block.size + block.guard:
                name = min(block.origins, key=lambda name: abs(offset - self.offsets[name]))
                return name, (offset - self.offsets[name]) // self.tensors[name].values.itemsize
        return None

    def close(self) -> None:
        os.close(self.fd)


def anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("attnlab"), "r+b")
    return tempfile.TemporaryFile()
