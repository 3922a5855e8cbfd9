"""Windows, packed batches, and several queries on a cache. test_widths.py runs these again."""

import math
from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import attnlab
from tests.kernels.tensors import (
    CAUSAL,
    TOLERANCE,
    WINDOW,
    as_hnd,
    assert_close,
    gradients,
    noise,
    paged,
    traced_forward,
    with_a_window,
)

LENGTH = st.integers(0, 5) | st.integers(6, 40) | st.integers(41, 300)
SIZE = st.integers(1, 20) | st.sampled_from([32, 41, 64])


def column(*values):
    return torch.tensor(values).float().view(1, 1, -1, 1)


@pytest.mark.parametrize("attend", [attnlab.attention, attnlab.attention_oracle])
@pytest.mark.parametrize(
    "lq, causal, window, expected",
    [
        (3, True, 2, [1, 1.5, 2.5]),
        (3, True, 1, [1, 2, 3]),
        (3, True, 10**30, [1, 1.5, 2]),
        (1, "bottom_right", 2, [2.5]),
        (4, "bottom_right", 2, [0, 1, 1.5, 2.5]),
        (5, "top_left", 2, [1, 1.5, 2.5, 2.5, 2.5]),  # it ends at the last key that there is
    ],
)
def test_windows_worked_on_paper(attend, lq, causal, window, expected):
    out = attend(column(*[0] * lq), column(0, 0, 0), column(1, 2, 3), causal=causal, window=window)
    assert out.flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("lq", [1, 3, 100])
def test_keys_outside_the_window_are_never_read(lq):
    (q, out), (k, v) = noise(2, 1, 1, lq, 8), noise(2, 1, 1, 1000, 8)
    counts = traced_forward().count(q, k, v, out, q > 0, 50, causal="bottom_right")
    assert counts.elements_read["k"] == counts.elements_read["v"] == (lq + 49) * 8


@pytest.mark.parametrize("lq", [4, 70])
def test_a_nan_reaches_only_the_windows_that_hold_it(lq):
    q, (k, v) = noise(1, 2, lq, 16), noise(2, 1, 1, 90, 16)
    k[:, :, 90 - lq] = v[:, :, 90 - lq] = math.nan
    out = attnlab.attention(q, k, v, causal="bottom_right", window=2)
    assert out.isnan().any(3).tolist() == [[[True] * 2 + [False] * (lq - 2)] * 2]


@pytest.mark.parametrize("layout", ["HND", "NHD"])
@pytest.mark.parametrize("lq", [*range(1, 14), 16, 17, 23, 33, 70])
def test_any_number_of_queries_on_keys_that_are_split_among_threads(threads, lq, layout):
    threads(3)
    qkv = [x.contiguous() for x in as_hnd([noise(1, 2, lq, 40), *noise(2, 1, 2, 1500, 40)], layout)]
    mask = noise(2, lq, 1500).masked_fill(torch.arange(1500) // 200 == 2, -math.inf)
    for more in ({}, {"mask": mask}, {"window": 1100}):
        options = {"causal": "bottom_right", "layout": layout, "return_lse": True, **more}
        found, expected = (
            f(*qkv, **options) for f in (attnlab.attention, attnlab.attention_oracle)
        )
        assert_close(found[0], expected[0])
        assert_close(found[1], expected[1])


def totals(lengths):
    return torch.tensor([0, *lengths]).cumsum(0)


def one_by_one(attend, ends_q, ends_k):
    def packed(q, k, v, **options):
        parts = [
            attend(q[None, a:b], k[None, c:d], v[None, c:d], layout="NHD", **options)
            for (a, b), (c, d) in zip(pairwise(ends_q), pairwise(ends_k), strict=True)
        ]
        return torch.cat([out[0] for out, _ in parts]), torch.cat([lse[0].T for _, lse in parts])

    return packed


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=30)
@given(
    data=st.data(),
    lengths=st.lists(st.tuples(LENGTH, LENGTH), min_size=1, max_size=4),
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 3), SIZE, SIZE),
    options=st.fixed_dictionaries({"causal": CAUSAL, "scale": st.none() | st.floats(-1, 1)}),
)
def test_varlen_attention_and_its_gradients_match_the_oracle(dtype, data, lengths, sizes, options):
    (hkv, group, d, dv), options = sizes, with_a_window(data, options)
    ends = [
        totals(own).to(data.draw(st.sampled_from([torch.int32, torch.int64])))
        for own in zip(*lengths, strict=True)
    ]
    tq, tk = (int(own[-1]) for own in ends)
    q, k = noise(tq, hkv * group, d), noise(hkv, tk, d, seed=1).transpose(0, 1)
    qkv = [x.to(dtype) for x in (q, k, noise(tk, hkv, 2 * dv, seed=2)[..., :dv])]

    def ours(*qkv, **options):
        return attnlab.varlen_attention(*qkv, *ends, **options)

    oracle, exact = one_by_one(attnlab.attention_oracle, *ends), [x.double() for x in qkv]
    out, lse = ours(*qkv, return_lse=True, **options)
    expected_out, expected_lse = oracle(*exact, return_lse=True, **options)
    assert_close(out, expected_out, dtype)
    assert_close(lse, expected_lse)
    assert torch.equal(ours(*qkv, **options), out)

    d_out, d_lse = noise(*out.shape, seed=3).to(dtype), noise(*lse.shape, seed=4)
    rounding = (d_out * (out - expected_out)).sum(2)  # the row term is made from the saved result
    found = gradients(ours, qkv, d_out, d_lse, **options)
    for own, right in zip(
        found, gradients(oracle, exact, d_out, d_lse - rounding, **options), strict=True
    ):
        largest = max(right.abs().max().item(), 1) if right.numel() else 1
        torch.testing.assert_close(own.double(), right, atol=TOLERANCE[dtype] * largest, rtol=0)


