"""The checker on Arm: built by clang, and run by an Arm Python under qemu.

scripts/fetch_arm_python.sh fills the folder that ATTNLAB_ARM_ROOT names.
"""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest

from attnlab import Kernel, KernelError
from attnlab.running import runner
from attnlab.running.limits import Limits
from attnlab_grader import check_source
from attnlab_grader.commands import doctor
from attnlab_grader.exercises import EXERCISES
from attnlab_grader.reports import text_report
from tests.kernels.test_assembly import TILE
from tests.platforms.compilers import CLANG, clang_with, script
from tests.support import locked

ROOT = os.environ.get("ATTNLAB_ARM_ROOT")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (ROOT and CLANG and shutil.which("qemu-aarch64")),
        reason="needs clang, qemu and ATTNLAB_ARM_ROOT",
    ),
]
FAULTY = """\
__device__ float at(const float* x, int n) {
  return x[n];
}
__global__ void read(const float* x, float* y, int n) {
  *y = 2 * at(x, n) + 1;
}
void faulty(const float* x, float* y, int n) { read<<<1, 1>>>(x, y, n); }"""


@pytest.fixture(autouse=True)
def on_arm(shared, monkeypatch):
    libraries = f"{ROOT}/usr/lib/aarch64-linux-gnu:{ROOT}/lib/aarch64-linux-gnu"
    qemu = f"qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH={libraries}"
    folder = shared / "arm"
    with locked(shared / "arm.lock"):
        if not folder.exists():
            script(folder / "python", f'exec {qemu} {ROOT}/usr/bin/python3 "$@"')
            clang_with(folder / "clang++", f"--target=aarch64-linux-gnu -L{folder}")
            (folder / "libomp.so").symlink_to(f"{ROOT}/usr/lib/aarch64-linux-gnu/libomp.so.5")
    monkeypatch.setenv("CXX", str(folder / "clang++"))
    monkeypatch.setenv("ATTNLAB_MARCH", "armv8-a")
    monkeypatch.setattr(runner, "bare_python", lambda: str(folder / "python"))
    monkeypatch.setattr(runner, "_LOAD_LIMITS", Limits(seconds=120))


def assert_passes(name, families, monkeypatch):
    exercise = EXERCISES[name]
    monkeypatch.setattr(exercise.backend, "case_limits", Limits(seconds=300))  # qemu is slow
    few = replace(exercise, families=exercise.families[:families], budgets=[], race_budget="")
    verdict = check_source(few, exercise.solution)
    assert verdict.status == "passed", text_report(verdict)


def test_the_tracer(monkeypatch):
    assert doctor.check_tracer().fix == ""
    assert_passes("flash_attention", 3, monkeypatch)
    crashing = Kernel("f", "void f(int* x, int64_t n) {\n  x[n] = 1;\n}")
    for call in (crashing, crashing.count):
        with pytest.raises(KernelError) as caught:
            call(np.zeros(1, np.int32), 100_000)
        assert [place.line for place in caught.value.finding.locations] == [2]


def test_the_emulator(monkeypatch):
    assert doctor.check_emulator().fix == ""
    assert_passes("cuda_flash_attention", 2, monkeypatch)
    kernel, x = Kernel("faulty", FAULTY), np.zeros(2, np.float32)
    assert kernel.count(x, x.copy(), 1).scalar_flops == 2
    ((place,),) = (finding.locations for finding in kernel.count(x, x.copy(), 2).findings)
    assert (place.line, [caller.line for caller in place.callers]) == (2, [5])


def test_assembly():
    loop = Kernel("tile", TILE).assembly()[0]
    assert (loop.arithmetic, loop.stores) == ({("FMA", 4): 8}, 0)
    assert 0 < loop.loads <= 6 and 4 <= loop.place.line <= 8


def test_a_division_by_zero_stops_a_check_as_it_does_on_x86():
    with pytest.raises(KernelError) as caught:
        Kernel("f", "int f(int n) {\n  return 1 / n;\n}").count(0)
    assert caught.value.finding.reason == "division-by-zero"
    assert [place.line for place in caught.value.finding.locations] == [2]
