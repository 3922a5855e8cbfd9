"""sparq and block_sparse_attention: their results, and what they leave unread."""

import math

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import attnlab
from attnlab.library.native import native_source
from attnlab.oracles.sparq import SparqSteps
from tests.kernels.tensors import TOLERANCE, as_hnd, assert_close, caches, problems, traced_forward

LAYOUT = st.sampled_from(["HND", "NHD"])


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=60)
@given(data=st.data(), layout=LAYOUT, reallocate=st.booleans(), keepdim=st.booleans())
def test_sparq_matches_the_oracle(dtype, data, layout, reallocate, keepdim):
    q, k, v = data.draw(caches(dtype, least=2))
    r, top_k = data.draw(st.integers(1, q.shape[3] + 2)), data.draw(st.integers(1, k.shape[2]))
    local = data.draw(st.integers(0, top_k + 1))
    steps = SparqSteps(*(x.double().numpy() for x in (q[:, :, 0], k, v)), r, top_k, local)
    assume(steps.margin() > 1e-5)
    k_t = k.mT.contiguous() if data.draw(st.booleans()) else None
    qkv = as_hnd([q, k, v], layout)
    mean = qkv[2].float().mean(layout.index("N") + 1, keepdim) + 1  # shows which mean is used
    options = {"r": r, "top_k": top_k, "local": local, "reallocate": reallocate, "layout": layout}
    options["v_mean"] = mean if data.draw(st.booleans()) else None
    result = attnlab.sparq(*qkv, k_t=k_t, **options)
    assert_close(result, attnlab.sparq_oracle(*qkv, **options), q.dtype)


@settings(max_examples=40)
@given(qkv=caches(torch.float32), reallocate=st.booleans(), extra=st.integers(0, 2))
def test_sparq_with_everything_is_dense(qkv, reallocate, extra):
    dense, (lk, d) = attnlab.attention_oracle(*qkv), qkv[1].shape[2:]
    for r, top_k in ((d + extra, max(lk, 1) + extra), (0, 0)):
        options = {"r": r, "top_k": top_k, "reallocate": reallocate}
        assert_close(attnlab.sparq(*qkv, **options), dense)
        assert_close(attnlab.sparq_oracle(*qkv, **options).float(), dense)


def one_head(rows):
    return torch.tensor(rows).float().reshape(1, 1, len(rows), -1)


@pytest.mark.parametrize("function", ["sparq", "sparq_oracle"])
@pytest.mark.parametrize(
    "q, k, v, options, expected",
    [
        ([1], [0, 0], [1, 3], {}, 1),
        ([1], [0, 0], [1, 3], {"reallocate": True}, 1.5),
        ([1], [9, 0], [1, 3], {"local": 1}, 3),
        ([0], [0] * 99, list(range(99)), {"top_k": 3}, 1),
        ([[1, 1]], [[0, 9], [1, 0]], [1, 3], {}, 3),  # the first component wins the tie
        # tau = sqrt(2 * 3 / 4), so the first key's estimated weight is 0.92052.
        ([[3, 1]], [[1, 0], [0, 5]], [0, 2], {"reallocate": True}, 0.07948),
        ([1], [1, 0], [1, math.nan], {}, 1),
        ([1], [-math.inf, 1] + [0] * 31, [9, 2] + [0] * 31, {}, 2),
    ],
)
def test_sparq_by_hand(function, q, k, v, options, expected):
    result = getattr(attnlab, function)(*map(one_head, (q, k, v)), **{"r": 1, "top_k": 1} | options)
    assert result.item() == pytest.approx(expected, abs=1e-5)


def test_sparq_does_not_hide_a_nan_among_the_estimates():
    q, k, v = map(one_head, ([1], [0] * 50 + [math.nan], [1] * 51))
    assert attnlab.sparq(q, k, v, r=1, top_k=2).isnan().all()
    assert attnlab.sparq(q, torch.full_like(k, -math.inf), v, r=1, top_k=2).isnan().all()


@pytest.mark.parametrize("length", [37, 1003])
def test_equal_keys_tie_to_the_lower_index(length):
    for q, key in torch.randn(20, 2, 1, 1, 1, 64, generator=torch.Generator().manual_seed(0)):
        k, v = key.expand(1, 1, length, 64), one_head(list(range(length)))
        result = attnlab.sparq(q, k, v, r=16, top_k=2, k_t=k.mT.contiguous())
        assert result.item() == pytest.approx(0.5)


def test_sparq_with_huge_values_and_a_huge_cache():
    q, k, v = map(one_head, ([1], [0] * 9, [1e38] * 9))
    assert attnlab.sparq(q, k, v, r=1, top_k=2, reallocate=True).item() == pytest.approx(1e38)
    with pytest.raises(MemoryError, match="no room"):
        attnlab.sparq(q, *[q.expand(1, 1, 2**62, 1)] * 2, r=1, top_k=2)


@pytest.mark.parametrize(
    "change, words",
    [
        ({"r": 0}, "both 0 for dense"),
        ({"top_k": 0}, "both 0 for dense"),
        ({"local": -1}, "local must be at least 0"),
        ({"r": 1.5}, "r must be an integer"),
        ({"q": torch.ones(1, 2, 3, 4)}, "q has 3 queries a head"),
        ({"k_t": torch.ones(1, 2, 6, 4)}, r"k_t must be \[B, Hkv, D, Lk\] = \[1, 2, 4, 6\]"),
        ({"k_t": torch.ones(1, 2, 4, 6).half()}, "k_t must have the dtype of k"),
        ({"v": torch.ones(1, 2, 6, 4).half()}, "v must have the dtype of k"),
        ({"v_mean": torch.ones(1, 2, 6, 4)}, "v_mean must be"),
    ],
)
def test_sparq_refuses_by_name(change, words):
    cache = torch.ones(1, 2, 6, 4)
    good = {"q": cache[:, :, :1], "k": cache, "v": cache, "r": 2, "top_k": 2}
    with pytest.raises((ValueError, TypeError), match=words):
        attnlab.sparq(**good | change)


