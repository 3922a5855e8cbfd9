"""The two ends: a call so small that it is all overhead, and the memory and time of a long one."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

from attnlab.benchmarks import prefill
from attnlab.library.api import attention
from attnlab.oracles.attention import attention_oracle
from attnlab.timing import harness
from attnlab.timing.harness import Row

TINY = prefill.Shape(1, 1, 8, 16, 1)
LENGTHS, HEADS, HEAD_SIZE = (1600, 16000), 2, 64


def compare_tiny() -> Row:
    q, k, v = prefill.inputs(TINY)
    calls = {
        "attnlab": partial(attention, q, k, v),
        "torch": partial(scaled_dot_product_attention, q, k, v),
    }
    for name, call in calls.items():
        harness.validate(f"{name} at {TINY}", call(), attention_oracle(q, k, v))
    times = harness.time_calls(calls)
    return {
        "shape": list(TINY[:4]),
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "of_torchs_time": harness.speed_ratio(times["torch"], times["attnlab"]),
    }


def _resident(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def _scratch_bytes(shape: prefill.Shape, threads: int) -> int | None:
    """How far a call raises a new process's memory, less its result. Only Linux says."""
    torch.set_num_threads(threads)
    attention(*prefill.inputs(shape._replace(L=64)))  # loads the code, and starts the threads
    qkv = prefill.inputs(shape)
    try:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before = _resident("VmRSS")
    except OSError:
        return None
    result = attention(*qkv)
    return max(_resident("VmHWM") - before - int(result.nbytes), 0)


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
        scratch = list(new.map(partial(_scratch_bytes, threads=torch.get_num_threads()), shapes))
    return [
        {
            "shape": list(shape[:4]),
            "flops": 4 * HEADS * shape.L**2 * HEAD_SIZE,
            "seconds": harness.quartiles(seconds),
            "scratch_bytes": size,
        }
        for shape, seconds, size in zip(shapes, times.values(), scratch, strict=True)
    ]
