"""A kernel's place on the roofline: its FLOPs, its counted bytes and its measured time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from attnlab.backends.cpp.tracer.counts import LINE_BYTES, MAX_CACHE_BYTES
from attnlab.kernel import Kernel
from attnlab.running.arguments import causal_form
from attnlab.running.clock import Timing, time_call
from attnlab.timing.caches import cache_in_front_of
from attnlab.units import format_bytes, format_seconds


@dataclass(frozen=True)
class Point:
    label: str
    flops: int
    bytes: int
    seconds: float
    level: str = "L2"  # the level of the memory that supplied the bytes
    threads: int = 1
    counted: bool = True  # if not, `bytes` is only the least that the problem allows

    @property
    def intensity(self) -> float:
        return self.flops / self.bytes

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds

    def __repr__(self) -> str:
        speed = f"{format_seconds(self.seconds)}, {self.flops_per_second / 1e9:.1f} GFLOP/s"
        least, most = ("", "") if self.counted else ("at least ", "at most ")
        traffic = f"{least}{format_bytes(self.bytes)} from {self.level}"
        return f"{self.label}: {speed}; {traffic}, {most}{self.intensity:.2f} FLOP/byte"


def attention_flops(q: Any, k: Any, v: Any, causal: bool | str = False) -> int:
    """The two products' FLOPs over the visible pairs, for HND tensors or one head's matrices."""
    *outer, lq, d = q.shape
    lk, dv = v.shape[-2:]
    diagonal = {"none": lk, "top_left": 0, "bottom_right": lk - lq}[causal_form(causal)]
    pairs = int(np.clip(np.arange(lq) + diagonal + 1, 0, lk).sum())
    return int(np.prod(outer)) * pairs * 2 * int(d + dv)


def flops_of_call(
    arguments: Sequence[Any], options: Mapping[str, Any], keyword: str = "flops"
) -> int:
    """`keyword` is how the caller could have given them instead."""
    if len(arguments) < 3 or any(getattr(tensor, "ndim", 0) < 2 for tensor in arguments[:3]):
        raise TypeError(f"Give {keyword}=: it is worked out only for arguments that start q, k, v")
    q, k, v = arguments[:3]
    return attention_flops(q, k, v, causal=options.get("causal", False))


def place(
    kernel: Kernel,
    *arguments: Any,
    flops: int | None = None,
    label: str | None = None,
    level: str = "L2",
    threads: int = 1,
    **options: Any,
) -> Point:
    """Times a call, and counts the bytes that `level` supplies to the cache in front of it.

    Without `flops`, the first three arguments are taken for attention's q, k and v.
    """
    cache_bytes = min(cache_in_front_of(level), MAX_CACHE_BYTES) // LINE_BYTES * LINE_BYTES
    if flops is None:
        flops = flops_of_call(arguments, options)
    # One thread's count: each core has its own nearest caches, and sees a like share.
    traffic = kernel.count(*arguments, cache_bytes=cache_bytes, **options).traffic_bytes
    if traffic <= cache_bytes:
        raise ValueError(
            f"These tensors fit in the {format_bytes(cache_bytes)} cache in front of {level}, so "
            f"repeated calls fetch nothing from {level}. Use larger tensors or a nearer level."
        )
    seconds = kernel.time(*arguments, threads=threads, **options).seconds
    return Point(label or kernel.name, flops, traffic, seconds, level, threads)


def time_torch(q: Any, k: Any, v: Any, causal: bool, threads: int) -> Timing:
    import torch

    attend = torch.nn.functional.scaled_dot_product_attention
    grouped = q.shape[1] != k.shape[1]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return time_call(lambda: attend(q, k, v, is_causal=causal, enable_gqa=grouped))
    finally:
        torch.set_num_threads(before)


def place_torch(
    q: Any, k: Any, v: Any, *, causal: bool = False, level: str = "L2", threads: int = 1
) -> Point:
    """torch's own attention. It cannot be traced, so its bytes are the least possible."""
    cache_in_front_of(level)
    if not isinstance(causal, bool):
        raise ValueError(f"causal must be True or False, as torch has only those, not {causal!r}")
    q, k, v = (tensor[(None,) * (4 - tensor.ndim)] for tensor in (q, k, v))
    timing = time_torch(q, k, v, causal, threads)
    elements = q.numel() + k.numel() + v.numel() + q[..., 0].numel() * v.shape[-1]
    flops = attention_flops(q, k, v, causal)
    return Point("torch", flops, elements * q.element_size(), timing.seconds, level, threads, False)
