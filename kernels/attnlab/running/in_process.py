"""Calls trusted C++ in this process, on the caller's own memory. A crash here is fatal."""

import ctypes
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attnlab.building.extension import build_extension
from attnlab.building.source import Source
from attnlab.building.toolchain import find_toolchain
from attnlab.running.arguments import Strided, bind, choose, pack, pack_words, unpack_result
from attnlab.running.signature import Signature

_NOT_IMPLEMENTED = 1
_OUT_OF_MEMORY = 2
_Result, _Message = ctypes.c_char * 8, ctypes.c_char * 512


def sizes_of(tensor: Any) -> list[int]:
    return [*tensor.shape, *tensor.stride()]


def view_words(tensor: Any) -> list[int]:
    """A torch tensor as entry.h reads a View. One with no axes comes out as a plain pointer."""
    return [tensor.data_ptr(), *sizes_of(tensor)]


def words_of(tensors: Sequence[Any]) -> list[int]:
    return [word for tensor in tensors for word in view_words(tensor)]


class Packer:
    """Words that repeat from call to call, but for one address in front of each run of them."""

    def __init__(self, runs: Sequence[Sequence[int | float]]) -> None:
        packed = [pack_words(run) for run in runs]
        self._pack = struct.Struct("".join(f"Q{len(run)}s" for run in packed)).pack
        self._fields: list[int | bytes] = [field for run in packed for field in (0, run)]

    def __call__(self, *addresses: int) -> bytes:
        fields = self._fields.copy()
        fields[::2] = addresses
        return self._pack(*fields)


def _raise_for(status: int, name: str, message: bytes) -> None:
    if status == _NOT_IMPLEMENTED:
        raise NotImplementedError(f"{name} reached not_implemented(). Put your code in its place")
    if status == _OUT_OF_MEMORY:
        raise MemoryError(f"{name} could not allocate its scratch memory")
    if status:
        raise RuntimeError(f"{name} failed: {message.decode(errors='replace')}")


class InProcessKernel:
    def __init__(self, source: Source) -> None:
        self._name = source.name
        if openmp := find_toolchain().openmp_runtime:
            ctypes.CDLL(str(openmp), ctypes.RTLD_GLOBAL)
        self.library = build_extension(source).library
        self._entry = ctypes.CDLL(str(self.library)).attnlab_call

    def __call__(self, words: Sequence[int | float], threads: int) -> None:
        """`words` must already have been checked against the kernel's signature."""
        self.call_packed(pack_words(words), threads)

    def call_checked(
        self, variants: Sequence[Signature], given: Sequence[Any], options: Any, threads: int
    ) -> Any:
        """Checks the arguments' types as the runner does. Their sizes are the kernel's affair."""
        signature = choose(variants, given)
        values = bind(signature, given, options)
        tensors = {name: value for name, value in values.items() if isinstance(value, Strided)}
        addresses = {name: tensor.values.ctypes.data for name, tensor in tensors.items()}
        words = pack(signature, values, addresses)
        return unpack_result(signature, self.call_packed(words, threads))

    def call_packed(self, words: bytes, threads: int) -> bytes:
        result, message = _Result(), _Message()
        if status := self._entry(words, result, message, threads):
            _raise_for(status, self._name, message.value)
        return result.raw


class InProcessGpuKernel:
    """A library from build_for_gpu. A call only queues the work, as torch's own operators do."""

    def __init__(self, name: str, library: Path) -> None:
        self._name = name
        self._entry = ctypes.CDLL(str(library)).attnlab_gpu_enqueue

    def __call__(self, words: Sequence[int | float], device: int) -> None:
        result, message = _Result(), _Message()
        status = self._entry(pack_words(words), result, message, device)
        _raise_for(status, self._name, message.value)
