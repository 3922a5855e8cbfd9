import os
import signal
import subprocess
import sys
import uuid

import pytest
import torch

import attnlab
from attnlab import CompileError, Kernel
from attnlab.building.extension import build_extension
from attnlab.building.source import Source
from attnlab.errors import ToolchainError
from tests.support import wait_until


def message_for(code, name="f"):
    with pytest.raises(CompileError) as caught:
        build_extension(Source(name, code, first_line=2))
    return str(caught.value)


def test_an_error_has_the_cells_line_and_no_generated_file():
    message = message_for("int f() {\n  return nowhere;\n}")
    assert message.startswith("f, line 3: error:")
    assert "return nowhere;" in message
    assert not any(word in message for word in ("main.cpp", "ninja", "unfinished", "-fopenmp"))


@pytest.mark.parametrize(
    "code, words",
    [
        ("int f(int a, int64_t b) { return std::min(a, b); }", "two arguments of one type"),
        ("void f() { for (;;) {", "no matching }"),
        ("void f(View4<float> x) { x(0, 0) = 1; }", "f, line 2"),
        ("void f(View1<const float> x) { x(0) = 1; }", "is an input"),
        ("int f(int n) { if (n) return 1; }", "f, line 2: error"),
        ('#include "absent"\nvoid f() {}', "Run that cell first"),
        ("template <class T> void f(T) {}", "cannot be a template"),
    ],
)
def test_common_errors_are_explained(code, words):
    assert words in message_for(code)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS resolves symbols on loading")
def test_a_kernel_cannot_link_to_what_is_missing_or_to_torchs_libraries():
    assert "g()" in message_for("int g();\nint f() { return g(); }")
    assert "sgemm_" in message_for('extern "C" void sgemm_();\nvoid f() { sgemm_(); }')


def test_warnings_are_kept_with_the_build():
    source = Source("f", 'void f(float x) { printf("%d", x); }')
    assert "f, line 1: warning" in build_extension(source).warnings
    assert "f, line 1: warning" in build_extension(source).warnings


def test_a_name_cannot_leave_the_build_folder():
    with pytest.raises(CompileError, match="cannot name a kernel"):
        Source("../f", "")


def test_included_cells_are_pasted_once():
    cells = {"a": Source("a", "A"), "b": Source("b", '#include "a"\nB')}
    source = Source("c", '#include "b"\n#include "a"\n#include "vector"\nC').linked(cells)
    assert source.flattened().split("\n") == ["A", "B", "", '#include "vector"', "C"]


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(ToolchainError, match="unset CXX"):
        Kernel("f", "void f() {}")()


def test_a_cache_that_ninja_cannot_use_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("ATTNLAB_CACHE", str(tmp_path / "US$"))
    with pytest.raises(ToolchainError, match="set ATTNLAB_CACHE"):
        Kernel("f", "void f() {}")()


def start_build(code, cache):
    script = f"import attnlab; print(attnlab.Kernel('f', {code!r})())"
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, "ATTNLAB_CACHE": str(cache)},
        stdout=subprocess.PIPE,
        text=True,
    )


def test_killed_frozen_and_concurrent_builds_block_nobody(tmp_path):
    cache = tmp_path / "a cache with spaces and 'quotes'"
    code = f"int f() {{ return 5; }}  // {uuid.uuid4()}"

    def interrupted_build(number):
        before = set(cache.glob("builds/unfinished-*/build.ninja"))
        process = start_build(code, cache)
        wait_until(lambda: set(cache.glob("builds/unfinished-*/build.ninja")) - before)
        process.send_signal(number)
        return process

    killed, frozen = interrupted_build(signal.SIGKILL), interrupted_build(signal.SIGSTOP)
    try:
        rivals = [start_build(code, cache) for _ in range(2)]
        assert [rival.communicate(timeout=300)[0] for rival in rivals] == ["5\n", "5\n"]
        frozen.send_signal(signal.SIGCONT)
        assert frozen.communicate(timeout=300)[0] == "5\n"
    finally:
        for process in (killed, frozen):
            process.kill()
            process.wait()


def test_a_cell_may_have_its_own_instantiate_and_16_bit_types():
    code = """#ifndef INSTANTIATE
    #define INSTANTIATE(name, T) T name(T x) { return x + sizeof(bfloat16); }
    #endif
    struct bfloat16 { char bytes[3]; };
    INSTANTIATE(plus, int)
    int three() { return plus(0); }"""
    kernel = attnlab.Kernel("three", code)
    assert (kernel.build(), kernel()) == ("", 3)


def test_in_process_works_on_the_callers_memory_and_leaves_torchs_threads():
    code = "int64_t fill(View1<float> x, float y) { x(1) = y; return (int64_t)x.data; }"
    x, threads = torch.zeros(4)[::2], torch.get_num_threads()
    direct = attnlab.Kernel("fill", code).in_process()
    assert direct(x, 7, threads=threads + 1) == x.data_ptr()
    assert (x.tolist(), torch.get_num_threads()) == ([0, 7], threads)
    with pytest.raises(TypeError, match="must hold float32"):
        direct(x.double(), 7)
