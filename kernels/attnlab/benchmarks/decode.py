"""One query a head, on caches that are too large for the processor's own."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention

from attnlab.benchmarks import pacers
from attnlab.library.api import attention
from attnlab.library.decoding import paged_attention
from attnlab.oracles.autograd import attention_oracle
from attnlab.timing import harness
from attnlab.timing.caches import cache_sizes
from attnlab.timing.harness import Call, Row

PAGE_SIZE = 16
_CACHES_WORTH = 8  # of the last level, before a KV cache is read again
_MOST_BYTES = 2**30


class Shape(NamedTuple):
    Hq: int
    Hkv: int
    Lk: int  # a whole number of pages
    D: int


SHAPES = [Shape(32, 32, 16384, 128), Shape(32, 8, 16384, 128)]
ODD_SHAPES = [Shape(9, 3, 30000, 64), Shape(14, 2, 50000, 72)]
ONE_KV_HEAD = Shape(4, 1, 131072, 128)


def layers(shape: Shape, dtype: torch.dtype) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """q, and as many copies of k and v, stacked, as it takes to overflow the last-level cache."""
    kv = harness.random_tensor(2, 1, shape.Hkv, shape.Lk, shape.D, dtype=dtype)
    wanted = min(_CACHES_WORTH * max(cache_sizes().values()), _MOST_BYTES)
    q = harness.random_tensor(1, shape.Hq, 1, shape.D, dtype=dtype, seed=1)
    return q, [kv, *(kv.clone() for _ in range(1, math.ceil(wanted / kv.nbytes)))]


def expected_output(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """A KV head at a time, with its group as the queries, which spares the oracle's memory."""
    groups = q.reshape(1, k.shape[1], -1, q.shape[3])
    heads = zip(groups.split(1, 1), k.split(1, 1), v.split(1, 1), strict=True)
    return torch.cat([attention_oracle(*head) for head in heads], 1).reshape(q.shape)


def _as_pages(kv: torch.Tensor, layout: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The same memory as a pool [2, P, ...], and a shuffled order of its pages."""
    _, _, hkv, length, d = kv.shape
    count = length // PAGE_SIZE
    page = (PAGE_SIZE, hkv, d) if layout == "NHD" else (hkv, PAGE_SIZE, d)
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return kv.view(2, count, *page), order


def _paged(q: torch.Tensor, kv: torch.Tensor, layout: str) -> Call:
    pool, order = _as_pages(kv, layout)
    table = torch.tensor([0, len(order)]), order, torch.tensor([PAGE_SIZE])
    return partial(paged_attention, q[:, :, 0], pool[0], pool[1], *table, layout=layout)


def _expected_of_pages(q: torch.Tensor, kv: torch.Tensor, layout: str) -> torch.Tensor:
    """Read as pages, the memory holds other keys for each head. Their order does not matter."""
    pool, _ = _as_pages(kv, layout)
    by_head = pool.permute(0, 3, 1, 2, 4) if layout == "NHD" else pool.transpose(1, 2)
    return expected_output(q, *by_head.reshape(kv.shape))


def _ways(q: torch.Tensor, kv: torch.Tensor) -> dict[str, Call]:
    is_grouped = q.shape[1] > kv.shape[2]
    ways: dict[str, Call] = {
        "attnlab": partial(attention, q, *kv),
        "paged NHD": _paged(q, kv, "NHD"),
        "paged HND": _paged(q, kv, "HND"),
        "torch": partial(scaled_dot_product_attention, q, kv[0], kv[1], enable_gqa=is_grouped),
    }
    if is_grouped:  # torch shares no reads within a group, unless it is told that they are queries
        folded = q.view(1, kv.shape[2], -1, q.shape[3])
        ways["torch folded"] = partial(scaled_dot_product_attention, folded, *kv)
    return ways


def compare(shape: Shape, dtype: torch.dtype) -> Row:
    q, caches = layers(shape, dtype)
    by_layer = [_ways(q, kv) for kv in caches]
    contiguous = expected_output(q, *caches[0])
    paged = {f"paged {way}": _expected_of_pages(q, caches[0], way) for way in ("NHD", "HND")}
    for name, call in by_layer[0].items():
        harness.validate(f"{name} at {shape}", call().reshape(q.shape), paged.get(name, contiguous))
    calls = {name: harness.in_rotation(ways[name] for ways in by_layer) for name in by_layer[0]}
    fmas, reads = pacers.arithmetic(), pacers.reading(caches)
    times = harness.time_calls({"peak": fmas, "bandwidth": reads, **calls})
    flops, own = 4 * shape.Hq * shape.Lk * shape.D, times["attnlab"]
    peak = pacers.peak_flops(fmas, times.pop("peak"))
    bandwidth = pacers.best_rate(reads, times.pop("bandwidth"))
    return {
        "shape": list(shape),
        "dtype": harness.name_of(dtype),
        "flops": flops,
        "bytes": caches[0].nbytes,
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "peak_flops": peak,
        "bandwidth": bandwidth,
        "of_roofline": pacers.share_of(max(flops / peak, caches[0].nbytes / bandwidth), own),
        "over": {
            name: harness.speed_ratio(times["attnlab"], seconds)
            for name, seconds in times.items()
            if name != "attnlab"
        },
    }


def scaling(shape: Shape) -> Row:
    """All of torch's threads against one."""
    q, caches = layers(shape, torch.float32)
    harness.validate(
        f"attnlab at {shape}", attention(q, *caches[0]), expected_output(q, *caches[0])
    )
    threads = torch.get_num_threads()
    decode = harness.in_rotation(partial(attention, q, *kv) for kv in caches)

    def on(count: int) -> None:
        torch.set_num_threads(count)
        decode()

    try:
        times = harness.time_calls({"all": partial(on, threads), "one": partial(on, 1)})
    finally:
        torch.set_num_threads(threads)
    speed_up = harness.speed_ratio(times["all"], times["one"])
    return {"shape": list(shape), "threads": threads, "over_one_thread": speed_up}
