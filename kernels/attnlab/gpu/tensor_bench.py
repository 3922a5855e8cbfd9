"""impl="cuda_mma" beside torch's flash and cuDNN back ends, on a real GPU."""

import statistics
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from attnlab.gpu.workload import ROUNDS, Attention, Call, time_on
from attnlab.timing import harness

# As in the FlashAttention papers, a batch always has 16,384 tokens, and its heads 2,048 columns.
LENGTHS = (1024, 2048, 4096, 8192, 16_384)
SHAPES = [(16_384 // n, 2048 // d, 2048 // d, n, d) for d in (64, 128) for n in LENGTHS]
PEERS = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}


def held_to(backend: SDPBackend, call: Call) -> Call | None:
    """None if this build of torch, or this card, lacks that back end."""

    def held() -> torch.Tensor:
        with sdpa_kernel(backend):
            return call()

    try:
        with warnings.catch_warnings(action="ignore"):  # one for each back end that is turned off
            held()
    except RuntimeError:
        return None
    return held


def compare(
    shape: tuple[int, ...], dtype: torch.dtype, causal: bool, device: str, rounds: int = ROUNDS
) -> dict[str, Any]:
    work = Attention(shape, dtype, causal, device)
    calls = {"attnlab": work.ours("cuda_mma")}
    calls |= {name: call for name, peer in PEERS.items() if (call := held_to(peer, work.torch))}
    times = time_on(device, {name: work.validated(name, c) for name, c in calls.items()}, rounds)
    ratios = {n: harness.speed_ratio(times["attnlab"], times[n])[1] for n in PEERS if n in times}
    return {
        "work": str(work),
        "flops": work.flops,
        "seconds": {name: statistics.median(seconds) for name, seconds in times.items()},
        "speed_ratios": ratios,
    }


def why_not() -> str:
    return "it needs compute capability 8.0" if torch.cuda.get_device_capability() < (8, 0) else ""


def run(progress: Callable[[str], object]) -> dict[str, Any]:
    if reason := why_not():
        return {"skipped": reason}
    rows = []
    for shape in SHAPES:
        progress(f"timing the tensor-core kernel at {list(shape)}")
        rows += [compare(shape, torch.float16, causal, "cuda") for causal in (False, True)]
    return {"rows": rows}


def table(results: dict[str, Any]) -> str:
    if "skipped" in results:
        return f"The tensor-core kernel was skipped: {results['skipped']}."
    names = ["attnlab", *PEERS]
    heads = [*names, *(f"/ {name}" for name in PEERS)]
    lines = [f"{'cuda_mma, in TFLOP/s':52}" + "".join(f"{head:>9}" for head in heads)]
    for row in results["rows"]:
        rates = {name: row["flops"] / time / 1e12 for name, time in row["seconds"].items()}
        cells = [f"{rates[name]:.3g}" if name in rates else "-" for name in names]
        ratios = row["speed_ratios"]
        cells += [f"{ratios[name]:.2f}" if name in ratios else "-" for name in PEERS]
        lines.append(f"{row['work']:52}" + "".join(f"{cell:>9}" for cell in cells))
    return "\n".join(lines)
