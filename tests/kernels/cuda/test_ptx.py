"""Inline PTX: what is found, what is counted, and what is refused."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from attnlab import CompileError, CudaKernel
from attnlab.backends.cuda import backend
from attnlab.backends.cuda.driver import Gpu
from attnlab.backends.cuda.emulator.flops import with_flop_hooks
from attnlab.backends.cuda.nvcc import find_nvcc
from attnlab.building.toolchain import find_toolchain
from attnlab.errors import RefusedError
from attnlab.gpu.points import tensor_probe_kernel
from attnlab.host import IS_MAC
from tests.platforms.compilers import CLANG

FAULTS = CudaKernel("faults", Path(__file__).with_name("ptx_faults.cu").read_text())
SOURCE = np.ones(256, np.int32)
CASES = {
    "two stages": None,
    "a warp's own rows": None,
    "addresses that are not used": None,
    "a copy that nobody wants": None,
    "no wait": ("unwaited", "No cp.async.wait_group"),
    "no commit": ("unwaited", "only committed"),
    "a shallow wait": ("unwaited", "newest N groups"),
    "the barrier before the wait": ("unwaited", "__syncthreads() must come after"),
    "two copies to one place": ("unwaited", "writes byte 0 of first while its own"),
    "a store under a copy": ("unwaited", "writes byte 0 of first while its own"),
    "read after another warp's wait": ("race", "thread 0 of block 0 writes"),
    "overwritten while read": ("race", "No __syncthreads()"),
    "some lanes return": ("partial-warp", "only 20 reach it"),
    "some lanes at a barrier": ("partial-warp", "mma needs all 32"),
    "both sides of a branch": ("partial-warp", "ldmatrix needs all 32"),
    "some lanes at a shuffle": ("partial-warp", "only 16 reach it"),
    "a misaligned row": ("misaligned", "ldmatrix byte 8 of first"),
    "a misaligned destination": ("misaligned", "cp.async byte 4 of first"),
    "a misaligned source": ("misaligned", "element 2 of from"),
    "a row written in part": ("uninitialized", "byte 4 of first"),
    "a row beyond the tile": ("out-of-bounds", "byte 1024 of first"),
    "a source beyond the tensor": ("out-of-bounds", "element 256 of from"),
    "ldmatrix from global memory": ("out-of-bounds", "not in shared memory"),
    "cp.async from shared memory": ("api", "not in global memory"),
    "too large a source": ("api", "source size of 32"),
}


def run(name, threads=64):
    return FAULTS.count(list(CASES).index(name), SOURCE, threads)


@pytest.mark.parametrize("name", CASES)
def test_a_case_has_its_finding_on_every_run(name):
    findings = run(name).findings
    assert findings == run(name).findings
    assert {finding.kind for finding in findings} == set((CASES[name] or ())[:1]), findings
    assert not findings or CASES[name][1] in findings[0].message, findings


def test_a_block_that_ends_in_part_of_a_warp():
    (finding,) = run("some lanes return", threads=20).findings
    assert "multiple of 32" in finding.message


def test_an_unwaited_read_names_the_copy_and_the_read():
    copy, read = run("no wait").findings[0].locations
    assert ("cp.async.cg" in copy.text, "ldmatrix" in read.text) == (True, True)


def test_only_the_copy_that_an_mma_runs_beside_is_overlapped():
    profile = run("two stages")
    assert (profile.async_bytes, profile.overlapped_bytes) == (4096, 2048)
    assert (profile.mmas, profile.ldmatrix_requests, profile.sectors) == (4, 8, 128)
    assert profile.as_json()["tensor_share"] == 1


STRIDED = """__global__ void k(int pitch, int mask) {
  __shared__ int4 tile[32 * 16];
  for (int n = threadIdx.x; n < 32 * 16; n += 32) tile[n] = {};
  __syncwarp();
  uint32_t r[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "l"(tile + threadIdx.x * pitch + (threadIdx.x & mask)));
}
void strided(int pitch, int mask) { k<<<1, 32>>>(pitch, mask); }"""


@pytest.mark.parametrize(
    "pitch, mask, wavefronts",
    [(0, 0, 1), (1, 0, 1), (2, 0, 2), (4, 0, 4), (8, 0, 8), (9, 0, 1), (8, 3, 2), (16, 7, 1)],
)
def test_each_of_four_matrices_takes_its_own_wavefronts_at_the_banks(pitch, mask, wavefronts):
    profile = CudaKernel("strided", STRIDED).count(pitch, mask)
    line = profile.line("tile", "ldmatrix")
    assert profile.ldmatrix_conflicts == line.bank_conflicts == 4 * (wavefronts - 1)


ARITHMETIC = """
DEVICE float work(float* x, int n) {
  float sum = x[0];
  for (int i = 0; i < n; ++i) {
    sum += x[i] * x[i];
    if (i % 2) sum = fmaf(sum, x[i], 1.0f) / x[1];
  }
  return fmaxf(double(sum) - x[2], float(n + 1));
}"""


def test_scalar_flops_are_the_sources_and_only_the_devices():
    code = ARITHMETIC.replace("DEVICE", "__host__ __device__")
    code += """__global__ void k(float* x, int n) { work(x, n); }
    void flops(float* x, int n) { float own[9] = {}; work(own, 9); k<<<3, 5>>>(x, n); }"""
    profile = CudaKernel("flops", code).count(np.ones(9, np.float32), 6)
    assert (profile.scalar_flops, profile.tensor_share) == (15 * (6 * 2 + 3 * 3 + 1), 0)


@pytest.mark.parametrize(
    "compiler", ["aarch64-linux-gnu-g++", f"{CLANG} --target=aarch64-linux-gnu"]
)
def test_scalar_flops_are_found_in_arms_assembly(compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    code = 'extern "C" float fmaf(float, float, float), fmaxf(float, float);' + ARITHMETIC
    coverage = "-fsanitize-coverage=trace-pc" + ",bb,no-prune" * ("clang" in compiler)
    flags = [coverage, "-DDEVICE=", "-fPIC", "-fno-plt", "-ffp-contract=off", "-S", "-o", "-"]
    command = [*compiler.split(), *flags, "-x", "c++", "-"]
    assembly = subprocess.run(command, input=code, capture_output=True, text=True, check=True)
    hooks = with_flop_hooks(assembly.stdout).split("attnlab_cuda_flops_")[1:]
    lines_a_call = 1 if "clang" in compiler else 2
    assert sorted(hook[:2] for hook in hooks) == sorted(["01", "02", "03"] * lines_a_call)


def test_the_tensor_probe_does_the_work_that_it_claims():
    probe, sink = tensor_probe_kernel(), np.zeros(1, np.float32)
    assert probe.emulate(sink, 2, 3) == probe.count(sink, 2, 3).tensor_flops


def test_a_card_that_is_too_old_is_passed_over_for_these_cells_alone(monkeypatch):
    monkeypatch.setattr(backend, "find_gpu", lambda: Gpu("Tesla T4", (7, 5), (13, 0)))
    assert FAULTS.describe().endswith("Calls run on the emulator.")
    assert CudaKernel("strided", STRIDED).gpu.name == "Tesla T4"


SIZED = r"""template <int Bytes>
__global__ void k(const int* from, bool always_cg) {
  __shared__ int4 tile[8];
  const uint32_t to = __cvta_generic_to_shared(tile);
  if (Bytes == 16 || always_cg) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(Bytes));
  } else {
    asm volatile("// a word; no more\n"
                 "cp.async.ca.shared.global [%0], [%1], %2; /* ca */"
                 ::"r"(to), "l"(from), "n"(Bytes));
  }
}
void sized(const int* from, bool always_cg) { k<4><<<1, 1>>>(from, always_cg); }"""


def test_a_size_is_judged_only_where_it_is_used_and_comments_are_passed_over():
    kernel = CudaKernel("sized", SIZED)
    assert kernel.count(SOURCE, False).async_bytes == 4
    assert "copies 16 bytes" in kernel.count(SOURCE, True).findings[0].message


def kernel_with(statement):
    return f"__global__ void k(float* f, unsigned* u) {{\n{statement}\n}}"


MMA = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
LOAD = "ldmatrix.sync.aligned.m8n8.x1.shared.b16"


@pytest.mark.parametrize(
    "statement, name",
    [
        ('asm("add.rz.f32 %0, %0, %0;" : "+f"(*f));', "add.rz.f32"),
        (f'asm("{MMA.replace("m16n8k16", "m8n8k4")} {{%0}};" : "+f"(*f));', "m8n8k4"),
        (f'asm("{MMA.replace("f16.f16", "f16.bf16")} {{%0}};" : "+f"(*f));', "f16.bf16"),
        ('asm("cp.async.commit_group; wgmma.fence.sync.aligned;");', "wgmma.fence"),
        ('asm("{ .reg .b128 q; }");', ".reg.b128"),
        ('asm("@p cp.async.commit_group;");', "does not declare"),
        ('asm("bra ELSEWHERE;");', "out of the statement"),
        ('asm("stmatrix.sync.aligned.m8n8.x1.b16 [%0], {%1};" :: "l"(f), "r"(*u));', "Hopper"),
        ('asm("mov.u32 %0, %%smid;" : "=r"(*u));', "%smid"),
        ('asm("" : "+m"(*f));', "constraint"),
        ('asm("nop");', "nop"),
        ('} void host() { asm("cp.async.wait_all;");', "outside device code"),
        ('} __host__ __device__ void f() {\n#ifndef __CUDA_ARCH__\nasm("nop");\n#endif', "nop"),
    ],
)
def test_any_other_instruction_is_refused_by_name(statement, name):
    with pytest.raises(
        RefusedError, match=r"not supported by the emulator.*\n  cell, line"
    ) as error:
        CudaKernel("cell", kernel_with(statement) + "void cell() {}").count()
    assert name in str(error.value).partition("\n")[0]


REJECTED = [
    (f'asm volatile("{LOAD} {{%0}}, [%1]" : "=r"(*u) : "r"(*u));', "semicolon"),
    (f'asm volatile("{LOAD} %0, [%1];" : "=r"(*u) : "r"(*u));', "1 register in braces"),
    (f'asm volatile("{LOAD} {{%0}}, %1;" : "=r"(*u) : "r"(*u));', "An address is written"),
    (f'asm volatile("{LOAD} {{%0}}, [%2];" : "=r"(*u) : "r"(*u));', "has 2 operands"),
    (f'asm volatile("{LOAD} {{%0}}, [%1];" : "=r"(*u) : "r"(u));', "must be a 32-bit integer"),
    (f'asm volatile("{LOAD} {{%0}}, [%1];" : "=r"(*f) : "r"(*u));', "must be a 32-bit integer"),
    (f'asm volatile("{LOAD} {{%0}}, [%1];" : "r"(*u) : "r"(*u));', "among the outputs"),
    ('asm volatile("cp.async.wait_group %0;" :: "r"(1));', "integer constant"),
    ('asm volatile("cp.async.wait_group;");', "takes 1 argument"),
    ('asm volatile("cp.async.cg.shared.global [%0], [%1], 8;" :: "r"(*u), "l"(f));', "copies 16"),
    (
        f'asm volatile("{MMA} {{%0,%0,%0,%0}}, {{%0,%0,%0,%0}}, {{%0,%0}}, {{%0,%0,%0,%0}};"'
        ' : "+f"(*f));',
        "must be a 32-bit integer",
    ),
]


@pytest.mark.parametrize("statement, words", REJECTED)
def test_what_nvcc_would_reject_is_rejected_at_its_line(statement, words):
    with pytest.raises(CompileError, match=words) as error:
        CudaKernel("cell", kernel_with(statement) + "void cell() {}").count()
    assert "cell, line 2" in str(error.value)


@pytest.mark.slow
@pytest.mark.skipif(IS_MAC, reason="there is no CUDA for macOS")
def test_nvcc_does_reject_those(tmp_path):
    def builds(statement):
        (tmp_path / "k.cu").write_text(kernel_with(statement))
        flags = [f"-ccbin={find_toolchain().compiler}", "-arch=sm_80", "-cubin", "k.cu"]
        done = subprocess.run([find_nvcc().path, *flags], cwd=tmp_path, capture_output=True)
        return done.returncode == 0

    assert builds(f'asm volatile("{LOAD} {{%0}}, [%1];" : "=r"(*u) : "r"(*u));')
    assert [statement for statement, _ in REJECTED if builds(statement)] == []
