"""Many queries at once, beside torch and ONNX Runtime."""

import statistics
from functools import partial
from typing import NamedTuple

import torch

from attnlab.benchmarks import pacers
from attnlab.benchmarks.peers import onnx_ways, torch_ways
from attnlab.library.api import attention
from attnlab.oracles.autograd import attention_oracle
from attnlab.timing import harness
from attnlab.timing.harness import Call, Row
from attnlab.timing.points import attention_flops

_ROWS_CHECKED = 48


class Shape(NamedTuple):
    B: int
    Hq: int
    L: int
    D: int
    Hkv: int


SHAPES = [
    Shape(1, 4, 1024, 32, 4),
    Shape(1, 12, 1024, 64, 12),
    Shape(1, 8, 2048, 128, 8),
    Shape(8, 12, 128, 64, 12),
    Shape(2, 12, 197, 64, 12),
    Shape(1, 9, 4096, 64, 3),
]
ODD_SHAPES = [
    Shape(1, 5, 1001, 80, 5),
    Shape(3, 7, 333, 41, 1),
    Shape(1, 3, 1537, 200, 3),
    Shape(1, 1, 2999, 96, 1),
    Shape(32, 6, 37, 24, 6),
]


def inputs(shape: Shape, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    return [
        harness.random_tensor(shape.B, heads, shape.L, shape.D, dtype=dtype, seed=seed)
        for seed, heads in enumerate((shape.Hq, shape.Hkv, shape.Hkv))
    ]


def sample_rows(length: int) -> torch.Tensor:
    """Few enough for the float64 oracle, from the first to the last."""
    return torch.linspace(0, length - 1, min(length, _ROWS_CHECKED)).long()


def compare(shape: Shape, causal: bool, dtype: torch.dtype) -> Row:
    q, k, v = inputs(shape, dtype)
    rows = sample_rows(shape.L)
    visible = torch.arange(shape.L) <= rows[:, None] if causal else None
    expected = attention_oracle(q[:, :, rows], k, v, mask=visible)

    calls: dict[str, Call] = {}
    chosen = {}
    contestants: dict[str, dict[str, Call]] = {
        "attnlab": {"auto": partial(attention, q, k, v, causal=causal)},
        "torch": torch_ways(q, k, v, causal),
        "onnxruntime": onnx_ways(q, k, v, causal),
    }
    for name, ways in contestants.items():
        for way, call in ways.items():
            harness.validate(f"{name} ({way}) at {shape}", call()[:, :, rows], expected)
        if ways:
            chosen[name] = harness.fastest(ways)
            calls[name] = ways[chosen[name]]

    row = timed_beside_peers(shape, causal, attention_flops(q, k, v, causal), calls)
    size = 2 * q.nbytes + k.nbytes + v.nbytes
    return row | {"dtype": harness.name_of(dtype), "bytes": size, "called_as": chosen}


def timed_beside_peers(shape: Shape, causal: bool, flops: int, calls: dict[str, Call]) -> Row:
    fmas = pacers.arithmetic()
    times = harness.time_calls({"peak": fmas, **calls})
    peak = pacers.peak_flops(fmas, times.pop("peak"))
    gflops = {name: flops / statistics.median(seconds) / 1e9 for name, seconds in times.items()}
    rival = max(gflops.keys() - {"attnlab"}, key=gflops.__getitem__)
    low, ratio, high = harness.speed_ratio(times["attnlab"], times["torch"])
    return {
        "shape": list(shape[:4]),
        "kv_heads": shape.Hkv,
        "causal": causal,
        "flops": flops,
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "gflops": gflops["attnlab"],
        "torch_gflops": gflops["torch"],
        "onnxruntime_gflops": gflops.get("onnxruntime"),
        "speed_ratio": ratio,
        "ratio_quartiles": [low, high],
        "peak_flops": peak,
        "of_peak": pacers.share_of(flops / peak, times["attnlab"]),
        "over_faster_peer": harness.speed_ratio(times["attnlab"], times[rival]),
    }
