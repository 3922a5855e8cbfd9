"""What a server asks for: a few queries on a long cache, a sliding window, and packed batches."""

import math
from functools import partial

import torch

from attnlab.benchmarks import sweep
from attnlab.benchmarks.decode import PAGE_SIZE
from attnlab.benchmarks.sweep import Problem
from attnlab.library.api import attention, varlen_attention
from attnlab.library.decoding import paged_attention
from attnlab.timing import harness
from attnlab.timing.harness import Call, Row

FEW_QUERIES = Problem(1, 32, 32, 32, 8192, 128)  # and every smaller Lq
WINDOW = Problem(1, 8, 8, 4096, 4096, 64, causal=True, window=256)
CHUNK = Problem(1, 32, 8, 256, 4096, 128, causal=True)
# Lengths from 16 to 2,048, evenly spread over their logarithms, in no order.
PACKED_LENGTHS = [round(16 * 128 ** (n * 7 % 16 / 15)) for n in range(16)]
PACKED_HEADS, PACKED_SIZE = 8, 64


def compare_few_queries() -> list[Row]:
    q, k, v = sweep.inputs(FEW_QUERIES)
    return [
        sweep.compare(FEW_QUERIES._replace(Lq=lq), [q[:, :, :lq].contiguous(), k, v]) | {"Lq": lq}
        for lq in range(1, FEW_QUERIES.Lq + 1)
    ]


def _beside(work: str, other: str, own: Call, dense: Call, dense_share: float = 1) -> Row:
    """`dense_share` of the other call's time counts."""
    times = harness.time_calls({"own": own, "dense": dense})
    times["dense"] = [dense_share * seconds for seconds in times["dense"]]
    return {
        "work": work,
        "beside": other,
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "ratio": harness.speed_ratio(times["own"], times["dense"]),
    }


def _backward(forward: Call, qkv: list[torch.Tensor]) -> Call:
    out = forward()
    return partial(torch.autograd.grad, out, qkv, torch.ones_like(out), retain_graph=True)


def compare_window() -> list[Row]:
    qkv = [x.requires_grad_() for x in sweep.inputs(WINDOW)]
    whole = partial(attention, *qkv, causal=True)
    windowed = partial(whole, window=WINDOW.window)
    sweep.validate("window", windowed(), qkv, WINDOW)
    return [
        _beside(f"window={WINDOW.window}, {WINDOW}", "no window", windowed, whole),
        _beside("its backward pass", "no window", _backward(windowed, qkv), _backward(whole, qkv)),
    ]


def compare_packed(causal: bool) -> Row:
    """Beside one sequence with the same FLOPs, as near as a whole length gives them."""

    def pairs(length: int) -> int:
        return length * (length + 1) // 2 if causal else length * length

    def problem(length: int) -> Problem:
        return Problem(1, PACKED_HEADS, PACKED_HEADS, length, length, PACKED_SIZE, causal)

    qkv = sweep.inputs(problem(sum(PACKED_LENGTHS)))
    q, k, v = (x[0].transpose(0, 1).contiguous() for x in qkv)
    ends = torch.tensor([0, *PACKED_LENGTHS]).cumsum(0)
    packed = partial(varlen_attention, q, k, v, ends, ends, causal=causal)
    pieces = (x.split(PACKED_LENGTHS, 2) for x in (packed().transpose(0, 1)[None], *qkv))
    for out, *own in zip(*pieces, strict=True):
        sweep.validate("varlen_attention", out, own, problem(out.shape[2]))
    wanted = sum(map(pairs, PACKED_LENGTHS))
    length = math.isqrt(wanted * (1 + causal))
    dense = partial(attention, *sweep.inputs(problem(length)), causal=causal)
    work = f"{len(PACKED_LENGTHS)} packed sequences" + ", causal" * causal
    return _beside(work, f"one of {length:,}", packed, dense, wanted / pairs(length))


def compare_chunk() -> Row:
    q, k, v = qkv = sweep.inputs(CHUNK)
    count = CHUNK.Lk // PAGE_SIZE
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    k_pages, v_pages = (
        x[0].transpose(0, 1).unflatten(0, (count, -1))[order.argsort()].contiguous() for x in (k, v)
    )
    table = torch.tensor([0, count]), order, torch.tensor([PAGE_SIZE])
    queries, rows = q[0].transpose(0, 1).contiguous(), torch.tensor([0, CHUNK.Lq])
    paged = partial(paged_attention, queries, k_pages, v_pages, *table, qo_indptr=rows)
    sweep.validate("paged_attention", paged().transpose(0, 1)[None], qkv, CHUNK)
    dense = partial(attention, q, k, v, causal="bottom_right")
    return _beside(f"a chunk over pages, {CHUNK}", "a contiguous cache", paged, dense)
