"""How fast the emulator itself runs, with every check and counter on."""

from pathlib import Path
from typing import Any

import numpy as np

from attnlab.answers.sources import solution
from attnlab.backends.cuda.backend import CUDA
from attnlab.errors import AttnlabError
from attnlab.kernel import CudaKernel
from attnlab.oracles.attention import attention_parts
from attnlab.running.clock import seconds_of
from attnlab.timing import harness

WORKLOADS = ("flash attention", "tiled product", "vector add")
_RUNS = 7


def _prepared(name: str) -> tuple[CudaKernel, tuple[Any, ...], np.ndarray, np.ndarray]:
    """The kernel, its arguments, its output and what that should become."""
    rng = np.random.default_rng(0)
    if name == "flash attention":
        code = solution("cuda_flash_attention", CUDA, "09_cuda_flash").code
        q, k, v, out = (rng.standard_normal((1, 1, 256, 64), np.float32) for _ in range(4))
        kernel = CudaKernel("cuda_flash_attention", code)
        return kernel, (q, k, v, out), out, attention_parts(q, k, v)[0]
    multiply = name == "tiled product"
    n = 192 if multiply else 1448
    x, y, z = (rng.standard_normal((n, n), np.float32) for _ in range(3))
    kernel = CudaKernel("workload", Path(__file__).with_name("workloads.cu").read_text("utf-8"))
    return kernel, (x, y, z, n, multiply), z, x @ y if multiply else x + y


def accesses_per_second(name: str) -> dict[str, float]:
    """Only accesses to global and shared memory count, and the time is that of the whole call."""
    kernel, arguments, output, expected = _prepared(name)
    profile = kernel.count(*arguments)
    if profile.findings or not np.allclose(output, expected, atol=1e-3):
        raise AttnlabError(f"The emulator got the {name} wrong. Run `attnlab doctor`.")
    times = harness.interleave(
        {name: lambda: [seconds_of(lambda: kernel.count(*arguments))]}, _RUNS
    )
    kernel.close()
    return harness.spread([profile.accesses / seconds for seconds in times[name]])
