"""The backward kernel. test_widths.py runs these again at the other vector widths."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import attnlab
from tests.kernels.tensors import (
    TOLERANCE,
    as_hnd,
    gradients,
    noise,
    problems,
    tensors,
    with_a_window,
)


def assert_true_gradients(qkv, d_out, d_lse=None, impl="auto", **options):
    found = gradients(attnlab.attention, qkv, d_out, d_lse, impl=impl, **options)
    exact = [x.double() for x in qkv]
    if qkv[0].dtype != torch.float32 and d_out is not None:
        # The row term is made from the saved result, whose rounding acts as a d_lse would.
        rounding = attnlab.attention(*qkv, impl=impl, **options) - attnlab.attention_oracle(
            *exact, **options
        )
        (shift,) = as_hnd([(d_out * rounding).sum(3)], options["layout"])
        d_lse = (0 if d_lse is None else d_lse) - shift
    expected = gradients(attnlab.attention_oracle, exact, d_out, d_lse, **options)
    for x, own, right in zip(qkv, found, expected, strict=True):
        assert (own.dtype, own.shape) == (x.dtype, x.shape)
        largest = right.nan_to_num(0, 0, 0).abs().max().item() if right.numel() else 0
        tolerance = TOLERANCE[x.dtype] * max(largest, 1)
        torch.testing.assert_close(own.double(), right, atol=tolerance, rtol=0)
    return found


@pytest.mark.parametrize("dtype", TOLERANCE)
@settings(max_examples=50)
@given(data=st.data())
def test_gradients_match_float64_autograd(dtype, data):
    qkv, options, full = data.draw(problems(dtype))
    shape = [data.draw(st.sampled_from([1, size])) for size in full][data.draw(st.integers(0, 4)) :]
    added = noise(*shape)
    masks = [None, None, added > 0, added, added.masked_fill(added < 0, -math.inf)]
    options = with_a_window(data, options) | {"mask": masks[data.draw(st.integers(0, 4))]}
    d_out = data.draw(tensors((*qkv[0].shape[:3], qkv[2].shape[3]), dtype))
    d_lse = data.draw(tensors((*full[:3], 1), torch.float32))[..., 0]
    through = data.draw(st.sampled_from([(d_out, None), (d_out, d_lse), (None, d_lse)]))
    before = [x.clone() for x in (*qkv, d_out)]
    impl = data.draw(st.sampled_from(["auto", "simd"]))
    assert_true_gradients(qkv, *through, impl=impl, **options)
    assert all(map(torch.equal, (*qkv, d_out), before))


def heads(*rows):
    return torch.tensor(rows, dtype=torch.float32).reshape(1, len(rows), -1, 1)


@pytest.mark.parametrize("attend", [attnlab.attention, attnlab.attention_oracle])
def test_small_cases_worked_on_paper(attend):
    dq, dk, dv = gradients(attend, (heads([0]), heads([0, 1]), heads([0, 2])), heads([1]))
    assert (dq.item(), dk.flatten().tolist(), dv.flatten().tolist()) == (0.5, [0, 0], [0.5, 0.5])
    _, _, dv = gradients(attend, (heads([3], [4]), heads([1]), heads([5])), heads([1], [1]))
    assert dv.item() == pytest.approx(2)


@pytest.mark.parametrize(
    "causal, window",
    [(False, None), (True, None), ("bottom_right", None), (True, 70), ("bottom_right", 3)],
)
@pytest.mark.parametrize("lq, lk", [(431, 333), (150, 700)])
def test_blocks_of_keys_add_to_dq_in_one_order(threads, causal, window, lq, lk):
    qkv, d_out = (noise(1, 6, lq, 9), *noise(2, 1, 3, lk, 9, seed=1)), noise(1, 6, lq, 9, seed=2)
    for count in (1, 2, 7):
        threads(count)
        first = assert_true_gradients(qkv, d_out, causal=causal, window=window)
        for _ in range(2):
            again = gradients(attnlab.attention, qkv, d_out, causal=causal, window=window)
            assert all(map(torch.equal, first, again))


@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("by_mask", [False, True])
def test_what_nobody_sees_adds_nothing_to_any_gradient(poison, by_mask):
    q, k, v, d_out = noise(4, 1, 2, 40, 19)
    k, v, d_lse = k[:, :, :30], v[:, :, :30], noise(1, 2, 40)
    q[:, :, :10] = d_out[:, :, :10] = d_lse[:, :, :10] = poison  # these rows see no key
    options = {"causal": "bottom_right"}
    if by_mask:
        k[:, :, 7] = v[:, :, 7] = poison
        options = {"mask": (torch.arange(40)[:, None] >= 10) & (torch.arange(30) != 7)}
    dq, dk, dv = assert_true_gradients((q, k, v), d_out, d_lse, **options)
    assert not dq[:, :, :10].any()
    assert dk[:, :, 7].any() != by_mask and dv[:, :, 7].any() != by_mask


@pytest.mark.parametrize("which", range(4))
def test_a_nan_that_is_seen_reaches_the_gradients_that_depend_on_it(which):
    given = noise(4, 1, 1, 40, 5)
    band = (torch.arange(40)[:, None] - torch.arange(40)).abs() < 3

    def with_element(value, attend):
        given[which, 0, 0, 20, 2] = value
        return torch.stack(gradients(attend, given[:3], given[3], mask=band))

    depends = with_element(0, attnlab.attention_oracle) != with_element(1, attnlab.attention_oracle)
    found = with_element(math.nan, attnlab.attention)
    assert depends.any() and found[depends].isnan().all()
    assert found[..., :16, :].isfinite().all() and found[..., 25:, :].isfinite().all()


@pytest.mark.parametrize("lq", [1, 170])
def test_a_large_log_sum_exp_costs_no_accuracy(lq):
    """Models hide padding with the lowest float. A row of nothing else has equal probabilities."""
    (q, d_out), (k, v) = noise(2, 1, 2, lq, 8), noise(2, 1, 1, 37, 8, seed=1)
    mask = torch.zeros(lq, 37)
    mask[-3:], mask[:, :5] = (torch.finfo(torch.float32).min,) * 2
    assert_true_gradients((q, k, v), d_out, mask=mask, causal="bottom_right")
    for size in (1e4, 1e10, 1e30):  # each row is then one key's, whose dV is that row's d_out
        dq, dk, dv = gradients(attnlab.attention, (size * q, k, v), d_out)
        _, _, right = gradients(attnlab.attention_oracle, (size * q, k, v), d_out)
        torch.testing.assert_close(dv, right, atol=1e-3, rtol=0)
        assert dq.isfinite().all() and dk.isfinite().all()


@pytest.mark.parametrize("shape", [(0, 2, 3, 4, 5), (1, 0, 3, 4, 5), (1, 2, 3, 4, 0)])
def test_empty_tensors(shape):
    b, hq, lq, lk, dv = shape
    qkv = noise(b, hq, lq, 2), noise(b, 1, lk, 2), noise(b, 1, lk, dv)
    assert_true_gradients(qkv, noise(b, hq, lq, dv), noise(b, hq, lq))


def test_negated_views():
    q, k, v, d_out = map(torch._neg_view, noise(4, 1, 2, 9, 8))
    assert_true_gradients((q, k, v), d_out, torch._neg_view(noise(1, 2, 9)))


def test_a_dot_product_may_overflow_where_its_score_does_not():
    q, k, v, d_out = noise(4, 1, 2, 20, 8)
    qkv, scale = (1e20 * q, 1e19 * k, v), 2.0**-126 / 8
    found = gradients(attnlab.attention, qkv, d_out, scale=scale)
    right = gradients(attnlab.attention_oracle, qkv, d_out, scale=scale)
    for own, expected in zip(found, right, strict=True):
        torch.testing.assert_close(own, expected, atol=1e-4 * expected.abs().max(), rtol=0)
