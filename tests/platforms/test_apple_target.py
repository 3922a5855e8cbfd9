"""clang's driver and code generator for Apple silicon. It needs no Mac, and no SDK."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from attnlab.backends.cpp.assembly import parse_loops
from attnlab.backends.cpp.backend import CPP
from attnlab.backends.cpp.tracer.build import traced_flags
from attnlab.backends.cuda.emulator.build import Sources, build_program, emulator_flags
from attnlab.backends.cuda.emulator.flops import with_flop_hooks
from attnlab.building.object_files import read_object_file
from attnlab.building.source import Source
from attnlab.building.toolchain import find_toolchain
from attnlab.errors import RefusedError
from attnlab.running.lines import LineTable, Listing
from attnlab.running.runner_main import footprint
from install_torch import why_no_mac_wheel
from tests.platforms.compilers import clang_with, llvm_tool, needs_clang, script

pytestmark = needs_clang

APPLE = "--target=arm64-apple-macos14"
ARM_HEADERS = Path("/usr/aarch64-linux-gnu/include")
SUM = """void sum(const float* x, float* y, long n) {
#pragma omp parallel for
  for (long i = 0; i < n; ++i) y[i] = 2 * x[i] + y[i];
}"""
TILE = """typedef float Vec __attribute__((vector_size(16)));
void tile(const Vec* a, const Vec* b, Vec* c, long n) {
  Vec first = {}, second = {};
#pragma nounroll
  for (long i = 0; i < n; ++i) { Vec x = a[i], y = b[i]; first += x * y[0]; second += x * y[3]; }
  c[0] = first, c[1] = second;
}"""


@pytest.fixture
def apple(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", clang_with(tmp_path / "clang++", APPLE))
    monkeypatch.delenv("ATTNLAB_MARCH", raising=False)
    monkeypatch.chdir(tmp_path)
    toolchain = find_toolchain()
    assert toolchain.is_apple and not toolchain.is_x86

    def compile(code, flags, *options):
        Path("cells").mkdir(exist_ok=True)
        Path("cells/cell").write_text(code)
        Path("main.cpp").write_text('#include "cells/cell"\n')
        command = [toolchain.compiler, *flags, *options, "main.cpp"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    compile.toolchain = toolchain
    return compile


def test_a_traced_build_has_its_hooks_and_keeps_its_pragmas(apple):
    apple(SUM, traced_flags(apple.toolchain), "-save-temps", "-c")
    needed = read_object_file(Path("main.o")).undefined
    assert {"__asan_load4_noabort", "__asan_store4_noabort", "__kmpc_fork_call"} <= needed


def test_an_emulated_build_has_its_hooks_and_counts_its_flops(apple):
    assembly = apple(SUM, emulator_flags(apple.toolchain), "-S", "-o", "-")
    assert "___asan_load4_noabort" in assembly
    hooks = re.findall(r"\t_attnlab_cuda_flops_(\w+)", with_flop_hooks(assembly))
    assert sum(int(flops, 16) for flops in hooks) == 2


@pytest.mark.parametrize("syntax", ["apple", "generic"])
def test_a_loop_is_read_in_either_syntax(apple, syntax):
    options = ["-mllvm", f"-aarch64-neon-syntax={syntax}", "-S", "-o", "-"]
    assembly = apple(TILE, apple.toolchain.optimised_flags, *options)
    assert "b.ne" in assembly and ("fmla.4s" in assembly) == (syntax == "apple")
    (loop,) = parse_loops(assembly, Source("cell", TILE))
    assert (loop.arithmetic, loop.stores, loop.place.line) == ({("FMA", 4): 2}, 0, 5)
    assert loop.loads == sum(text.startswith("ld") for text in loop.instructions) > 0


@pytest.fixture
def mach_o(tmp_path, monkeypatch):
    """Builds whole Mach-O files, with Linux's headers for Arm and with no library behind them."""
    linker, dsymutil = llvm_tool("ld64.lld"), llvm_tool("dsymutil")
    if not (linker and dsymutil and ARM_HEADERS.is_dir()):
        pytest.skip("needs lld, dsymutil and the headers of g++-aarch64-linux-gnu")
    (cpp,) = ARM_HEADERS.glob("c++/*")
    (tmp_path / "libdl.a").write_text("!<arch>\n")
    flags = [APPLE, "-U__APPLE__", "-U__nonnull", "-D_GNU_SOURCE", "-nostdlibinc", "-nostdlib"]
    flags += [f"-isystem {Path(__file__).with_name('like_macos')}/include", f"-isystem {cpp}"]
    flags += [f"-idirafter {cpp}/aarch64-linux-gnu", f"-idirafter {ARM_HEADERS}"]
    flags += [f"-B{tmp_path}", "-fuse-ld=lld", f"-L{tmp_path}", "-Wl,-undefined,dynamic_lookup"]
    (tmp_path / "ld64.lld").symlink_to(linker)
    script(tmp_path / "dsymutil", f'exec {dsymutil} "$@"')
    monkeypatch.setenv("CXX", clang_with(tmp_path / "clang++", " ".join(flags)))


def lines_of_code(library, listing):
    table = LineTable(library, listing)
    places = (table.line([offset]) for offset in range(0, library.stat().st_size, 4))
    return {place.line for place in places if place}


@pytest.mark.slow
def test_every_build_is_accepted_and_its_addresses_have_lines(mach_o, tmp_path):
    source = Source("self_test", f"{CPP.known_good}#include <attnlab/narrow.h>")
    for instrumented in (True, False):
        library = CPP.build(source, instrumented=instrumented).library
        assert "attnlab_call" in read_object_file(library).defined
        assert {2, 4} <= lines_of_code(library, Listing(source))
    with pytest.raises(RefusedError, match="fopen"):
        CPP.build(Source("f", 'void f() { fopen("key", "r"); }'), instrumented=True)

    program = tmp_path / "program.cu"
    program.write_text(
        "__global__ void k(int n) {\n  assert(n);\n}\nint main() { k<<<1, 1>>>(0); }"
    )
    built = build_program(Sources([program]))
    executable = read_object_file(built.library)
    assert executable.base == 0x100000000
    assert "attnlab_cuda_assert_fail" in executable.undefined
    assert {2, 4} <= lines_of_code(built.library, built.listing)


def test_the_memory_limit_goes_by_the_present_footprint():
    class Libc:
        """The layout of rusage_info_v0: a UUID, and then ten counters."""

        def proc_pid_rusage(self, pid, flavour, usage):
            assert (flavour, ctypes.sizeof(usage)) == (0, 16 + 10 * 8)
            resident, phys_footprint = 900, 300
            usage[2:] = [0, 0, 0, 0, 0, 0, resident, phys_footprint, 0, 0]

    assert footprint(Libc()) == 300


@pytest.mark.parametrize(
    "release, machine, works",
    [("14.0", "arm64", True), ("13.6.1", "arm64", False), ("15.1", "x86_64", False)],
)
def test_a_mac_that_has_no_torch_wheel_is_told_what_to_do(release, machine, works):
    said = why_no_mac_wheel(release, machine)
    assert said == "" if works else "macOS 14" in said and "ATTNLAB_SETUP=conda" in said
