"""Bugs that no family shows by itself."""

import pytest

from attnlab_grader import check_source
from attnlab_grader.reports import text_report
from tests.support import edited

slow = pytest.mark.slow
BUGS = {
    "a mask and a negative scale": (
        "j_end, opt.scale,",
        "j_end, opt.causal == Causal::none ? opt.scale : std::abs(opt.scale),",
    ),
    "a tile that holds only the last visible key": (
        "j0 < needed;",
        "j0 < needed - (opt.causal != Causal::none && needed == 1 && Lk == 1);",
    ),
    "wide values and a long tile": (
        "Dv = v.shape[1]; float new_max",
        "Dv = k.shape[0] > 30 ? std::min(D, v.shape[1]) : v.shape[1]; float new_max",
    ),
}


@pytest.mark.parametrize("bug", [pytest.param(b, marks=[slow] * n) for n, b in enumerate(BUGS)])
def test_a_bug_that_needs_two_difficulties_costs_one_family(bug):
    verdict = check_source("flash_attention", edited("flash_attention", BUGS[bug]))
    assert [item.state for item in verdict.items].count("failed") == 1, text_report(verdict)
    assert 37 <= verdict.score < 40


def test_a_maximum_that_is_left_from_another_head_is_found():
    own = "std::vector<double> m(Lq, -INFINITY), l(Lq, 0.0);"
    kept = "if (h == 0) m.assign(Lq, -INFINITY); std::vector<double> l(Lq, 0.0);"
    changes = (
        (own, kept),
        ("std::vector<float> s(opt.tile_k);", "std::vector<float> s(opt.tile_k), m;"),
    )
    in_float = ("std::exp(tile_max - top)", "expf(tile_max - top)")
    code = edited("flash_attention", *changes, in_float, style="first_paper")
    ((_, failure),) = check_source("flash_attention", code).failures()
    assert "shifted" in failure.case


def test_kv_and_out_are_stored_differently():
    body = """{
      for (int64_t b = 0; b < out.shape[0]; ++b) for (int64_t h = 0; h < out.shape[1]; ++h)
        for (int64_t i = 0; i < out.shape[2]; ++i) for (int64_t d = 0; d < out.shape[3]; ++d)
          (&out(b, h, i, 0))[d * kv.stride[3]] = kv(b, h / (out.shape[1] / kv.shape[1]), i, d);
    }"""
    code = f"void repeat_kv(View4<const float> kv, View4<float> out) {body}"
    assert [names for names, _ in check_source("repeat_kv", code).failures()] == [["strides"]]
