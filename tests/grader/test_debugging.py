"""Taking a failing case into a cell, watching its values, gdb, and a reference of one's own."""

import math
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import torch

from attnlab.building.source import Source
from attnlab.errors import AttnlabError
from attnlab.kernel import Kernel
from attnlab_grader import check, failing_case
from attnlab_grader.checking.attempt import Answer
from attnlab_grader.exercises import EXERCISES
from tests.grader.test_right_answers import OTHER_STYLES
from tests.support import edited

MEAN = """float mean(View1<const float> x, int64_t n) {
  float total = 0;
  for (int64_t i = 0; i < n; ++i) total += x(i);
  const float result = total / n;
  return result;
}"""
CAPPED = ("scale * dot", "30 * std::tanh(scale * dot / 30)")


def soft_capped(q, k, v, scale, mask):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = 30 * torch.tanh(scale * q @ k.mT / 30)
    return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ v


def own_kernel(*changes, exercise="flash_attention"):
    return Kernel("mine", edited(exercise, *changes).replace(exercise, "mine"))


def test_every_value_that_a_line_assigns_is_kept():
    values = Kernel("mean", MEAN).watch(torch.tensor([1.0, 2.0, 6.0]), 3)
    assert values[3] == {"i": [0, 1, 2], "total": [1, 3, 9]}
    assert values[4] == {"result": [3]} and values.first_nan is None
    assert "total = 1, 3, 9" in repr(values) and "i &lt; n" in values._repr_html_()


def test_the_first_nan_and_the_values_before_a_fault_are_shown():
    kernel = Kernel("mean", MEAN)
    empty = kernel.watch(torch.ones(2), 0)
    assert empty.first_nan.line == 4 and math.isnan(empty[4]["result"][0])
    assert "`total` is 0 and `n` is 0" in repr(empty)
    overrun = kernel.watch(torch.ones(2), 3)
    assert overrun[3]["total"] == [1, 2] and overrun.findings[0].kind == "out-of-bounds"


def test_each_cuda_thread_has_its_own_values():
    code = """__global__ void kernel(View1<float> x) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      x(i) = 2 * i;
    }
    void fill(View1<float> x) { kernel<<<2, 3>>>(x); }"""
    values = Kernel("fill", code).watch(torch.zeros(6))
    assert sorted(values[3]["x(i)"]) == [0, 2, 4, 6, 8, 10]
    assert values.thread(1, block=1)[2] == {"i": [4]}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(p, id=p.stem, marks=[pytest.mark.slow] * (n % 8 > 0))
        for n, p in enumerate(OTHER_STYLES)
    ],
)
def test_the_hooks_change_no_result(path):
    exercise = EXERCISES[path.name.split(".")[0]]
    backend = exercise.backend
    mutable = backend.build_mutable(Source(exercise.name, path.read_text()))
    signatures = [backend.matching(mutable.program, text) for text in exercise.signatures]
    for family in exercise.families[:4]:
        mutable.as_written()
        case = next(iter(family.cases(np.random.default_rng(0))))
        result = Answer(backend, mutable.program, signatures).probe(case, threads=4)
        assert result.passed and mutable.visits.any(), result.stop
    mutable.program.close()


def test_the_failing_case_fails_in_a_cell_with_its_own_strides():
    kernel = Kernel(
        "naive_attention", edited("naive_attention", ("k_bh(j, d)", "k_bh.data[j * D + d]"))
    )
    case = failing_case(kernel)
    assert not case["k"].is_contiguous()
    kernel(*case.arguments, **case.options)
    assert not torch.allclose(case["out"].double(), case.expected["out"], atol=1e-4)
    Kernel("naive_attention", edited("naive_attention"))(*case.arguments, **case.options)
    assert torch.allclose(case["out"].double(), case.expected["out"], atol=1e-4)
    with pytest.raises(AttnlabError, match="No case gives a wrong result"):
        failing_case(Kernel("kv_head", edited("kv_head")))


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_shows_the_locals_and_the_source(tmp_path, capsys):
    folder = tmp_path / "it's here"
    Kernel("mean", MEAN, first_line=2).gdb(torch.tensor([1.0, 2.0, 6.0]), 3, folder=folder)
    command = [
        *shlex.split(capsys.readouterr().out),
        "-batch",
        "-ex",
        "until 6",
        "-ex",
        "info locals",
    ]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    assert "6\t  return result;" in said and "total = 9" in said, said
    with pytest.raises(AttnlabError, match="has other files"):
        Kernel("mean", MEAN).gdb(torch.ones(1), 1, folder=tmp_path)


def test_a_kernel_of_ones_own_is_held_to_its_reference():
    right = check(own_kernel(CAPPED), reference=soft_capped).verdict
    assert (right.exercise, right.status, len(right.items)) == ("mine", "passed", 11)
    report = check(own_kernel(), reference=soft_capped)
    assert report.verdict.status == "failed" and "Smallest case" in repr(report)
    assert report.case["k"].shape[2] == 2


@pytest.mark.slow
def test_a_cuda_kernel_needs_only_the_types_that_it_has():
    changes = ("opt.scale * dot", "30 * tanhf(opt.scale * dot / 30)"), ("float, half)", "float)")
    verdict = check(
        own_kernel(*changes, exercise="cuda_flash_attention"), reference=soft_capped
    ).verdict
    assert verdict.status == "passed" and verdict.message.endswith("take them: half.")


def test_a_reference_is_not_given_cases_that_it_cannot_know_of():
    def plain(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    verdict = check(own_kernel(), reference=plain).verdict
    assert verdict.status == "passed" and "causal, bottom_right" in verdict.message


@pytest.mark.parametrize(
    "reference, words",
    [
        (lambda q, k, v: (q @ k.mT).softmax(-1) @ v, "repeat_interleave"),
        (lambda q, k, v: q[0], "must return out"),
        (lambda q, k, v: v * torch.nan, "gives NaN"),
    ],
)
def test_a_faulty_reference_is_named(reference, words):
    with pytest.raises(AttnlabError, match=words):
        check(own_kernel(), reference=reference)
