"""Correct programs run with no finding. What cannot be run is refused by name."""

import json
from pathlib import Path

import pytest

from attnlab import CompileError, run_cuda
from attnlab.errors import RefusedError
from attnlab_grader.commands.cli import main

HERE = Path(__file__).parent
PROGRAMS = sorted(HERE.glob("programs/*.cu"))


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (n % 3 > 0))
        for n, path in enumerate(PROGRAMS)
    ],
)
def test_a_correct_program_gives_its_result_and_no_finding(path):
    run = run_cuda(path)
    assert (run.stdout.splitlines()[-1:], run.exit_code, run.findings) == (["ok"], 0, ()), run
    assert run.profile.accesses > 0


def test_unusual_syntax_and_the_intrinsics():
    run = run_cuda(HERE / "syntax.cu")
    assert (run.stdout, run.exit_code, run.findings) == ("1 4 2 4 4\n", 0, ()), run


def test_races_between_streams_are_said_to_be_unchecked():
    assert "Races between streams are not found" in repr(run_cuda(HERE / "programs" / "streams.cu"))


def program(tmp_path, text):
    (tmp_path / "my program.cu").write_text(f"{text}\nint main() {{}}\n")
    return tmp_path / "my program.cu"


@pytest.mark.parametrize(
    "text, name",
    [
        ("#include <thrust/sort.h>\nvoid f() { thrust::sort(0, 0); }", "thrust::sort, of Thrust"),
        (
            '#include "cublas_v2.h"\ncublasHandle_t h;\nint s = cublasCreate(&h);',
            "cublasCreate, of cuBLAS",
        ),
        ("#include <cuda_fp8.h>\n__nv_fp8_e4m3 x;", "__nv_fp8_e4m3"),
        (
            "#include <cooperative_groups.h>\nauto c = cooperative_groups::this_cluster();",
            "this_cluster",
        ),
        ('__global__ void k() { asm volatile("exit;"); }', "asm"),
        ("__global__ void k() { k<<<1, 1>>>(); }", "Dynamic parallelism"),
        ("__global__ void k(float* p) { *p = erfcxf(*p); }", "erfcxf"),
        ("cudaTextureObject_t texture;", "cudaTextureObject_t"),
        ("void f() { cudaGraphLaunch(0, 0); }", "cudaGraphLaunch"),
        ("#include <pthread.h>\nint s = pthread_create(0, 0, 0, 0);", "pthread_create"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_with_a_replacement(text, name, tmp_path):
    with pytest.raises(
        RefusedError, match=rf"{name}.*not supported by the emulator\. [A-Z].*\. docs/"
    ):
        run_cuda(program(tmp_path, text))


@pytest.mark.parametrize(
    "text, words",
    [
        ("int f() { return 1; }\n__global__ void k(int* p) { *p = f(); }", "Mark it __device__"),
        ("__device__ int f() { return 1; }\nint g() { return f(); }", "the host cannot call it"),
        ("int get() { return 1; }\n__global__ void k(int* p) { *p = get(); }", "get is a host"),
        ("__global__ void k() { __shared__ int s[2] = {0}; }", "cannot have an initial value"),
        (
            "template <class T> __global__ void k() { extern __shared__ T s[]; }\n"
            "void f() { k<int><<<1, 1>>>(), k<float><<<1, 1>>>(); }",
            "only one type",
        ),
        ("#include <vector>\n__global__ void k() { std::vector<int> v; }", "std::vector does not"),
        ("__global__ void k(int n) { float a[n]; }", "known at compile time"),
        ("__global__ void k(long* p) { atomicAdd(p, 1); }", "unsigned long long"),
        ("__global__ void k(long n) { min(n, 1); }", "two arguments of one type"),
        ("__global__ void k() { __shfl_down(1, 1); }", "Use __shfl_down_sync"),
        (
            "__global__ void k() {\n  __shared__ int s[4];\n  s[0] = typo;\n}",
            r"program\.cu.*3.*typo",
        ),
        ("__global__ void k() {", r"A \{ has no partner.*\n.*line 1"),
    ],
)
def test_what_nvcc_would_reject_is_rejected(text, words, tmp_path):
    with pytest.raises(CompileError, match=words):
        run_cuda(program(tmp_path, text))


RACY = """\
#include "kernel.cuh"
int main(int count, char** arguments) {
  int* p;
  cudaMalloc(&p, 4);
  add<<<1, THREADS>>>(p);
  printf("%s\\n", count > 1 ? arguments[1] : "done");
  cudaFree(p);
  return count > 1 ? 7 : 0;
}
"""


def test_the_command(tmp_path, capsys):
    path, header = tmp_path / "main.cu", tmp_path / "kernel.cuh"
    path.write_bytes(b"\xef\xbb\xbf" + RACY.replace("\n", "\r\n").encode())
    header.write_text("#define THREADS 1\n__global__ void add(int* p) { *p = 1; }\n")
    assert main(["cuda", str(path)]) == 0
    said = capsys.readouterr()
    assert said.out == "done\n"
    assert "Exit code 0, no findings." in said.err

    header.write_text(header.read_text().replace("THREADS 1", "THREADS 2"))
    assert main(["cuda", "--json", str(path), "--", "-x"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["stdout"], report["exit_code"]) == ("-x\n", 7)
    (race,) = report["findings"]
    assert (race["kind"], race["lines"], race["locations"][0]["file"]) == (
        "race",
        [2],
        "kernel.cuh",
    )
    (launch,) = report["counters"]["launches"]
    assert report["counters"]["sectors"] == launch["lines"][0]["sectors"] == 1


@pytest.mark.parametrize(
    "content, words",
    [
        (None, "Cannot read"),
        ("int main() {}".encode("utf-16"), "save it again as UTF-8"),
        (b" " * (2**22 + 1), "limit of 4 MiB"),
        (b"__global__ void k() {}", "no main"),
    ],
    ids=["absent", "UTF-16", "huge", "no main"],
)
def test_a_bad_file_is_explained(content, words, tmp_path, capsys):
    if content:
        (tmp_path / "a.cu").write_bytes(content)
    assert main(["cuda", str(tmp_path / "a.cu")]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "text, status",
    [("cudaGraph_t graph;", "refused"), ("int x = ;", "compile-error"), ("\0", "error")],
)
def test_json_is_json_when_nothing_runs(text, status, tmp_path, capsys):
    assert main(["cuda", "--json", str(program(tmp_path, text))]) == 2
    said = capsys.readouterr()
    report = json.loads(said.out)
    assert (report["status"], report["message"] in said.err) == (status, True)


PROJECT = {
    "my headers/util.h": """
        #include <cublas_v2.h>
        #include <thread>
        static cublasHandle_t handle;
        void unused() {
          if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) std::thread([] {}).join();
        }""",
    "a/k.cu": """
        #define M 16
        #define size 1
        #include <cooperative_groups.h>
        #include <mma.h>
        static __global__ void k(int* p) { *p = size; }
        void first(int* p) { k<<<1, 1>>>(p); }""",
    "b/k.cu": """
        static __global__ void k(int* p) { p[N] = 2; }
        void second(int* p) { k<<<1, 1>>>(p); }""",
    "plain.c": "int new = 7; int seven(void) { return new; }",
    "main.cpp": """
        #include <cuda_runtime.h>
        #include <util.h>
        extern "C" int seven();
        void first(int*), second(int*);
        const int kCount = 2;
        int max(int, int) { return 0; }
        int main(int, char** argv) {
          int* p;
          cudaMallocManaged(&p, 4 * kCount);
          first(p), second(p), cudaDeviceSynchronize();
          printf("%d %d %d %s", p[0], p[1], seven(), argv[1]);
          cudaFree(p);
        }""",
}


def test_the_command_takes_what_nvcc_does(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in PROJECT.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    options = ["-O3", "-arch=sm_80", "-lcublas", "-o", "out", "-I", "my headers", "--json"]
    assert main(["cuda", "-DN=1", *list(PROJECT)[1:], *options, "--", "x.cu"]) == 0
    assert json.loads(capsys.readouterr().out)["stdout"] == "1 2 7 x.cu"
    run = run_cuda(list(PROJECT)[1:], ["x"], include=["my headers"], define=["N=2"])
    assert str(run.findings[0].locations[0]).startswith(
        "k.cu, line 2: static __global__ void k(int* p) { p[N]"
    )
