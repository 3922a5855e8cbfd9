"""The CUDA references beside torch's, on a real GPU."""

import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import torch

from attnlab.backends.cuda.driver import SET_UP, unavailable_reason
from attnlab.gpu import tensor_bench
from attnlab.gpu.points import measure_card
from attnlab.gpu.workload import ROUNDS, Attention, Call, time_on
from attnlab.library.cuda import trace
from attnlab.timing import harness

SHAPES = ((4, 16, 4, 1024, 64), (1, 32, 8, 4096, 128), (1, 8, 8, 2048, 256))  # B, Hq, Hkv, L, D
TRACE_SIZE = 16_384
_DTYPES = (torch.float32, torch.float16)


def why_not() -> str:
    """Why CUDA tensors cannot be used here, or "" if they can."""
    if reason := unavailable_reason():
        return str(reason)
    return "" if torch.cuda.is_available() else f"this build of torch has no CUDA. {SET_UP}"


def _beside_torch(ours: Call, theirs: Call, device: str, rounds: int) -> dict[str, float]:
    own, other = time_on(device, {"attnlab": ours, "torch": theirs}, rounds).values()
    return {
        "seconds": statistics.median(own),
        "torch_seconds": statistics.median(other),
        "speed_ratio": harness.speed_ratio(own, other)[1],
    }


def compare_attention(
    shape: tuple[int, ...], dtype: torch.dtype, causal: bool, device: str, rounds: int = ROUNDS
) -> dict[str, Any]:
    work = Attention(shape, dtype, causal, device)
    ours = work.validated("attnlab", work.ours("cuda"))
    theirs = work.validated("torch", work.torch)
    return {"work": str(work), "flops": work.flops, **_beside_torch(ours, theirs, device, rounds)}


def compare_trace(size: int, device: str, rounds: int = ROUNDS) -> dict[str, Any]:
    matrix = torch.rand(size, size, device=device)
    harness.validate("attnlab's trace", trace(matrix), matrix.diagonal().double().sum(), 1e-4)
    timing = _beside_torch(partial(trace, matrix), matrix.trace, device, rounds)
    return {"work": f"trace [{size}, {size}] float32", "flops": size, **timing}


def run(progress: Callable[[str], object]) -> dict[str, Any]:
    if reason := why_not():
        return {"skipped": reason}
    rows = [compare_trace(TRACE_SIZE, "cuda")]
    for shape in SHAPES:
        progress(f"timing attention on the GPU at {list(shape)}")
        rows += [compare_attention(shape, t, c, "cuda") for t in _DTYPES for c in (False, True)]
    results = {"card": asdict(measure_card()), "torch": torch.__version__, "rows": rows}
    return results | {"tensor_cores": tensor_bench.run(progress)}


def table(results: dict[str, Any]) -> str:
    if "skipped" in results:
        return f"The GPU benchmarks were skipped: {results['skipped']}."
    card = results["card"]
    roofs = (
        f"{card['peak_flops'] / 1e12:.1f} TFLOP/s in float32, {card['bandwidth'] / 1e9:.0f} GB/s"
    )
    lines = [f"{card['name']}: {roofs}; torch {results['torch']}", ""]
    lines.append(f"{'work; attention is [B, Hq, Hkv, L, D]':50} ours ms  torch ms  GFLOP/s  ratio")
    for row in results["rows"]:
        lines.append(
            f"{row['work']:50} {row['seconds'] * 1e3:7.3f}  {row['torch_seconds'] * 1e3:8.3f}  "
            f"{row['flops'] / row['seconds'] / 1e9:7.0f}  {row['speed_ratio']:5.3f}"
        )
    if tensor_cores := results.get("tensor_cores"):
        lines += ["", tensor_bench.table(tensor_cores)]
    return "\n".join(lines)


if __name__ == "__main__":
    print(table(run(partial(print, file=sys.stderr, flush=True))))
