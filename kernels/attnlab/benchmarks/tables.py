"""The results as tables, which are also Markdown."""

import statistics
from collections.abc import Iterator, Sequence

from attnlab.benchmarks import sweep
from attnlab.timing.harness import Row
from attnlab.timing.roofs import Roofs
from attnlab.units import format_bytes, format_seconds


def _table(title: str, heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    lines = (
        "| " + " | ".join(map(str.ljust, cells, widths)) + " |"
        for cells in (heads, ["-" * width for width in widths], *rows)
    )
    return "\n".join([title, "", *lines])


def _spread(quartiles: Sequence[float]) -> str:
    return "{1:.2f} ({0:.2f} to {2:.2f})".format(*quartiles)


def _share(quartiles: Sequence[float] | None) -> str:
    return f"{quartiles[1]:.0%}" if quartiles else "no steady roof"


def _prefill(title: str, rows: list[Row]) -> str:
    heads = ["[B, H, L, D]", "Causal", "Ours", "Of peak", "torch"]
    has_onnx = any(row.get("onnxruntime_gflops") for row in rows)
    cells = [
        [
            f"{row['shape']}" + f" on {row['kv_heads']}" * (row["kv_heads"] != row["shape"][1]),
            "yes" if row["causal"] else "no",
            f"{row['gflops']:.0f}",
            _share(row["of_peak"]),
            f"{row['torch_gflops']:.0f}",
            *[f"{onnx:.0f}" if (onnx := row.get("onnxruntime_gflops")) else ""] * has_onnx,
            _spread(row["over_faster_peer"]),
        ]
        for row in rows
    ]
    ratios = [row["over_faster_peer"][1] for row in rows]
    summary = f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
    heads += ["ONNX Runtime", "Over the faster peer"] if has_onnx else ["Over torch"]
    table = _table(f"{title}, in GFLOP/s", heads, cells)
    return f"{table}\n\n{summary}"


def _decode(title: str, rows: list[Row]) -> str:
    heads = ["[Hq, Hkv, Lk, D]", "Type", "Time", "Read, GB/s", "Of roofline", "Over torch"]
    cells = []
    for row in rows:
        over = row["over"]
        ways = (over[name] for name in over if name.startswith("torch"))
        cells.append(
            [
                f"{row['shape']}",
                row["dtype"],
                format_seconds(row["seconds"]["attnlab"][1]),
                f"{row['bandwidth'] / 1e9:.0f}",
                _share(row["of_roofline"]),
                _spread(min(ways, key=lambda ratio: ratio[1])),
                *(f"{over[f'paged {layout}'][1] - 1:+.0%}" for layout in ("NHD", "HND")),
            ]
        )
    return _table(title, [*heads, "Paged NHD", "Paged HND"], cells)


def _over_torch(title: str, rows: list[Row]) -> str:
    cells = [
        [
            row["problem"],
            *(format_seconds(row["seconds"][name][1]) for name in ("attnlab", "torch")),
            _spread(row["over_torch"]),
        ]
        for row in rows
    ]
    return _table(title, ["[B, Hq, Hkv, Lq, Lk, D]", "Ours", "torch", "Over torch"], cells)


def _sweep(rows: list[Row]) -> Iterator[str]:
    limit = format_seconds(sweep.SHORTEST_SECONDS)
    for is_long, words in ((True, f"over {limit}"), (False, f"within {limit}")):
        own = [row for row in rows if sweep.is_long(row) == is_long]
        own.sort(key=lambda row: row["over_torch"][1])
        if ratios := [row["over_torch"][1] for row in own]:
            title = (
                f"Of {len(rows)} random shapes, {len(own)} take {words}. Their geometric mean is "
                f"{statistics.geometric_mean(ratios):.2f}, and the worst is {ratios[0]:.2f}"
            )
            yield _over_torch(title, own[:5])


def _serving(rows: list[Row]) -> str:
    cells = [
        [
            row["work"],
            row["beside"],
            *(format_seconds(row["seconds"][name][1]) for name in ("own", "dense")),
            _spread(row["ratio"]),
        ]
        for row in rows
    ]
    heads = ["Work", "Beside", "Time", "Its time", "Times as fast"]
    return _table("Windows, packed batches and pages, beside our own dense", heads, cells)


def _sparse(rows: list[Row]) -> str:
    cells = [
        [
            row["work"],
            *(format_seconds(row["seconds"][name][1]) for name in ("sparse", "dense")),
            _spread(row["over_dense"]),
            f"{row['limit']:.1f}",
        ]
        for row in rows
    ]
    heads = ["Work", "Time", "Dense", "Over dense", "Work saved"]
    return _table("Sparse attention, beside our own dense", heads, cells)


def _lengths(rows: list[Row]) -> str:
    cells = [
        [
            f"{row['shape']}",
            *(
                "not measured" if row[key] is None else format_bytes(row[key])
                for key in ("scratch_bytes", "backward_scratch_bytes")
            ),
            format_seconds(row["seconds"][1]),
            f"{row['flops'] / row['seconds'][1] / 1e9:.0f}",
        ]
        for row in rows
    ]
    return _table(
        "Long inputs", ["[B, H, L, D]", "Scratch", "Backward scratch", "Time", "GFLOP/s"], cells
    )


def _training(rows: list[Row]) -> str:
    cells = [
        [
            ", ".join(f"{name} {size}" for name, size in row["model"].items()),
            *(format_seconds(row["seconds"][name][1]) for name in ("attnlab", "torch")),
            _spread(row["over_torch"]),
        ]
        for row in rows
    ]
    return _table("A training step", ["Two layers", "Ours", "torch", "Over torch"], cells)


def _tiny(title: str, row: Row) -> str:
    ours, theirs = (format_seconds(row["seconds"][name][1]) for name in ("attnlab", "torch"))
    ratio = _spread(row["of_torchs_time"])
    return f"{title}, {row['shape']}: {ours} beside torch's {theirs}, {ratio} times its time"


def sections(results: Row) -> Iterator[str]:
    """Whichever parts were run."""
    yield "; ".join(f"{key}: {value or 'none'}" for key, value in results["machine"].items())
    if "roofs" not in results:
        return
    roofs = Roofs(**results["roofs"])
    yield (
        f"The roofs at their best: {roofs.peak_flops / 1e9:.0f} GFLOP/s, and "
        f"{roofs.bandwidth['memory'] / 1e9:.1f} GB/s from memory. A share is of the best reading "
        "up to then, and for memory of the same tensors. A ratio is a median, with its quartiles."
    )
    if "prefill" in results:
        yield _prefill("Prefill in float32", results["prefill"])
    if "backward" in results:
        yield _prefill("The backward pass in float32", results["backward"])
        yield _prefill("The backward pass at odd sizes", results["odd_backward"])
        yield _training(results["training"])
    for dtype in dict.fromkeys(row["dtype"] for row in results.get("narrow", [])):
        rows = [row for row in results["narrow"] if row["dtype"] == dtype]
        yield _prefill(f"Prefill in {dtype}", rows)
    if "decode" in results:
        yield _decode("Decoding", results["decode"])
        one = results["one_kv_head"]
        yield (
            f"One KV head, {one['shape']}: {one['threads']} threads are "
            f"{_spread(one['over_one_thread'])} times as fast as one"
        )
    if "serving" in results:
        yield _over_torch("A few queries on a long cache", results["few_queries"])
        yield _serving(results["serving"])
    if "sweep" in results:
        yield from _sweep(results["sweep"])
    if "odd_prefill" in results:
        yield _prefill("Prefill at odd sizes", results["odd_prefill"])
        yield _decode("Decoding at odd sizes", results["odd_decode"])
    if "sparse" in results:
        yield _sparse(results["sparse"])
    if "tiny" in results:
        yield _tiny("A tiny call", results["tiny"])
        yield _tiny("A tiny call and its backward pass", results["tiny_backward"])
        yield _lengths(results["lengths"])
