"""The oracle tests again, for each vector width that this run does not use already."""

import platform
import shutil

import pytest

from attnlab.building.toolchain import find_toolchain
from attnlab.host import cpu_description
from tests.kernels.neon import COMPILER, QEMU
from tests.platforms.compilers import script
from tests.support import ROOT, run_module

pytestmark = pytest.mark.slow

NAMES = "attention", "backward", "decoding", "serving", "sparse", "vectors"
FILES = [f"tests/kernels/test_{name}.py" for name in NAMES]
# Kernels with no vectors, builds that are always native, and a tensor too large to send to qemu.
LEFT_OUT = (
    "naive blocked fused flash cuda merg torch_in_float64 neither reads never_read traced offsets "
    "openmp"
)
FEATURES = set(cpu_description()[1].split())


def run_oracle_tests(*options, lanes, march="", files=FILES, left_out=LEFT_OUT):
    chosen = " and ".join(f"not {word}" for word in left_out.split())
    env = {"ATTNLAB_MARCH": march, "EXPECTED_LANES": str(lanes)}
    result = run_module("pytest", *files, "-q", "-k", chosen, *options, cwd=ROOT, env=env)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.skipif(not {"avx2", "avx512f"} <= FEATURES, reason="AVX2 is native here, or absent")
def test_avx2():
    run_oracle_tests(lanes=8, march="x86-64-v3")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="not x86")
@pytest.mark.skipif("avx512f" in FEATURES, reason="AVX-512 is native here")
def test_avx512_compiles(monkeypatch):
    import torch

    from attnlab.building.extension import build_extension
    from attnlab.library.native import native_source

    monkeypatch.setenv("ATTNLAB_MARCH", "x86-64-v4")
    half, brain = torch.float16, torch.bfloat16
    for name, *dtypes in (("simd_forward", half, half), ("simd_sparq", brain)):
        built = build_extension(native_source(name, "", *dtypes))
        assert built.library.exists() and not built.warnings


@pytest.mark.skipif(platform.machine() != "x86_64", reason="not x86")
@pytest.mark.skipif("avx512f" in FEATURES, reason="AVX-512 is native here")
def test_the_tiles_of_avx512_on_narrower_registers(tmp_path, monkeypatch):
    """The compiler splits each vector of 16 lanes, so all but the instructions is as on AVX-512."""
    flags = "-DATTNLAB_WIDTH=16 -Wno-psabi -O1"
    script(wide := tmp_path / "c++", f'exec "{find_toolchain().compiler}" "$@" {flags}')
    monkeypatch.setenv("CXX", str(wide))
    run_oracle_tests(
        lanes=16, march="x86-64-v2", files=[FILES[1], FILES[3], FILES[-1]], left_out="dtype1 dtype2"
    )


@pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(QEMU)), reason=f"needs {COMPILER} and {QEMU}"
)
def test_neon():
    run_oracle_tests("--neon", lanes=4)
