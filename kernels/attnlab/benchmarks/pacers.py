"""The roofs, measured in the same rounds as the kernels under them.

On a shared machine the cores' speed changes from second to second, and the bandwidth from one
allocation to the next. So the memory roof is a plain read of the very tensors that a kernel reads.
Other programs can only lower a reading, so a roof is the best of them all.
"""

import functools
import struct
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from attnlab.building.source import Source
from attnlab.running.arguments import pack_words
from attnlab.running.in_process import InProcessKernel
from attnlab.timing import harness
from attnlab.timing.harness import Call
from attnlab.timing.roofs import measure_roofs, probe_source

_WAYS_TO_READ = 4
_FMA_PIECES_A_THREAD = 32


@functools.cache
def _pacers() -> InProcessKernel:
    code = Path(__file__).with_name("pacers.cpp").read_text("utf-8")
    return InProcessKernel(Source("pace", code).linked({"probe": probe_source()}))


def _pace(address: int, pieces: int, way: int = 0) -> float:
    word = _pacers().call_packed(pack_words([address, pieces, way]), torch.get_num_threads())
    return float(struct.unpack("d", word)[0])


def arithmetic() -> Call:
    """A call of nothing but FMAs, which returns its FLOPs."""
    return partial(_pace, 0, _FMA_PIECES_A_THREAD * torch.get_num_threads())


def reading(tensors: Sequence[torch.Tensor]) -> Call:
    """The fastest plain read of the next of these contiguous tensors, which returns its bytes."""

    def read(tensor: torch.Tensor, way: int) -> float:
        return _pace(tensor.data_ptr(), tensor.nbytes // 2**20, way)

    ways = {
        str(way): harness.in_rotation(partial(read, tensor, way) for tensor in tensors)
        for way in range(_WAYS_TO_READ)
    }
    return ways[harness.fastest(ways)]


def best_rate(pacer: Call, paces: list[float]) -> float:
    return float(pacer()) / min(paces)


def peak_flops(fmas: Call, paces: list[float]) -> float:
    return max(best_rate(fmas, paces), measure_roofs().peak_flops)


def share_of(least_seconds: float, times: list[float]) -> list[float] | None:
    """Quartiles of the share of a roof. None if the kernel beat it, which shows that the roof was
    only ever read while the machine was busy."""
    shares = harness.quartiles(least_seconds / seconds for seconds in times)
    return shares if max(shares) <= 1 else None
