import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from attnlab import CudaKernel, Kernel, KernelError
from attnlab.worker import OUTPUT_LIMIT_BYTES
from tests.support import is_running, wait_until

TROUBLE = """\
#include <stdexcept>
#include <unistd.h>
int deep(int n) { volatile char pad[999] = {1}; return pad[0] ? deep(n + 1) + pad[0] : 0; }
int trouble(int kind, View1<float> x) {
  x(0) = 7;
  if (kind == 1) *(volatile int*)nullptr = 1;
  if (kind == 2) x(100000) = 1;
  if (kind == 3) for (volatile int n = 0; n < 1;) {}
  if (kind == 4) exit(3);
  if (kind == 5) for (;;) { char* volatile p = new char[1 << 24]; memset(p, 1, 1 << 24); }
  if (kind == 6) throw std::runtime_error("no good");
  if (kind == 7) assert(kind != 7);
  if (kind == 8) return deep(0);
  if (kind == 9) sleep(1000);
  if (kind == 10) for (int n = 0; n < 100000; ++n) printf("line %d\\n", n);
  return 42;
}"""


@pytest.fixture(scope="module")
def trouble():
    kernel = Kernel("trouble", TROUBLE)
    kernel.memory_limit = 2**28
    yield kernel
    kernel.close()


@pytest.mark.parametrize(
    "kind, finding, words, line",
    [
        (1, "crash", "null", 6),
        (2, "out-of-bounds", "element 100000 from the start of x", 7),
        (3, "timeout", "still running after 1 s", 8),
        (4, "exit", "exit(3)", None),
        (5, "memory", "limit of 256 MiB", None),
        (6, "crash", "no good", None),
        (7, "crash", "assert", 12),
        (8, "crash", "stack", 3),
        (9, "timeout", "still running", 14),
    ],
)
def test_a_kernel_that_goes_wrong_is_reported_and_loses_nothing(
    trouble, kind, finding, words, line
):
    trouble.time_limit = 1 if finding == "timeout" else 60
    x = torch.zeros(2)
    with pytest.raises(KernelError) as caught:
        trouble(kind, x)
    assert caught.value.finding.kind == finding
    assert words in str(caught.value)
    assert [place.line for place in caught.value.finding.locations] == ([line] if line else [])
    assert x.tolist() == [0, 0]
    assert (trouble(0, x), x.tolist()) == (42, [7, 0])


def test_an_impossible_allocation_is_reported():
    kernel = Kernel("f", "int64_t f(int64_t n) { char* volatile p = new char[n]; return *p; }")
    with pytest.raises(KernelError, match="too large"):
        kernel(2**60)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says how much is reserved")
def test_a_leak_that_is_never_written_to_is_not_taken_for_an_endless_loop():
    leak = "for (int n = 0; n < 40000; ++n) { void* volatile p = malloc(1 << 26); (void)p; }"
    kernel = Kernel("f", f"#include <unistd.h>\nvoid f() {{ {leak} sleep(1000); }}")
    with pytest.raises(KernelError, match="never freed") as caught:
        kernel()
    assert caught.value.finding.kind == "memory"


def test_a_flood_of_output_is_cut(trouble, capsys):
    trouble.time_limit = 60
    assert trouble(10, torch.zeros(1)) == 42
    printed = capsys.readouterr().out
    assert printed.startswith("line 0\nline 1\n")
    assert printed.endswith("[output cut after 64 KiB]\n")
    assert len(printed) < OUTPUT_LIMIT_BYTES + 100


def test_output_before_a_crash_is_kept(capsys):
    with pytest.raises(KernelError):
        Kernel("f", 'void f() { printf("so far"); abort(); }')()
    assert capsys.readouterr().out == "so far"


@pytest.mark.parametrize(
    "body, words", [("abort();", "aborted"), ("for (volatile int n = 1; n;) {}", "running")]
)
def test_a_static_initialiser_can_go_wrong_too(body, words):
    code = f"static int early = [] {{ {body} return 1; }}();\nint f() {{ return early; }}"
    with pytest.raises(KernelError, match=words) as caught:
        Kernel("f", code)()
    assert [place.line for place in caught.value.finding.locations] == [1]


def test_an_endless_kernel_does_not_outlive_a_killed_notebook():
    code = """#include <unistd.h>
    void f() { printf("%d\\n", getpid()); for (volatile int n = 1; n;) {} }"""
    script = f"import attnlab; f = attnlab.Kernel('f', {code!r}); f.time_limit = 900; f()"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        runner = int(parent.stdout.readline())
        assert is_running(runner)
        parent.kill()
    wait_until(lambda: not is_running(runner), 30)


