"""The vector layer, built as the library's kernels are, so that test_widths.py can redirect it."""

import functools
import math
import os

import pytest
import torch

from attnlab.building.source import Source
from attnlab.library import native
from attnlab.running.in_process import words_of

LANES = """
void lanes(View2<const float> x, View2<float> turned, View2<float> rest, View1<float> width) {
  width(0) = vec::width;
  Vec rows[vec::width];
  for (int r = 0; r < vec::width; ++r) {
    rows[r] = vec::load(x[r].data);
    rest(1, r) = vec::largest(rows[r]);
    rest(2, r) = vec::lanes_at_least(rows[r], 0.0f);
    rest(3, r) = vec::any(rows[r] > 7.5f);
  }
  vec::store(rest[0].data, vec::sums(rows));
  vec::transpose(rows);
  for (int r = 0; r < vec::width; ++r) vec::store(turned[r].data, rows[r]);
}"""
EXP = """
void exps(View1<const float> x, View1<float> out) {
  for (int64_t i = 0; i < x.shape[0]; i += vec::width)
    vec::store(&out(i), vec::exp(vec::load(&x(i))));
}"""
NARROW = """#include <attnlab/narrow.h>
void narrow(View1<const T> x, View1<const float> wide, View1<float> out, View1<T> rounded) {
  for (int64_t i = 0; i < x.shape[0]; i += vec::width) vec::store(&out(i), vec::load(&x(i)));
  for (int64_t i = 0; i < wide.shape[0]; i += vec::width)
    vec::store(&rounded(i), vec::load(&wide(i)));
}"""


@functools.cache
def built(name, code):
    return native.InProcessKernel(Source(name, code))


def call(name, code, *tensors):
    built(name, code)(words_of(tensors), torch.get_num_threads())


@pytest.mark.parametrize("seed", range(3))
def test_the_moves_between_lanes(seed):
    x = torch.randint(-9, 9, (16, 16), generator=torch.Generator().manual_seed(seed)).float()
    turned, rest, width = torch.zeros(16, 16), torch.zeros(4, 16), torch.zeros(1)
    call("lanes", LANES, x, turned, rest, width)
    n = int(width)
    assert n == int(os.environ.get("EXPECTED_LANES", n))
    x = x[:n, :n]
    assert torch.equal(turned[:n, :n], x.T)
    bits = (x >= 0).float() @ 2.0 ** torch.arange(n)
    assert torch.equal(rest[:, :n], torch.stack([x.sum(1), x.amax(1), bits, (x > 7.5).any(1)]))


def test_exp_is_as_accurate_as_it_says():
    x, out = torch.linspace(-87, 88, 2**16), torch.empty(2**16)
    call("exps", EXP, x, out)
    assert ((out / x.double().exp() - 1).abs() <= 1.2e-7 * (x.abs() + 2)).all()
    x, out = torch.tensor([0, -88, -1e30, -math.inf] * 3 + [math.nan] * 4), torch.empty(16)
    call("exps", EXP, x, out)
    assert out[:4].tolist() == [1, 0, 0, 0] and out[12:].isnan().all()


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_vectors_of_16_bit_floats_widen_and_round_as_in_torch(name):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(getattr(torch, name))
    ties = ((every.roll(1).double() + every.double()) / 2).float()
    wide = torch.cat([every.float(), ties, ties * 1.0001, torch.tensor([65519.0, 65520] * 8)])
    out, rounded = torch.empty(2**16), torch.empty_like(wide, dtype=every.dtype)
    code = NARROW.replace("const T>", f"const {name}>").replace("<T>", f"<{name}>")
    call("narrow", code, every, wide, out, rounded)
    exactly = {"atol": 0, "rtol": 0, "equal_nan": True}
    torch.testing.assert_close(out, every.float(), **exactly)
    torch.testing.assert_close(rounded, wide.to(every.dtype), **exactly)
