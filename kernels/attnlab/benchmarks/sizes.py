"""The two ends: a call so small that it is all overhead, and the memory and time of a long one."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from attnlab.benchmarks import backward, prefill
from attnlab.library.api import attention
from attnlab.oracles.autograd import attention_oracle
from attnlab.timing import harness
from attnlab.timing.harness import Call, Row

TINY = prefill.Shape(1, 1, 8, 16, 1)
LENGTHS, HEADS, HEAD_SIZE = (1600, 16000), 2, 64


def _both_passes(attend: Call, qkv: list[torch.Tensor]) -> Any:
    out = attend()
    return torch.autograd.grad(out, qkv, out)


def compare_tiny(with_backward: bool = False) -> Row:
    qkv = [x.requires_grad_(with_backward) for x in prefill.inputs(TINY)]
    ways: dict[str, Any] = {"attnlab": attention, "torch": scaled_dot_product_attention}
    calls: dict[str, Call] = {name: partial(attend, *qkv) for name, attend in ways.items()}
    for name, call in calls.items():
        harness.validate(f"{name} at {TINY}", call(), attention_oracle(*qkv[:3]))
        if with_backward:
            backward.validate(f"{name} at {TINY}", ways[name], qkv, causal=False)
            calls[name] = partial(_both_passes, call, qkv)
    times = harness.time_calls(calls)
    return {
        "shape": list(TINY[:4]),
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "of_torchs_time": harness.speed_ratio(times["torch"], times["attnlab"]),
    }


def _resident(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def _scratch_bytes(shape: prefill.Shape, is_backward: bool, threads: int) -> int | None:
    """How far a pass raises a new process's memory, less its results. Only Linux says."""

    def prepared(shape: prefill.Shape) -> Call:
        q, k, v = (x.requires_grad_(is_backward) for x in prefill.inputs(shape))
        if is_backward:
            return backward.backward_of(attention(q, k, v), (q, k, v), q.detach())
        return lambda: [attention(q, k, v)]

    torch.set_num_threads(threads)
    prepared(shape._replace(L=64))()  # loads the code, and starts the threads
    call = prepared(shape)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before = _resident("VmRSS")
    except OSError:
        return None
    results = call()
    return max(_resident("VmHWM") - before - sum(int(x.nbytes) for x in results), 0)


def compare_lengths() -> list[Row]:
    shapes = [prefill.Shape(1, HEADS, length, HEAD_SIZE, HEADS) for length in LENGTHS]
    calls = {}
    for shape in shapes:
        q, k, v = prefill.inputs(shape)
        rows = prefill.sample_rows(shape.L)
        calls[str(shape)] = call = partial(attention, q, k, v)
        harness.validate(str(shape), call()[:, :, rows], attention_oracle(q[:, :, rows], k, v))
    times = harness.time_calls(calls)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as new:
        measure = partial(_scratch_bytes, threads=torch.get_num_threads())
        scratch = [list(new.map(measure, [shape] * 2, (False, True))) for shape in shapes]
    return [
        {
            "shape": list(shape[:4]),
            "flops": 4 * HEADS * shape.L**2 * HEAD_SIZE,
            "seconds": harness.quartiles(seconds),
            "scratch_bytes": size[0],
            "backward_scratch_bytes": size[1],
        }
        for shape, seconds, size in zip(shapes, times.values(), scratch, strict=True)
    ]
