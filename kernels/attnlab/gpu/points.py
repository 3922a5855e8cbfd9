"""A CUDA kernel's place on a roofline: counted bytes always, and a time only from a real GPU."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attnlab.backends.cuda.driver import require_gpu
from attnlab.gpu.cards import Card
from attnlab.kernel import CudaKernel
from attnlab.timing.points import flops_of_call
from attnlab.units import format_bytes

_PROBE_FLOATS = 2**27  # 512 MiB, several times the largest L2 cache


@dataclass(frozen=True)
class CudaPoint:
    label: str
    flops: int
    bytes: int  # in the sectors that its warps ask for; a GPU's caches supply some of them
    flops_per_second: float | None = None  # None unless a GPU was timed
    on_tensor_cores: bool = False  # for most of its FLOPs

    @property
    def intensity(self) -> float:
        return self.flops / self.bytes

    def __repr__(self) -> str:
        rate = self.flops_per_second
        speed = f"{rate / 1e9:,.1f} GFLOP/s measured" if rate else "not timed"
        return f"{self.label}: {format_bytes(self.bytes)}, {self.intensity:.3g} FLOP/byte; {speed}"


def place_cuda(
    kernel: CudaKernel,
    *arguments: Any,
    flops: int | None = None,
    label: str | None = None,
    timed_on: tuple[Any, ...] | None = None,
    timed_flops: int | None = None,
    **options: Any,
) -> CudaPoint:
    """Counts a call on the emulator and, if there is a GPU, times one on it.

    What the emulator can count is too small to fill a GPU, so `timed_on` gives larger arguments.
    Without `flops` and `timed_flops`, the first three arguments are attention's q, k and v.
    """
    if flops is None:
        flops = flops_of_call(arguments, options)
    if not timed_on:
        timed_flops = flops
    elif timed_flops is None:
        timed_flops = flops_of_call(timed_on, options, "timed_flops")
    profile = kernel.count(*arguments, **options)
    if profile.findings or not profile.moved_bytes:
        why = profile.findings[0] if profile.findings else "It moves no global memory."
        raise ValueError(f"{kernel.name} has no place on a roofline yet. {why}")
    timing = kernel.time(*(timed_on or arguments), **options) if kernel.gpu else None
    rate = timed_flops / timing.seconds if timing else None
    return CudaPoint(
        label or kernel.name, flops, profile.moved_bytes, rate, profile.tensor_share > 0.5
    )


def probe_kernel() -> CudaKernel:
    return CudaKernel("gpu_probe", Path(__file__).with_name("probes.cu").read_text("utf-8"))


def tensor_probe_kernel() -> CudaKernel:
    code = Path(__file__).with_name("tensor_probe.cu").read_text("utf-8")
    return CudaKernel("tensor_probe", code)


def _best_rate(probe: CudaKernel, *arguments: Any) -> float:
    with contextlib.closing(probe):
        return float(probe(*arguments) / probe.time(*arguments).best)


@functools.cache
def measure_card() -> Card:
    """This GPU's own roofs. Raises NoGpuError without one."""
    gpu = require_gpu("Roofs can be measured only on a GPU")
    sink, tensor_probe = np.zeros(8, np.float32), tensor_probe_kernel()
    return Card(
        gpu.name,
        _best_rate(probe_kernel(), sink, 8192, 8192),
        _best_rate(probe_kernel(), np.zeros(_PROBE_FLOATS, np.float32), 0, 0),
        measured=True,
        tensor_flops=_best_rate(tensor_probe, sink, 8192, 1024) if tensor_probe.gpu else None,
    )