def test_a_packed_batch_of_nothing():
    none, ends = torch.empty(0, 2, 4), torch.tensor([0])
    assert attnlab.varlen_attention(none, none, none, ends, ends).shape == (0, 2, 4)


def test_cu_seqlens_may_change_before_the_backward_pass():
    q, ends = noise(5, 1, 4).requires_grad_(), torch.tensor([0, 2, 5])
    first, second = (attnlab.varlen_attention(q, q, q, ends, ends).sum() for _ in range(2))
    expected = torch.autograd.grad(first, q)
    ends[1] = 10**9
    torch.testing.assert_close(torch.autograd.grad(second, q), expected)


@pytest.mark.parametrize(
    "change, words",
    [
        ({"cu_seqlens_q": [2, 5]}, "must each have one entry more .* 2 and 3"),
        ({"cu_seqlens_q": [1, 2, 5]}, "cu_seqlens_q starts at 1"),
        ({"cu_seqlens_q": [0, 2, 4]}, "cu_seqlens_q must end at the 5 rows of q, not at 4"),
        ({"cu_seqlens_k": [0, 2, 2**40]}, "cu_seqlens_k must end at the 5 rows of k"),
        ({"cu_seqlens_k": [0, -1, 5]}, "cu_seqlens_k falls from 0 to -1 at sequence 0"),
        ({"cu_seqlens_k": [0.0, 2.0, 5.0]}, "cu_seqlens_k must hold integers"),
        ({"cu_seqlens_k": (0, 2, 5)}, "cu_seqlens_k must be a torch.Tensor"),
        ({"q": torch.ones(1, 5, 2, 4)}, r"q must have 3 axes, \[total, H, D\]"),
        ({"q": torch.ones(5, 3, 4)}, r"must divide the 3 heads of q: q is \[5, 3, 4\]"),
        ({"v": torch.ones(5, 2, 4).half()}, "v must have the dtype of q"),
        ({"window": 3}, "window needs a causal form"),
    ],
)
def test_a_bad_packed_batch_never_reaches_native_code(change, words, monkeypatch):
    monkeypatch.setattr("attnlab.library.native.TunedKernel.run", pytest.fail)
    good = dict.fromkeys("qkv", torch.ones(5, 2, 4))
    good |= {"cu_seqlens_q": [0, 2, 5], "cu_seqlens_k": [0, 2, 5]}
    given = {n: torch.tensor(x) if isinstance(x, list) else x for n, x in (good | change).items()}
    with pytest.raises((ValueError, TypeError), match=words):
        attnlab.varlen_attention(**given)


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=30)
@given(
    lengths=st.lists(st.tuples(LENGTH, LENGTH | st.integers(500, 900)), min_size=1, max_size=3),
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 4), SIZE, SIZE, st.integers(1, 40)),
    layout=st.sampled_from(["HND", "NHD"]),
    window=WINDOW,
    is_wide=st.booleans(),
)
def test_several_queries_over_pages_match_the_oracle(
    dtype, lengths, sizes, layout, window, is_wide
):
    (hkv, group, d, dv, page), (queries, keys) = sizes, zip(*lengths, strict=True)
    q = noise(sum(queries), hkv * group, d).to(torch.float32 if is_wide else dtype)
    k, v = (
        noise(len(keys), hkv, max(keys), size, seed=n).to(dtype) for n, size in ((1, d), (2, dv))
    )
    pools, table = paged(k, v, keys, page, torch.Generator().manual_seed(page))
    pools, options = (
        [x.contiguous() for x in as_hnd(pools, layout)],
        {"window": window, "return_lse": True},
    )
    out, lse = attnlab.paged_attention(
        q, *pools, *table, layout=layout, qo_indptr=totals(queries), **options
    )
    k, v = (torch.cat([x[b, :, :n].transpose(0, 1) for b, n in enumerate(keys)]) for x in (k, v))
    oracle = one_by_one(attnlab.attention_oracle, totals(queries), totals(keys))
    expected = oracle(q.float(), k.float(), v.float(), causal="bottom_right", **options)
    assert_close(out, expected[0], q.dtype)
    assert_close(lse, expected[1])
