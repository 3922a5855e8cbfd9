"""One query a head: attention's decoding path, paged_attention and merge_states."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import attnlab
from attnlab.library.native import native_source
from tests.kernels.tensors import (
    CAUSAL,
    TOLERANCE,
    as_hnd,
    assert_close,
    caches,
    paged,
    problems,
    traced_forward,
)

LAYOUT = st.sampled_from(["HND", "NHD"])
NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=60)
@given(data=st.data(), layout=LAYOUT, causal=CAUSAL, scale=st.none() | st.floats(-1, 1))
def test_one_query_matches_the_oracle_with_any_mask(dtype, data, layout, causal, scale):
    q, k, v = data.draw(caches(dtype))
    shape = [data.draw(st.sampled_from([1, n])) for n in (*q.shape[:3], k.shape[2])]
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    mask = [None, noise > 0, noise, noise.masked_fill(noise < 0, -INF)][
        data.draw(st.integers(0, 3))
    ]
    qkv = as_hnd([q.to(dtype), k, v], layout)
    options = {"layout": layout, "causal": causal, "scale": scale, "mask": mask, "return_lse": True}
    out, lse = attnlab.attention(*qkv, **options)
    expected_out, expected_lse = attnlab.attention_oracle(*qkv, **options)
    assert_close(out, expected_out, dtype)
    assert_close(lse, expected_lse)
    assert out.is_contiguous()


@pytest.mark.parametrize("size", [1, 64])
@pytest.mark.parametrize(
    "k, v, keep, expected",
    [
        ([1e35] * 900, [1] * 300 + [4] * 600, None, 3),  # parts whose log-sum-exps are all alike
        ([0] * 900, [3e38] * 900, None, 3e38),
        ([-104] * 700 + [0], [1] * 700 + [2], None, 2),
        ([3e38, -3e38], [1, 2], None, 1),
        ([0] * 600 + [NAN], [1] * 601, None, NAN),
        ([0, -500], [1, NAN], None, NAN),
        ([0, NAN], [1, NAN], [True, False], 1),
        ([0, 0], [1, 2], [False, False], 0),
    ],
)
def test_one_query_at_the_edges(size, k, v, keep, expected):
    k, v = (torch.tensor(x).float().reshape(1, 1, -1, 1).repeat(1, 1, 1, size) for x in (k, v))
    mask = None if keep is None else torch.tensor(keep)
    out = attnlab.attention(torch.eye(size)[None, None, :1], k, v, scale=1.0, mask=mask)
    assert out.flatten().tolist() == pytest.approx([expected] * size, rel=1e-5, nan_ok=True)


def test_one_kv_head_is_spread_over_every_thread_when_traced():
    q, out, (k, v) = *torch.randn(2, 1, 4, 1, 8), torch.randn(2, 1, 1, 8192, 8)
    counts = traced_forward().count(q, k, v, out, q > 0, 0, threads=4)
    assert counts.busiest_share < 0.3 and not counts.finding("race")
    assert counts.elements_read["k"] == k.numel()


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=50)
@given(data=st.data(), layout=LAYOUT, page=st.integers(1, 40), scale=st.none() | st.floats(-1, 1))
def test_paged_attention_matches_the_oracle(dtype, data, layout, page, scale):
    q, k, v = data.draw(caches(dtype))
    lengths = [k.shape[2] - data.draw(st.integers(0, k.shape[2])) for _ in q]
    pools, table = paged(k, v, lengths, page, torch.Generator().manual_seed(page))
    pools = [x.contiguous() if data.draw(st.booleans()) else x for x in as_hnd(pools, layout)]
    table = [x.to(data.draw(st.sampled_from([torch.int32, torch.int64]))) for x in table]
    options = {"scale": scale, "return_lse": True}
    out, lse = attnlab.paged_attention(q[:, :, 0], *pools, *table, layout=layout, **options)
    keep = torch.arange(k.shape[2]) < torch.tensor(lengths).view(-1, 1, 1, 1)
    expected = attnlab.attention_oracle(q.float(), k.float(), v.float(), mask=keep, **options)
    assert_close(out, expected[0][:, :, 0], q.dtype)
    assert_close(lse, expected[1][:, :, 0])


PAGED = {
    "q": torch.ones(2, 4, 8),
    "k_pages": torch.ones(5, 16, 2, 8),
    "v_pages": torch.ones(5, 16, 2, 8),
    "indptr": [0, 2, 3],
    "indices": [4, 0, 2],
    "last_page_len": [16, 1],
}


@pytest.mark.parametrize(
    "change, words",
    [
        ({"indices": [4, 0, 5]}, r"indices\[2\] is 5, in sequence 1, but k_pages has 5 pages"),
        ({"indices": [4, -1, 2]}, r"indices\[1\] is -1, in sequence 0"),
        ({"indices": [2**32, 0, 2]}, r"indices\[0\] is 4294967296"),
        ({"indices": [4.0, 0.0, 2.0]}, "indices must hold integers"),
        ({"indices": [[4, 0, 2]]}, "indices must have 1 axis"),
        ({"indptr": [0, 3, 2]}, "indptr falls from 3 to 2 at sequence 1"),
        ({"indptr": [0, 2**63 - 1, -5]}, "indptr falls"),
        ({"indptr": [-1, 2, 3]}, r"indptr\[0\] is -1"),
        ({"indptr": [0, 2, 4]}, "indptr ends at 4, but indices has only 3"),
        ({"indptr": [0, 3]}, "indptr must have 3 entries"),
        ({"last_page_len": [0, 1]}, r"last_page_len\[0\] is 0"),
        ({"last_page_len": [16, 17]}, r"last_page_len\[1\] is 17"),
        ({"last_page_len": [16]}, "last_page_len must have 2 entries"),
        ({"q": torch.ones(2, 4, 1, 8)}, "q must have 3 axes"),
        ({"q": torch.ones(2, 3, 8)}, "2 heads of k_pages must divide the 3"),
        ({"q": torch.ones(2, 4, 7)}, "same head size"),
        ({"q": torch.ones(2, 4, 8).half()}, "k_pages must have the dtype of q"),
        ({"v_pages": torch.ones(4, 16, 2, 8)}, "v_pages must have the pages"),
        ({"v_pages": torch.ones(5, 16, 2, 8).half()}, "v_pages must have the dtype of k_pages"),
        ({"layout": "HND"}, "layout='HND'"),
        ({"qo_indptr": [0, 2]}, "indptr must have 2 entries for the 1 sequences of qo_indptr"),
        ({"qo_indptr": [0, 1, 3]}, "qo_indptr must end at the 2 rows of q, not at 3"),
        ({"qo_indptr": [1, 1, 2]}, "qo_indptr starts at 1"),
        ({"qo_indptr": [0, 3, 2]}, "qo_indptr falls from 3 to 2 at sequence 1"),
        ({"qo_indptr": [0.0, 1.0, 2.0]}, "qo_indptr must hold integers"),
        ({"window": 0}, "window must be at least 1"),
    ],
)
def test_a_bad_page_table_never_reaches_native_code(change, words, monkeypatch):
    monkeypatch.setattr("attnlab.library.native.TunedKernel.run", pytest.fail)
    given = {n: torch.tensor(x) if isinstance(x, list) else x for n, x in (PAGED | change).items()}
    with pytest.raises((ValueError, TypeError), match=words):
        attnlab.paged_attention(**given)


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=30)
@given(data=st.data())
def test_merging_the_two_sides_of_any_cut_gives_the_whole(dtype, data):
    qkv, options, (_, _, lq, lk) = data.draw(problems(dtype))
    q, k, v = as_hnd(qkv, options["layout"])
    keep = torch.rand(lq, lk, generator=torch.Generator().manual_seed(0)) < 0.7
    keep[:1] = False  # an empty state on both sides
    cut, common = data.draw(st.integers(0, lk)), {"scale": options["scale"], "return_lse": True}
    a, b = (
        attnlab.attention(q, k[:, :, side], v[:, :, side], mask=keep[:, side], **common)
        for side in (slice(cut), slice(cut, None))
    )
    out, lse = attnlab.merge_states(*a, *b)
    expected_out, expected_lse = attnlab.attention_oracle(q, k, v, mask=keep, **common)
    assert_close(out, expected_out, dtype)
    assert_close(lse, expected_lse)


def test_merge_states_takes_decoding_results_and_passes_on_a_nan():
    ones = torch.ones(1, 3, 1)
    out, lse = attnlab.merge_states(
        ones, torch.tensor([[1000, -INF, NAN]]), 3 * ones, torch.tensor([[1000, -1e30, 0]])
    )
    assert out.flatten().tolist() == pytest.approx([2, 3, NAN], nan_ok=True)
    assert lse.flatten().tolist() == pytest.approx([1000 + math.log(2), -1e30, NAN], nan_ok=True)
    with pytest.raises(ValueError, match=r"lse_b must have shape \[1, 3\]"):
        attnlab.merge_states(ones, ones[..., 0], ones, ones)


def test_an_empty_state_is_not_read_in_a_merge():
    scores = torch.full((1, 1, 2), -INF)
    empty = scores.softmax(2) @ torch.ones(2, 1), scores.logsumexp(2)
    full = torch.ones(1, 1, 1), torch.zeros(1, 1)
    for states, expected in [
        (empty + full, [1, 0]),
        (full + empty, [1, 0]),
        (2 * empty, [0, -INF]),
    ]:
        assert [x.item() for x in attnlab.merge_states(*states)] == expected


@pytest.mark.parametrize("name", ["decode", "paged", "block_sparse"])
@pytest.mark.parametrize("last, expected", [(0, 5), (-INF, 0)])
def test_the_teaching_kernels_give_an_infinite_score_no_weight_when_traced(name, last, expected):
    q, out = torch.ones(2, 1, 1, 1)
    k, v = torch.tensor([[-INF, -INF, last], [1, 3, 5]]).view(2, 1, 1, 3, 1)
    arguments = {
        "decode": (q, k, v, out, torch.empty(1, 1)),
        "paged": (q, k, v, *(torch.tensor(x).int() for x in ([0, 1], [0], [3])), out),
        "block_sparse": (q[None], k, v, torch.ones(1, 1, 1, 3) > 0, out[None]),
    }
    code = native_source(f"{name}_attention", "").flattened()
    attnlab.Kernel(f"{name}_attention", code).count(*arguments[name], tile_k=1)
    assert out.item() == expected


WIDEN = """#include <attnlab/narrow.h>
template <class T>
void widen(View1<const T> x, View1<const float> wide, View2<float> out, View1<T> rounded) {
  for (int64_t i = 0; i < x.shape[0]; ++i) out(0, i) = x(i);
  for (int64_t i = 0; i < x.shape[0]; i += vec::width) vec::store(&out(1, i), vec::load(&x(i)));
  for (int64_t i = 0; i < wide.shape[0]; ++i) rounded(i) = T(wide(i));
}
INSTANTIATE(widen, float16, bfloat16);"""


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_float_widens_and_rounds_as_in_torch_when_traced(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    ties = ((every[1:].double() + every[:-1].double()) / 2).float()
    wide = torch.cat([every.float(), ties, ties * 1.0001, torch.tensor([65519.0, 65520, 3.4e38])])
    out, rounded = torch.empty(2, 2**16), torch.empty_like(wide, dtype=dtype)
    attnlab.Kernel("widen", WIDEN).count(every, wide, out, rounded)
    exactly = {"atol": 0, "rtol": 0, "equal_nan": True}
    torch.testing.assert_close(out, every.float().expand(2, -1), **exactly)
    torch.testing.assert_close(rounded, wide.to(dtype), **exactly)
