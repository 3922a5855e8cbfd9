"""The speed tiers. The clock is replaced by a script, so that no test asserts a time."""

import itertools
from dataclasses import replace

import nbformat
import numpy as np
import pytest

from attnlab.building.source import Source
from attnlab_grader import check_source
from attnlab_grader.checking import stopwatch
from attnlab_grader.checking.attempt import Answer
from attnlab_grader.classroom.handouts import calibration
from attnlab_grader.commands.cli import main
from attnlab_grader.exercises import find_exercise
from attnlab_grader.exercises.attention import simd, speed
from attnlab_grader.exercises.attention.families import sized
from attnlab_grader.exercises.model import Case, Speed, Workload
from attnlab_grader.reports import text_report
from attnlab_grader.study.workspace import initialise
from tests.support import edited

PEAK = 100.0


def race(monkeypatch, shares, peaks=(PEAK,), on_processor=1.0):
    """The last of each list repeats."""
    shares, peaks = (itertools.chain(x, itertools.repeat(x[-1])) for x in (shares, peaks))
    monkeypatch.setattr(stopwatch, "peak_flops", lambda *_: next(peaks))
    laps = (stopwatch.Lap(1 / (PEAK * s), on_processor / (PEAK * s)) for s in shares)
    monkeypatch.setattr(stopwatch.Stopwatch, "_once", lambda *_: next(laps))
    monkeypatch.setattr(stopwatch, "PAUSE_SECONDS", 0)
    clock, workload = stopwatch.Stopwatch(None), Workload(lambda _: None, 1, simd.DENSE_BARS)
    found = clock.speed(workload, None)
    assert clock.speed(workload, None) is found
    return round(found.share, 2), found.rounds


@pytest.mark.parametrize(
    "shares, expected",
    [
        ([0.8], (0.8, stopwatch.FEWEST_ROUNDS)),
        ([0.05], (0.05, stopwatch.FEWEST_ROUNDS)),
        ([0.4] * 20 + [0.8, 0.4], (0.8, 21)),  # a busy neighbour, who goes away once
        ([0.5], (0.5, stopwatch.MOST_ROUNDS)),
    ],
)
def test_rounds_go_on_while_a_higher_tier_is_within_reach(monkeypatch, shares, expected):
    assert race(monkeypatch, shares) == expected


def test_a_low_reading_of_the_peak_raises_nobody(monkeypatch):
    assert race(monkeypatch, [0.5], [PEAK / 2, PEAK, PEAK, PEAK, PEAK / 2])[0] == 0.5


@pytest.mark.parametrize(
    "shares, how",
    [
        ([0.05], {"on_processor": 0.25}),  # other programs take turns on its core
        ([0.4], {"peaks": [PEAK, PEAK / 2]}),  # one shares the core's arithmetic
    ],
)
def test_a_busy_machine_is_noticed_unless_every_tier_is_reached(monkeypatch, shares, how):
    with pytest.raises(stopwatch.BusyMachine):
        race(monkeypatch, shares, **how)
    assert race(monkeypatch, [0.7], **how)[0] == 0.7


def test_a_busy_machine_is_tried_again(monkeypatch):
    rounds = stopwatch.MOST_ROUNDS + 5
    peaks = [PEAK, *[PEAK / 2] * rounds, PEAK]
    assert race(monkeypatch, [0.4] * rounds + [0.8], peaks) == (0.8, rounds + 1)


@pytest.fixture
def small_workloads(monkeypatch):
    monkeypatch.setattr(speed, "DENSE", sized(96, 16))
    monkeypatch.setattr(speed, "AWKWARD", sized(95, 9, causal="top_left"))
    exercise = simd.with_tiers()
    return replace(exercise, families=[replace(f, cases=lambda _: ()) for f in exercise.families])


