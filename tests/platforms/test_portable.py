"""What differs between C libraries and linkers, and so is done in one way on all of them."""

import glob
import re
import subprocess
import sys
import uuid

import numpy as np
import pytest

from attnlab import Kernel, KernelError
from attnlab.building.extension import warm_builder
from attnlab.building.object_files import read_object_file
from attnlab.building.source import Source
from attnlab.building.toolchain import find_toolchain
from attnlab.running import runner
from attnlab.running.dwarf import DebugInfo
from attnlab_grader.exercises import EXERCISES
from tests.platforms.compilers import llvm_tool

NESTED = """\
int load(int* x) {
  return *(volatile int*)int64_t(*x + 8);
}
void outer(int* x) {
  *x = load(x);
}"""
ON_A_FIBER = """\
__device__ void fail() {
  __builtin_trap();
}
__global__ void k() {
  fail();
}
void launch(int*) { k<<<1, 1>>>(); }"""
TWO_KERNELS = """\
__global__ void before() {}
template <int N> __global__ void raised(int* x) { *x = N; }
__global__ void after() {}
int launch(int* x, int which) {
  cudaFuncSetAttribute(raised<1>, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  if (which == 0) raised<1><<<1, 1, 60000>>>(x);
  if (which == 1) raised<2><<<1, 1, 60000>>>(x);
  if (which == 2) before<<<1, 1, 60000>>>();
  if (which == 3) after<<<1, 1, 60000>>>();
  return 0;
}"""


def lines(finding):
    return [[place.line, *(caller.line for caller in place.callers)] for place in finding.locations]


def test_a_crash_has_its_callers_where_backtrace_gives_nothing(tmp_path, monkeypatch):
    (tmp_path / "execinfo.h").write_text("inline int backtrace(void**, int) { return 0; }\n")
    with monkeypatch.context() as without_unwinder:
        without_unwinder.setenv("CPLUS_INCLUDE_PATH", str(tmp_path))
        guard = runner.build_crash_guard(find_toolchain())
    assert "backtrace" not in read_object_file(guard).undefined
    monkeypatch.setattr(runner, "build_crash_guard", lambda _: guard)
    kernel = Kernel("outer", NESTED)
    on_a_fiber = Kernel("launch", ON_A_FIBER)
    for call, expected in [(kernel.count, [2, 5]), (on_a_fiber.emulate, [2, 5])]:
        with pytest.raises(KernelError) as caught:
            call(np.zeros(1, np.int32))
        assert lines(caught.value.finding) == [expected]


def test_neighbouring_kernels_each_have_their_own_attributes():
    kernel, x = Kernel("launch", TWO_KERNELS), np.zeros(1, np.int32)
    refused = [bool(kernel.count(x, which).finding("launch")) for which in range(4)]
    assert refused == [False, True, True, True]


def test_an_assert_does_not_depend_on_the_c_library():
    code = """#include <cassert>
    __host__ __device__ void require(int n) { assert(n > 0); }
    __global__ void k(int n) { require(n); }
    void f(int n) { k<<<1, 1>>>(n); }"""
    kernel = Kernel("f", code)
    assert kernel.count(1).findings == ()
    assert lines(kernel.count(0).finding("assert")) == [[2, 3]]
    library = kernel.backend.build(kernel.source, instrumented=True).library
    assert not {"__assert_fail", "__assert_rtn"} & read_object_file(library).undefined


def test_a_string_may_be_made_and_freed_by_different_libraries():
    code = """#include <string>
    int f(int n) { std::string a(n, 'a'), b = a + a + "b"; b += b; return b.size(); }"""
    assert Kernel("f", code).count(40).findings == ()


@pytest.mark.parametrize("on_device", ["", "__global__ void k() {}"], ids=["C++", "CUDA"])
def test_a_cell_is_c_plus_plus_20_and_may_have_its_own_lerp(on_device):
    code = f"""#include <ranges>
    {on_device}
    float lerp(float a, float b, float t) {{ return a + t * (b - a); }}
    float f(const std::vector<float>& x) {{
      std::vector<float> sorted(x);
      std::ranges::sort(sorted);
      const std::span<float> all(sorted);
      return lerp(all.front(), *std::views::reverse(all).begin(), 0.5f);
    }}"""
    kernel, x = Kernel("f", code), np.array([3, 9, 1], np.float32)
    assert (kernel.build(), kernel(x), kernel.count(x).findings) == ("", 5, ())


@pytest.mark.skipif(sys.platform != "linux", reason="on macOS the lines are in another file")
@pytest.mark.parametrize("instrumented", [True, False])
def test_lines_agree_with_llvms_symboliser(instrumented):
    if not (symboliser := llvm_tool("llvm-symbolizer")):
        pytest.skip("needs llvm-symbolizer")
    exercise = EXERCISES["flash_attention"]
    library = exercise.backend.build(
        Source(exercise.name, exercise.solution), instrumented=instrumented
    ).library
    addresses = range(0x1000, library.stat().st_size, 7)
    command = [symboliser, "--functions=none", f"--obj={library}"]
    said = subprocess.run(
        command, input="\n".join(map(hex, addresses)), capture_output=True, text=True
    )
    ours = DebugInfo(read_object_file(library).debug_sections)
    inlined = 0
    for address, answer in zip(addresses, said.stdout.strip().split("\n\n"), strict=True):
        theirs = [(file, int(n)) for file, n in re.findall(r"([^/\n]+):([1-9]\d*):\d+", answer)]
        found = [(file.rpartition("/")[2], n) for file, n in ours.lines_at(address) if n]
        # LLVM says nothing of the padding between two functions.
        assert found == theirs or not theirs, hex(address)
        inlined += len(theirs) > 1
    assert inlined > 20


@pytest.mark.skipif(sys.platform != "linux", reason="only there does OpenMP register in /dev/shm")
def test_neither_runner_nor_builder_leaves_a_file_of_openmps():
    code = """#include <unistd.h>
    int f() { int pid = 0;
    #pragma omp parallel
    #pragma omp master
    pid = getpid();
    return pid; }"""
    kernel = Kernel("f", f"{code}  // {uuid.uuid4()}")
    for pid in (kernel(threads=2), warm_builder(find_toolchain()).pid):
        assert glob.glob(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_*") == []


def test_exp10f_does_not_come_from_the_c_library():
    code = """__global__ void k(float* x) { *x = exp10f(*x) + __exp10f(1); }
    void f(float* x) { k<<<1, 1>>>(x); }"""
    kernel, x = Kernel("f", code), np.full(1, 2, np.float32)
    kernel.emulate(x)
    library = kernel.backend.build(kernel.source, instrumented=True).library
    assert x[0] == 110 and "exp10f" not in read_object_file(library).undefined
