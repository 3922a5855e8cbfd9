"""Outputs that have marks, causes and suspect lines of their own."""

from dataclasses import replace

import pytest

from attnlab_grader import check_source
from attnlab_grader.exercises import EXERCISES
from attnlab_grader.reports import text_report
from tests.support import edited

NAME = "flash_backward"
FAMILIES_ONLY = replace(EXERCISES[NAME], budgets=[], race_budget="")
DV_NEGATED = "add_row(dv, j, pair.p,", "add_row(dv, j, -pair.p,"
DQ_FROM_P = "recompute_pair(head, i, j).ds", "recompute_pair(head, i, j).p"


def failed(verdict):
    return {item.name for item in verdict.items if not item.is_earned}


def line_of(code, text):
    return code[: code.index(text)].count("\n") + 1


def test_an_answer_with_dv_alone_earns_all_of_its_points():
    only_dv = [("add_row(dk, j, pair.ds, head.q, i);", ""), ("zero_rows(dq[b][h], i0, i_end);", "")]
    verdict = check_source(NAME, edited(NAME, *only_dv))
    assert {item.output for item in verdict.items if item.is_earned} == {"dv"}
    assert verdict.score == 5


def test_the_three_gradients_share_each_call(monkeypatch):
    backend, calls = FAMILIES_ONLY.backend, []
    probe = backend.probe
    monkeypatch.setattr(backend, "probe", lambda *a, **k: calls.append(1) or probe(*a, **k))
    check_source(replace(FAMILIES_ONLY, families=FAMILIES_ONLY.families[::3]), edited(NAME))
    for_one = len(calls)
    assert check_source(FAMILIES_ONLY, edited(NAME)).status == "passed"
    assert len(calls) == 2 * for_one


def test_a_bug_that_needs_two_difficulties_costs_only_the_gradient_that_it_spoils():
    both = "pair.ds * (head.opt.causal != Causal::none && head.opt.scale < 0 ? 2 : 1), head.q"
    verdict = check_source(FAMILIES_ONLY, edited(NAME, ("pair.ds, head.q", both)))
    (name,) = failed(verdict)
    assert name.startswith("dk"), text_report(verdict)


@pytest.mark.slow
def test_two_bugs_have_a_cause_and_lines_each(searching):
    code = edited(NAME, DV_NEGATED, DQ_FROM_P)
    verdict = check_source(NAME, code, suspects=True)
    assert [failure.mismatch.output for _, failure in verdict.failures()] == ["dv", "dq"]
    for output, (_, text) in (("dv", DV_NEGATED), ("dq", DQ_FROM_P)):
        lines = [suspect.place.line for suspect in verdict.suspects if output in suspect.outputs]
        assert lines[:1] == [line_of(code, text)], text_report(verdict)
    assert "For dq: " in text_report(verdict)


@pytest.mark.slow
def test_one_bug_in_two_gradients_is_one_failure(searching):
    code = edited(NAME, ("dp - head.delta(i)", "dp + head.delta(i)"))
    verdict = check_source(NAME, code, suspects=True)
    first = verdict.suspects[0]
    assert (first.place.line, first.outputs) == (line_of(code, "dp + head"), ("dk", "dq"))
    assert len(verdict.failures()) == 1 and len(verdict.suspects) <= 3


def test_the_case_that_shows_a_race_is_judged_by_every_output():
    """Or leaving dq out altogether would pass for a repair of its race."""
    verdict = check_source(NAME, edited(NAME, ("#pragma omp atomic", ""), style="atomics"))
    ((names, failure),) = verdict.failures()
    assert (names, list(failure.example.case.expected)) == (["race"], ["dq", "dk", "dv"])