@pytest.mark.parametrize(
    "shares, points, cause",
    [((0.14, 0.9), 0, "speed_1"), ((0.45, 0.44), 12, "speed_4"), ((0.6, 0.45), 20, None)],
)
def test_each_tier_has_its_points(small_workloads, monkeypatch, shares, points, cause):
    readings = iter(Speed(share * PEAK, PEAK, 3, 0.5 * PEAK) for share in shares)
    monkeypatch.setattr(stopwatch.Stopwatch, "_speed_beside_peak", lambda *_: next(readings))
    verdict = check_source(small_workloads, small_workloads.solution)
    assert verdict.score == 20 + points
    assert next((failure.cause.name for _, failure in verdict.failures()), None) == cause
    report = " ".join(text_report(verdict).split())
    assert "torch reaches 50%" in report
    assert ("vec::fma calls come to 100% of the work" in report) == bool(cause)


def test_a_busy_machine_gives_no_mark_and_blames_no_line(small_workloads, monkeypatch):
    def busy(*_):
        raise stopwatch.BusyMachine

    monkeypatch.setattr(stopwatch.Stopwatch, "_speed_beside_peak", busy)
    verdict = check_source(small_workloads, small_workloads.solution)
    assert (verdict.status, verdict.failures()) == ("error", [])
    assert "too busy" in text_report(verdict) and "of 40" not in text_report(verdict)


def test_a_time_is_confirmed_from_outside_the_answers_process(monkeypatch):
    backend = simd.EXERCISE.backend
    sleeps = "#include <unistd.h>\nvoid f() { usleep(50000); }"
    runner, real = backend.build(Source("f", sleeps), instrumented=False), backend.run
    monkeypatch.setattr(backend, "run", lambda *a: replace(real(*a), seconds=[1e-9]))
    assert stopwatch.Stopwatch(Answer(backend, runner, ())).seconds(Case("", {}, {}), 1) > 0.04
    runner.close()


def test_an_answer_that_skips_the_timed_work_is_not_timed(small_workloads):
    lazy = edited("simd_attention", ("Dv = v.shape[3];", "Dv = v.shape[3]; if (Lq == 96) return;"))
    verdict = check_source(small_workloads, lazy)
    assert verdict.score == 20
    assert verdict.failures()[0][1].cause.name == "large-case"


def test_threads_that_were_not_given_are_charged_for(monkeypatch):
    source = Source("simd_attention", simd.EXERCISE.solution)
    backend = simd.EXERCISE.backend
    runner, real = backend.build(source, instrumented=False), backend.run
    monkeypatch.setattr(backend, "run", lambda *a: replace(real(*a), seconds=[1], cpu_seconds=4))
    clock = stopwatch.Stopwatch(Answer(backend, runner, ()))
    case = speed.workload(sized(4), []).case(np.random.default_rng(0))
    assert (clock.seconds(case, 1), clock.seconds(case, 4)) == (4, 1)
    runner.close()


def test_calibration_lowers_the_bars_and_never_raises_them():
    assert calibration.bars_for(0.95, 0.9) == (list(simd.DENSE_BARS), simd.AWKWARD_BAR)
    assert calibration.bars_for(0.4, 0.2) == ([0.08, 0.17, 0.25, 0.34], 0.17)


@pytest.mark.slow
def test_an_instructor_calibrates_and_releases(small_workloads, tmp_path, monkeypatch, capsys):
    initialise(tmp_path, instructor=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stopwatch, "MOST_ROUNDS", 1)
    monkeypatch.setattr(stopwatch, "_QUIET_SHARE", 0)  # other tests are running
    assert [reading.rounds for reading in calibration.measure_key()] == [1, 1]
    monkeypatch.setattr(calibration, "measure_key", lambda: [Speed(40, 100, 1), Speed(20, 100, 1)])
    assert main(["calibrate"]) == main(["calibrate"]) == main(["release", "07_simd"]) == 0
    assert find_exercise("simd_attention").budgets[3].summary.startswith("at least 34%")
    released = tmp_path / "release" / "07_simd"
    assert "at least 34%" in "".join(
        c.source for c in nbformat.read(released / "07_simd.ipynb", 4).cells
    )
    assert "0.34" in (released / "attnlab_exercises" / "simd_attention.py").read_text()

    own = tmp_path / "attnlab_exercises" / "simd_attention.py"
    own.write_text(mine := own.read_text().partition("\n")[2])
    assert main(["calibrate"]) == 2
    assert "is your own" in capsys.readouterr().err and own.read_text() == mine
