"""Technique, graded by the emulator's counts and by making CUDA calls fail."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from attnlab.backends.cuda.emulator.profile import Line, Profile
from attnlab_grader.exercises.builders import Sizes
from attnlab_grader.exercises.cuda_trace.cases import (
    Call,
    Matrix,
    Rng,
    case_of,
    host_call,
    trace_call,
)
from attnlab_grader.exercises.model import Budget, CudaProbe, Measure, Reading

LONG = 300_000
_MEASURED = Sizes(270_000, LONG)
# Room for 32 blocks an SM, of 256 threads, and for the usual cap of 1,024 blocks of any size.
MAX_BLOCKS, MAX_THREADS = 4096, 2**20
MAX_LOADS_A_THREAD = 100
MAX_BARRIERS_A_BLOCK = 2
MAX_WARPS = 32  # in a block


def _measure_grid(call: Call, dtype: str, probe: CudaProbe, rng: Rng) -> Reading:
    """The diagonal is doubled until the grid stops growing, and so its loop has been tested."""
    busiest, threads, first = 0, 0, _MEASURED.draw(rng)
    for entries in (first << doublings for doublings in range(6)):
        launches = probe(case_of(call, Matrix(entries, entries, dtype), rng)).launches
        busiest = busiest or max(launch.busiest_thread for launch in launches)
        blocks = max(launch.blocks for launch in launches)
        before, threads = threads, max(each.blocks * each.threads_per_block for each in launches)
        within = blocks <= MAX_BLOCKS and threads <= MAX_THREADS and busiest <= MAX_LOADS_A_THREAD
        if threads == before or not within:
            break
    grid = f"{blocks:,} blocks with {threads:,} threads for {entries:,} entries"
    return Reading(within, f"{grid}; for {first:,} the busiest thread makes {busiest:,} accesses")


def on_trace(read: Callable[[Profile], Reading]) -> tuple[Measure, Measure]:
    """A long diagonal of integers, and a shorter one of floats."""

    def measure(lengths: Sizes, dtype: str, probe: CudaProbe, rng: Rng) -> Reading:
        entries = lengths.draw(rng)
        return read(probe(case_of(trace_call, Matrix(entries, entries, dtype), rng)))

    return partial(measure, _MEASURED, "int32"), partial(measure, Sizes(9000, 12000), "float32")


def grid_budget(call: Call, dtype: str, points: int, requires: tuple[str, ...]) -> Budget:
    return Budget(
        "grid",
        f"a launch has at most {MAX_BLOCKS:,} blocks and 2^20 threads however long the diagonal, "
        "and "
        f"for {_MEASURED} entries no thread makes more than {MAX_LOADS_A_THREAD} accesses to "
        "memory",
        points,
        partial(_measure_grid, call, dtype),
        "Launch a thread for each entry, but no more than a few blocks for each SM, and let a "
        "grid-stride loop cover the rest.",
        requires,
    )


def _atomics_in(space: str, profile: Profile) -> int:
    return sum(line.atomics for line in profile.lines if line.space == space)


def read_atomics(profile: Profile) -> Reading:
    atomics = _atomics_in("global", profile)
    return Reading(atomics <= profile.blocks, f"{atomics:,} atomics in {profile.blocks:,} blocks")


def _is_load_by_one_lane(line: Line) -> bool:
    requests = line.shared_requests + line.global_requests
    return line.action == "load" and line.accesses < 2 * requests


def read_barriers(profile: Profile) -> Reading:
    each = profile.barriers / profile.blocks
    text = f"barriers a block: {each:.3g}; shuffles: {profile.shuffles:,}"
    if _atomics_in("shared", profile) > MAX_WARPS * profile.blocks:
        return Reading(False, f"{text}; but there is a shared atomic for nearly every thread")
    threads = sum(launch.blocks * launch.threads_per_block for launch in profile.launches)
    alone = sum(line.accesses for line in profile.lines if _is_load_by_one_lane(line))
    if alone > threads / 2:
        return Reading(False, f"{text}; but single lanes load {alone:,} numbers, one after another")
    stores = (line for line in profile.lines if (line.action, line.space) == ("store", "shared"))
    if sum(line.accesses for line in stores) > 1.75 * threads:
        return Reading(False, f"{text}; but the sums go through a tree in shared memory")
    return Reading(each <= MAX_BARRIERS_A_BLOCK and profile.shuffles > 0, text)


def _failures(probe: CudaProbe, rng: Rng) -> Iterator[Profile]:
    """One run for each call that can fail, in which that call does."""
    case = case_of(host_call, Matrix(40, 40), rng)
    for number in range(1, probe(case).fallible_calls + 1):
        yield probe(case, failing_call=number)


def measure_errors(probe: CudaProbe, rng: Rng) -> Reading:
    runs = list(_failures(probe, rng))
    for run in runs:
        if not run.injected:
            return Reading(False, "a failed call ends in a crash", next(iter(run.findings), None))
        if not run.threw:
            return Reading(False, "a call failed, and the function returned a number", run.injected)
        if any(finding.kind != "leak" for finding in run.findings):
            return Reading(False, "the function goes on after a call has failed", run.injected)
    return Reading(True, f"it throws at each of its {len(runs)} calls")


def measure_cleanup(probe: CudaProbe, rng: Rng) -> Reading:
    for run in _failures(probe, rng):
        if leak := run.finding("leak"):
            line = run.injected.locations[0].line if run.injected else 0
            leak = replace(leak, fields={**leak.fields, "failed_line": line})
            return Reading(False, f"a leak when the call in line {line} fails", leak)
    return Reading(True, "no leak, whichever call fails")