@pytest.fixture(scope="module")
def mixed():
    return Kernel(
        "mixed",
        """double mixed(const View2<const float>& a, int n, View2<float> b, bool flag,
                        const int64_t* more, float x, Options opt) {
          for (int i = 0; i < a.shape[0]; ++i)
            for (int j = 0; j < a.shape[1]; ++j) b(i, j) = a(i, j) + n;
          printf("%g %d %d %d", opt.scale, int(opt.causal), int(opt.tile_q), int(opt.tile_k));
          return flag * (double(x) + b.stride[1]) + more[1];
        }""",
    )


MORE = torch.tensor([0, 2**40])


def test_every_kind_of_argument_arrives(mixed, capsys):
    a, whole = torch.arange(8.0).reshape(2, 4), torch.zeros(4, 5)
    result = mixed(a, -3, whole[:, 1:3].T, True, MORE, 0.5, causal="bottom_right", tile_k=9)
    assert result == 0.5 + 2**40 + 5
    assert torch.equal(whole[:, 1:3].T, a - 3)
    assert whole[:, [0, 3, 4]].count_nonzero() == 0
    assert capsys.readouterr().out == "0.5 2 32 9"


def test_overlapping_arguments_overlap_in_the_kernel(mixed):
    row = torch.zeros(1, 4)
    mixed(row[:, :3], 1, row[:, 1:], False, MORE, 0)
    assert row.tolist() == [[0, 1, 2, 3]]


def test_empty_tensors_and_reversed_arrays(mixed):
    assert mixed(torch.zeros(0, 3), 1, torch.zeros(0, 3), False, MORE, 0) == 2**40
    a, b = np.arange(3, dtype=np.float32)[None, ::-1], np.zeros((1, 3), np.float32)
    mixed(a, 0, b, False, MORE, 0)
    assert b.tolist() == [[2, 1, 0]]


@pytest.mark.parametrize(
    "position, value, error, words",
    [
        (
            0,
            torch.zeros(1, 1).double(),
            TypeError,
            "a is a View2<const float>, so it must hold float32",
        ),
        (0, torch.zeros(1), ValueError, "needs 2 axes"),
        (0, [[1.0]], TypeError, "a must be a torch tensor"),
        (0, torch.zeros(1, 1, requires_grad=True), ValueError, "detach"),
        (1, 1.5, TypeError, "n must be one int"),
        (1, 2**31, ValueError, "does not fit in int"),
        (5, "1", TypeError, "x must be one float"),
    ],
)
def test_bad_arguments_are_named(mixed, position, value, error, words):
    arguments = [torch.zeros(1, 1), 1, torch.zeros(1, 1), True, MORE, 1.0]
    arguments[position] = value
    with pytest.raises(error, match=words):
        mixed(*arguments)


def test_wrong_counts_and_unknown_options_are_named(mixed):
    with pytest.raises(TypeError, match=r"takes 6 arguments \(a, n, b, flag, more, x\)"):
        mixed(1)
    with pytest.raises(TypeError, match="no option 'tile'"):
        mixed(*range(6), tile=3)
    with pytest.raises(TypeError, match="Python cannot pass xs"):
        Kernel("f", "int f(std::vector<int>& xs) { return xs.size(); }")([1])


def test_a_kernel_cannot_read_the_grading_seed(monkeypatch):
    monkeypatch.setenv("ATTNLAB_SEED", "123")
    sees = Kernel("f", 'int f() { return !!getenv("ATTNLAB_SEED") + 2 * !!getenv("PATH"); }')
    assert sees() == 2


def test_time_repeats_the_call():
    x = torch.zeros(1)
    timing = Kernel("f", "void f(View1<float> x) { x(0) += 1; }").time(x)
    assert len(timing.samples) >= 3
    assert x.item() == len(timing.samples) + 1


@pytest.mark.parametrize("on_device", ["", "__global__ void k() {}"], ids=["C++", "CUDA"])
def test_threads_may_share_a_kernel(on_device):
    kernel = Kernel("f", f"{on_device}\nint f(View1<float> x, int n) {{ return n + x.shape[0]; }}")
    assert isinstance(kernel, CudaKernel) == bool(on_device)

    def work(n):
        x = np.zeros(n % 5, np.float32)
        return kernel(x, n) if n % 7 else len(kernel.count(x, n).findings) + n + len(x)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(60))) == [n + n % 5 for n in range(60)]


def test_a_finding_says_what_happened_in_fields():
    with pytest.raises(KernelError) as caught:
        Kernel("f", "void f(View2<float> x) { x(1, 3) = 0; }").count(torch.zeros(2, 3))
    finding = caught.value.finding
    assert (finding.kind, finding.reason) == ("out-of-bounds", "index")
    assert finding.fields == {
        "memory": "x",
        "write": 1,
        "axis": 1,
        "index": [1, 3],
        "shape": [2, 3],
    }