@pytest.mark.parametrize("gap", [200, 2000])
@pytest.mark.parametrize("heads, reallocate", [(1, True), (2, False)])
def test_weights_that_underflow_still_choose_the_better_keys(gap, heads, reallocate):
    """The estimates put the last key far behind the first, and its true score is the largest."""
    q, v = one_head([[2, 1]]).repeat(1, heads, 1, 1), one_head([1, 2, 3])
    k = one_head([[0, 0], [-2 * gap, 0], [-gap, 3 * gap]])
    for function in (attnlab.sparq, attnlab.sparq_oracle):
        assert (function(q, k, v, r=1, top_k=2, reallocate=reallocate) == 3).all()


def test_sparq_reads_what_the_papers_formula_says():
    (lk, d), r, top_k = (1000, 32), 6, 40
    q, (k, v) = torch.randn(1, 1, d), torch.randn(2, 1, 1, lk, d)
    tensors = q, k, k.mT.contiguous(), v, v.mean(2), torch.empty(1, 1, d)
    kernel = attnlab.Kernel("simd_sparq", native_source("simd_sparq", "", q.dtype).flattened())
    read = kernel.count(*tensors, r, top_k, 8).elements_read
    assert (read["k_t"], read["k"], read["v"]) == (lk * r, top_k * d, top_k * d)


def spread(blocks, block_q, block_k, lq, lk):
    return blocks.repeat_interleave(block_q, -2).repeat_interleave(block_k, -1)[..., :lq, :lk]


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=50)
@given(data=st.data(), density=st.sampled_from([0.5, 0.2, 0.0, 1.0]), as_floats=st.booleans())
def test_block_sparse_attention_matches_the_oracle(dtype, data, density, as_floats):
    qkv, options, (b, hq, lq, lk) = data.draw(problems(dtype))
    block_q, block_k = (data.draw(st.integers(1, 20) | st.integers(21, 300)) for _ in range(2))
    full = [b, hq, -(-lq // block_q), -(-lk // block_k)]
    shape = [data.draw(st.sampled_from([size, 1])) for size in full][data.draw(st.integers(0, 2)) :]
    blocks = torch.rand(shape, generator=torch.Generator().manual_seed(lq)) < density
    given = 0.5 + 0.01 * blocks if as_floats else blocks
    result = attnlab.block_sparse_attention(
        *qkv, given, block_q=block_q, block_k=block_k, **options
    )
    mask = None if density == 1 else spread(blocks.expand(full), block_q, block_k, lq, lk)
    assert_close(result, attnlab.attention_oracle(*qkv, mask=mask, **options), dtype)


def test_a_nan_reaches_only_the_queries_that_see_it():
    q, k, v = torch.randn(3, 1, 1, 8, 2)
    k[:, :, :2] = v[:, :, :2] = v[:, :, 7] = math.nan
    blocks = torch.tensor([False, True, True, True])
    out = attnlab.block_sparse_attention(q, k, v, blocks, block_q=8, block_k=2, causal=True)
    assert out.isnan().any(3).flatten().tolist() == [False] * 7 + [True]


def test_inactive_blocks_are_never_read():
    q, k, v, out = torch.randn(4, 1, 1, 100, 8)
    blocks = torch.tensor([True, False, False, True, False]).expand(1, 1, 5, 5)
    read = (
        traced_forward("blocks").count(q, k, v, out, blocks, 0, tile_q=21, tile_k=21).elements_read
    )
    assert read["k"] == read["v"] == 2 * 21 * 8


@pytest.mark.parametrize(
    "change, words",
    [
        ({"block_mask": torch.ones(2, 3)}, r"block_mask must broadcast to .* = \[1, 1, 3, 2\]"),
        ({"block_mask": [[1]]}, "block_mask must be a torch.Tensor"),
        ({"block_q": 0}, "block_q must be at least 1"),
        ({"block_k": 2.0}, "block_k must be an integer"),
    ],
)
def test_block_sparse_attention_refuses_by_name(change, words):
    x = torch.ones(1, 1, 5, 2)
    good = {"block_mask": torch.ones(3, 2), "block_q": 2, "block_k": 3}
    with pytest.raises((ValueError, TypeError), match=words):
        attnlab.block_sparse_attention(x, x, x, **good | change)


@given(sizes=st.tuples(*[st.integers(1, 12)] * 5), sinks=st.integers(0, 5))
def test_window_blocks_are_exactly_those_that_hold_a_wanted_pair(sizes, sinks):
    lq, lk, block_q, block_k, window = sizes
    i, j = torch.arange(lq)[:, None] + lk - lq, torch.arange(lk)
    pairs = (j <= i) & ((j > i - window) | (j < sinks))
    expected = [[bool(x.any()) for x in row.split(block_k, 1)] for row in pairs.split(block_q)]
    blocks = attnlab.window_blocks(
        lq, lk, block_q=block_q, block_k=block_k, window=window, sinks=sinks
    )
    assert blocks.tolist() == expected
    extra = spread(blocks, block_q, block_k, lq, lk) & (j <= i) & ~pairs
    assert sinks or extra.sum(1).max() <= block_q + block_k - 2
