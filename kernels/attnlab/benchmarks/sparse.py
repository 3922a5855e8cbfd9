"""SparQ and block-sparse attention, beside the library's own dense kernels."""

from functools import partial

import torch

from attnlab.benchmarks import decode, prefill
from attnlab.library.api import attention
from attnlab.library.block_sparse import block_sparse_attention
from attnlab.library.sparq import sparq
from attnlab.oracles.autograd import attention_oracle
from attnlab.oracles.sparq import sparq_oracle
from attnlab.timing import harness
from attnlab.timing.harness import Call, Row

SPARQ_SHAPE, R, TOP_K = decode.Shape(32, 32, 16384, 128), 16, 128
BLOCK_SHAPE, BLOCK, ONE_IN = prefill.Shape(1, 8, 4096, 64, 8), 64, 8
_HEADS_CHECKED = 2


def _against_dense(work: str, sparse: Call, dense: Call, limit: float) -> Row:
    times = harness.time_calls({"sparse": sparse, "dense": dense})
    return {
        "work": work,
        "seconds": {name: harness.quartiles(seconds) for name, seconds in times.items()},
        "over_dense": harness.speed_ratio(times["sparse"], times["dense"]),
        "limit": limit,
    }


def compare_sparq(dtype: torch.dtype) -> Row:
    shape = SPARQ_SHAPE
    q, caches = decode.layers(shape, dtype)
    k, v = caches[0]
    # Queries whose r largest components are all different ones, so each reads other rows of k_t.
    ranked, places = q.abs().sort(3)
    queries = [q.scatter(3, places.roll(n, 3), ranked) * q.sign() for n in range(0, shape.D, R)]
    sparse = partial(sparq, k=k, v=v, r=R, top_k=TOP_K, k_t=k.mT.contiguous())
    some = [x[:, :_HEADS_CHECKED] for x in (q, k, v)]
    harness.validate("sparq", sparse(q)[:, :_HEADS_CHECKED], sparq_oracle(*some, r=R, top_k=TOP_K))
    harness.validate("attention", attention(q, k, v)[:, :_HEADS_CHECKED], attention_oracle(*some))
    return _against_dense(
        f"SparQ {list(shape)} {harness.name_of(dtype)}, r={R}, top_k={TOP_K}",
        harness.in_rotation(partial(sparse, query) for query in queries),
        harness.in_rotation(partial(attention, q, *kv) for kv in caches),
        2 * shape.Lk * shape.D / (shape.Lk * R + 2 * TOP_K * shape.D),
    )


def compare_blocks(dtype: torch.dtype) -> Row:
    shape = BLOCK_SHAPE
    q, k, v = prefill.inputs(shape, dtype)
    count = shape.L // BLOCK
    blocks = harness.random_tensor(shape.B, shape.Hq, count, count).argsort() < count // ONE_IN
    sparse = partial(block_sparse_attention, q, k, v, blocks, block_q=BLOCK, block_k=BLOCK)
    dense = partial(attention, q, k, v)
    rows = prefill.sample_rows(shape.L)
    visible = blocks[:, :, rows // BLOCK].repeat_interleave(BLOCK, 3)
    for name, call, mask in (
        ("block_sparse_attention", sparse, visible),
        ("attention", dense, None),
    ):
        harness.validate(name, call()[:, :, rows], attention_oracle(q[:, :, rows], k, v, mask=mask))
    work = f"blocks of {BLOCK}, 1 in {ONE_IN} active, {list(shape[:4])} {harness.name_of(dtype)}"
    return _against_dense(work, sparse, dense, ONE_IN)
