"""The oracle tests again, for each vector width that this run does not use already."""

import platform
import shutil

import pytest

from attnlab.host import cpu_description
from tests.kernels.neon import COMPILER, QEMU
from tests.support import ROOT, run_module

pytestmark = pytest.mark.slow

FILES = [f"tests/kernels/test_{name}.py" for name in ("attention", "decoding", "sparse", "vectors")]
# Kernels with no vectors, builds that are always native, and a tensor too large to send to qemu.
LEFT_OUT = (
    "naive blocked fused flash torch_in_float64 neither reads never_read traced offsets openmp"
)
FEATURES = set(cpu_description()[1].split())


def run_oracle_tests(*options, lanes, march=""):
    chosen = " and ".join(f"not {word}" for word in LEFT_OUT.split())
    env = {"ATTNLAB_MARCH": march, "EXPECTED_LANES": str(lanes)}
    result = run_module("pytest", *FILES, "-q", "-k", chosen, *options, cwd=ROOT, env=env)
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
    for name, dtype in (("simd_prefill", torch.float16), ("simd_sparq", torch.bfloat16)):
        built = build_extension(native_source(name, "", dtype))
        assert built.library.exists() and not built.warnings


@pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(QEMU)), reason=f"needs {COMPILER} and {QEMU}"
)
def test_neon():
    run_oracle_tests("--neon", lanes=4)
