"""The checker knows a language only through Backend. A toy one, for Python, shows that."""

import ast
import inspect
from dataclasses import dataclass, replace

import pytest

from attnlab.backends.interface import Backend
from attnlab.backends.markers import Markers
from attnlab.building.source import Source
from attnlab.errors import CompileError, Finding, KernelError
from attnlab.running.calls import Outcome, discard
from attnlab.running.shared_memory import poisoned
from attnlab_grader import check_source
from attnlab_grader.exercises.builders import random_floats
from attnlab_grader.exercises.model import Budget, Case, Exercise, Expected, Family, Reading
from attnlab_grader.reports import text_report

MARKED = """\
def moments(x, mean, variance):
    # BEGIN SOLUTION
    mean[:] = total(x) / x.shape[1]
    variance[:] = total((x - mean[:, None]) ** 2) / x.shape[1]
    # END SOLUTION
"""


@dataclass
class Module:
    source: Source
    warnings: str = ""

    def function(self, **names):
        exec(self.source.code, names)
        return names[self.source.name]

    def clone(self):
        return replace(self)

    def close(self):
        pass

    abandon = close


class Python(Backend):
    """Its one counter is the number of calls of `total`."""

    name, suffix, markers = "toy", ".toy.py", Markers("#", "raise NotImplementedError")

    def recognises(self, source):
        return source.code.startswith("def ")

    def declaration(self, source):
        return source.code.partition(":")[0]

    def defines_function(self, source):
        return f"def {source.name}(" in source.code

    def signatures(self, program, on_output=discard):
        return [f"def {program.source.name}{inspect.signature(program.function())}"]

    def build(self, source, *, instrumented):
        try:
            ast.parse(source.code)
        except SyntaxError as error:
            raise CompileError(str(error)) from None
        return Module(source)

    def run(self, program, call):
        raise AssertionError("marks must not need a native build")

    def probe(self, program, call):
        sums = []
        try:
            program.function(total=lambda x: sums.append(x) or x.sum(1))(*call.arguments)
        except NotImplementedError:
            raise KernelError(Finding("not-implemented", "A stub.")) from None
        return Outcome(counters=len(sums))

    def uncounted_work(self, outcome, work):
        return None if outcome.counters else Finding("unseen", "total was never called.")

    def self_test(self, *, instrumented):
        pass

    def likely_cause(self, kind, reason=""):
        return f"The toy's own words for {kind}."


def case(rng, *outputs):
    x = random_floats(rng, 3, 5)
    truth = {"mean": x.mean(1), "variance": x.var(1)}
    arguments = {"x": x, "mean": poisoned((3,)), "variance": poisoned((3,))}
    return Case("3 rows", arguments, {name: Expected(truth[name], 1e-5) for name in outputs})


@pytest.fixture
def exercise(tmp_path):
    def family(output, points):
        return Family(output, "", points, lambda rng: [case(rng, output)], f"Check {output}.")

    def passes(probe, rng):
        return Reading((count := probe(case(rng, "mean", "variance"))) <= 2, f"{count} passes")

    (tmp_path / "moments.toy.py").write_text(MARKED)
    families = [family("mean", 1), family("variance", 2)]
    budgets = [Budget("passes", "", 4, passes, "Sum twice.", ("mean", "variance"))]
    return Exercise(
        "moments", "toy", families, ("",) * 3, budgets, folder=tmp_path, backend=Python()
    )


@pytest.mark.parametrize(
    "old, new, status, score, words",
    [
        ("", "", "passed", 7, "2 passes"),
        ("** 2", "** 4", "failed", 1, "Check variance."),
        ("mean[:] =", "total(x); mean[:] =", "failed", 3, "Sum twice."),
        ("total(", "(lambda y: y.sum(1))(", "failed", 0, "The toy's own words for unseen."),
        ("mean[:] =", "mean[:] = =", "compile-error", 0, "invalid syntax"),
        ("variance):", "spread):", "wrong-signature", 0, "def moments(x, mean, spread)"),
    ],
)
def test_a_third_language_is_marked_output_by_output(exercise, old, new, status, score, words):
    verdict = check_source(exercise, exercise.solution.replace(old, new))
    assert (verdict.status, verdict.score) == (status, score), text_report(verdict)
    assert words in text_report(verdict)


def test_its_stub_is_in_its_own_language(exercise):
    assert exercise.stub.split("\n")[1:3] == [
        "    # YOUR CODE HERE (a line or two)",
        "    raise NotImplementedError",
    ]
    verdict = check_source(exercise, exercise.stub)
    assert verdict.status == "not-started"
    assert "in place of raise NotImplementedError" in verdict.message


def test_fail_fast_leaves_the_rest_waiting(exercise):
    wrong = exercise.solution.replace("total(x) /", "2 * total(x) /")
    states = [
        [item.state for item in check_source(exercise, wrong, fail_fast=fast).items]
        for fast in (False, True)
    ]
    assert states == [["failed", "failed", "waiting"], ["failed", "waiting", "waiting"]]
