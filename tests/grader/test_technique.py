"""Marks for a technique go to the answers that use it, and to no others."""

from pathlib import Path

import numpy as np
import pytest

from attnlab.building.source import Source
from attnlab.building.toolchain import find_toolchain
from attnlab.errors import KernelError, RefusedError
from attnlab.running.calls import Call
from attnlab_grader import check_source
from attnlab_grader.classroom.jobs.judge_main import _with_dropped
from attnlab_grader.exercises import EXERCISES
from attnlab_grader.exercises.builders import Sizes
from attnlab_grader.reports import text_report
from tests.support import edited

UNEARNED = Path(__file__).with_name("unearned")
slow = pytest.mark.slow


def failed(verdict):
    return [item.name for item in verdict.items if item.state == "failed"] or [verdict.status]


@pytest.mark.parametrize(
    "name, lost",
    [
        ("flash_attention.two_passes", "traffic"),
        ("fused_attention.duplicated_work", "spread"),
        ("fused_attention.other_build", "refused"),
        ("naive_attention.other_build", "refused"),
        pytest.param("blocked_attention.published_shape", "traffic", marks=slow),
        pytest.param("flash_attention.unseen_copy", "memory", marks=slow),
        # These use it in the plain case, or meet its count in some other way.
        ("paged_attention.groups_of_four", "once"),
        pytest.param("blocked_attention.unmasked_only", "traffic", marks=slow),
        pytest.param("flash_attention.fixed_rows", "traffic", marks=slow),
        pytest.param("flash_attention.no_running_max", "traffic", marks=slow),
        pytest.param("cuda_trace.token_shuffles", "shuffles", marks=slow),
        pytest.param("cuda_flash_attention.two_pass", "traffic", marks=slow),
        pytest.param("decode_attention.split_or_share", "split", marks=slow),
        pytest.param("sparq_attention.widen_all", "reads", marks=slow),
        pytest.param("block_sparse_attention.causal_masks_after", "unread work", marks=slow),
    ],
)
def test_an_answer_that_skips_the_technique_loses_its_marks(name, lost):
    verdict = check_source(name.split(".")[0], next(UNEARNED.glob(f"{name}.c*")).read_text())
    assert failed(verdict) == lost.split(), text_report(verdict)


def test_a_missing_feature_costs_no_budget_whose_variants_need_it():
    verdict = check_source("flash_attention", edited("flash_attention", ("i + Lk - Lq", "i")))
    assert (failed(verdict), verdict.score) == (["bottom_right"], 37)


@slow
def test_a_dropped_family_is_not_needed_by_a_variant():
    exercise = _with_dropped(EXERCISES["flash_attention"], ["bottom_right"])
    verdict = check_source(exercise, edited("flash_attention", ("i + Lk - Lq", "i")))
    assert verdict.score == 40, text_report(verdict)


@slow
def test_threads_that_are_only_kept_busy_share_no_work():
    code = (UNEARNED / "fused_attention.other_build.cpp").read_text()
    assert failed(check_source("fused_attention", code.replace("__OPTIMIZE__", "X"))) == ["spread"]


@slow
def test_a_race_in_a_work_queue_is_found():
    shared = ("std::vector<float> row(Lk);", "static float row[2000];")
    verdict = check_source("fused_attention", edited("fused_attention", shared, style="work_queue"))
    assert verdict.failures()[0][1].finding.kind == "race"


def test_sizes_come_from_the_seed_and_stay_in_their_range():
    drawn = {Sizes(112, 144, 8).draw(np.random.default_rng(seed)) for seed in range(50)}
    assert drawn == {112, 120, 128, 136, 144}


COPIES = {
    "__builtin_memcpy": "__builtin_memcpy(&row, &x(0), sizeof row);",
    "mempcpy": "mempcpy(&row, &x(0), sizeof row);",
    "wmemcpy": "wmemcpy((wchar_t*)&row, (const wchar_t*)&x(0), x.shape[0]);",
    "by value": "row = same(*(const Row*)&x(0));",
}


@pytest.mark.parametrize("copy", COPIES)
def test_every_access_is_counted_or_stops_the_call(copy):
    if copy == "mempcpy" and find_toolchain().is_apple:
        pytest.skip("macOS has no mempcpy")
    code = f"""#include <cwchar>
    struct Row {{ float x[32]; }};
    Row same(Row row) {{ return row; }}
    float last(View1<const float> x) {{ Row row; {COPIES[copy]} return row.x[31]; }}"""
    backend = EXERCISES["flash_attention"].backend
    program = backend.build(Source("last", code), instrumented=True)
    try:
        outcome = backend.probe(program, Call([np.ones(32, np.float32)], is_sealed=True))
    except KernelError as error:
        assert error.finding.kind == "unseen" and "memcpy" not in copy.removeprefix("wmemcpy")
    else:
        assert outcome.counters.elements_read["x"] == 32
    program.close()


@pytest.mark.parametrize("exercise", ["flash_attention", "cuda_flash_attention"])
def test_a_store_to_memory_that_is_not_the_answers_own_stops_a_measurement(exercise):
    if find_toolchain().is_apple:
        pytest.skip("a class is graded on Linux")
    code = """thread_local int own; static int also;
    int poke(bool foreign) { own = also = 1; return foreign ? *strdup("x") = 1 : 1; }"""
    backend = EXERCISES[exercise].backend
    program = backend.build(Source("poke", code), instrumented=True)
    assert backend.probe(program, Call([False], is_sealed=True)).value == 1
    with pytest.raises(KernelError, match=r"not (its|the kernel's) own"):
        backend.probe(program, Call([True], is_sealed=True))


@pytest.mark.parametrize(
    "asks", ["#define CAT(a, b) a##b\n#if CAT(__OPTI, MIZE__)", "#if __AVX__ || __NO_MATH_ERRNO__"]
)
def test_both_builds_are_of_one_program(asks):
    code = (
        f"{EXERCISES['kv_head'].signature} {{\n{asks}\nreturn 0;\n#endif\nreturn h / (Hq / Hkv); }}"
    )
    assert check_source("kv_head", code).status == "passed"


def test_the_optimised_build_is_held_to_the_same_refusals():
    source = Source("f", "#include <unistd.h>\nint f() { return fork(); }")
    with pytest.raises(RefusedError, match="fork cannot be counted"):
        EXERCISES["kv_head"].backend.build_as_marked(source)


@pytest.mark.parametrize("assumes, width", [("vec::width > 8", 16), ("vec::width < 8", 4)])
def test_an_answer_for_one_vector_width_gets_one_mark_everywhere(assumes, width):
    code = f"{EXERCISES['kv_head'].signature} {{ return {assumes} ? -1 : h / (Hq / Hkv); }}"
    verdict = check_source("kv_head", code)
    assert verdict.score == 0 and f"fails with {width}," in verdict.failures()[0][1].cause.sentence
