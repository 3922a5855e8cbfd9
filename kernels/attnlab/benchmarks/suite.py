"""Runs the CPU benchmarks. Every figure is plain data, as `attnlab bench --json` prints it."""

import re
import statistics
from collections.abc import Callable, Collection
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch

from attnlab.benchmarks import backward, decode, prefill, serving, sizes, sparse, sweep
from attnlab.benchmarks.peers import onnx_version
from attnlab.building.toolchain import find_toolchain
from attnlab.host import cpu_description
from attnlab.timing.caches import cache_sizes
from attnlab.timing.harness import Row, name_of
from attnlab.timing.roofs import measure_roofs, vector_width

Progress = Callable[[str], object]
_NARROW = (torch.float16, torch.bfloat16)


def machine() -> dict[str, Any]:
    return {
        "cpu": cpu_description()[0],
        "threads": torch.get_num_threads(),
        "lanes": vector_width(),
        "last-level cache, MiB": max(cache_sizes().values()) // 2**20,
        "compiler": find_toolchain().version,
        "torch": str(torch.__version__),
        "torch's BLAS": "".join(re.findall(r"BLAS_INFO=(\w+)", torch.__config__.show())),
        "torch's vectors": torch.backends.cpu.get_cpu_capability(),
        "onnxruntime": onnx_version(),
    }


def _prefill_rows(shapes: list[prefill.Shape], dtype: torch.dtype, say: Progress) -> list[Row]:
    rows = []
    for shape in shapes:
        say(f"timing prefill in {name_of(dtype)} at {shape}")
        rows += [prefill.compare(shape, causal, dtype) for causal in (False, True)]
    return rows


def _decode_rows(
    shapes: list[decode.Shape], dtypes: Collection[torch.dtype], say: Progress
) -> list[Row]:
    rows = []
    for shape in shapes:
        say(f"timing decoding at {shape}")
        rows += [decode.compare(shape, dtype) for dtype in dtypes]
    return rows


def _prefill(say: Progress) -> Row:
    rows = _prefill_rows(prefill.SHAPES, torch.float32, say)
    mean = statistics.geometric_mean(row["speed_ratio"] for row in rows)
    return {"prefill": rows, "geometric_mean": mean}


def _backward(say: Progress) -> Row:
    results: Row = {"backward": [], "odd_backward": []}
    for name, shapes in (("backward", prefill.SHAPES), ("odd_backward", prefill.ODD_SHAPES)):
        for shape in shapes:
            say(f"timing the backward pass at {shape}")
            results[name] += [backward.compare(shape, causal) for causal in (False, True)]
    say("timing a training step")
    return results | {"training": [backward.compare_step(*model) for model in backward.MODELS]}


def _narrow(say: Progress) -> Row:
    return {"narrow": [row for t in _NARROW for row in _prefill_rows(prefill.SHAPES, t, say)]}


def _decode(say: Progress) -> Row:
    rows = _decode_rows(decode.SHAPES, (torch.float32, *_NARROW), say)
    return {"decode": rows, "one_kv_head": decode.scaling(decode.ONE_KV_HEAD)}


def _odd(say: Progress) -> Row:
    return {
        "odd_prefill": _prefill_rows(prefill.ODD_SHAPES, torch.float32, say),
        "odd_decode": _decode_rows(decode.ODD_SHAPES, (torch.float32, torch.bfloat16), say),
    }


def _sparse(say: Progress) -> Row:
    say("timing SparQ and block-sparse attention")
    kinds = sparse.compare_sparq, sparse.compare_blocks
    return {"sparse": [compare(t) for compare in kinds for t in (torch.float32, torch.bfloat16)]}


def _serving(say: Progress) -> Row:
    say("timing a few queries on a long cache")
    few = serving.compare_few_queries()
    say("timing a window, packed batches and chunked prefill")
    rows = [*serving.compare_window(), *map(serving.compare_packed, (False, True))]
    return {"few_queries": few, "serving": [*rows, serving.compare_chunk()]}


def _sweep(say: Progress) -> Row:
    rows = []
    for problem in islice(sweep.random_problems(sweep.SEED), sweep.COUNT):
        say(f"timing {problem}")
        rows.append(sweep.compare(problem))
    return {"sweep": rows}


def _sizes(say: Progress) -> Row:
    say("timing a tiny call and a long one")
    tiny = {"tiny": sizes.compare_tiny(), "tiny_backward": sizes.compare_tiny(with_backward=True)}
    return tiny | {"lengths": sizes.compare_lengths()}


PARTS = {
    part.__name__[1:]: part
    for part in (_prefill, _backward, _narrow, _decode, _serving, _sweep, _odd, _sparse, _sizes)
}


def run(parts: Collection[str], say: Progress) -> Row:
    """The roofs are measured again after each part, and the best readings are kept."""
    results: Row = {"machine": machine()}
    for name, part in PARTS.items():
        if name in parts:
            measure_roofs()
            results |= part(say)
            results["roofs"] = asdict(measure_roofs(again=True))
    rows = [row for rows in results.values() if isinstance(rows, list) for row in rows]
    if roofs := results.get("roofs"):  # those read beside the kernels count too
        memory = roofs["bandwidth"]
        roofs["peak_flops"] = max([roofs["peak_flops"], *(r.get("peak_flops", 0) for r in rows)])
        memory["memory"] = max([memory["memory"], *(row.get("bandwidth", 0) for row in rows)])
    return results
