"""Asks NVIDIA's driver what GPU there is. It works with any build of torch, or none."""

import ctypes
import functools
import os
from dataclasses import dataclass

from attnlab.backends.cuda.nvcc import find_nvcc
from attnlab.errors import AttnlabError, NoGpuError, Unavailable

_CAPABILITY_ATTRIBUTES = (75, 76)
SET_UP = "Run `./run gpu` in the course's folder, or see docs/gpu.md"


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    driver_cuda: tuple[int, int]  # the newest CUDA that the driver can run

    @property
    def architecture(self) -> int:
        """As in sm_86."""
        return 10 * self.capability[0] + self.capability[1]


@functools.cache
def installed_gpu() -> Gpu | None:
    """The first one that CUDA_VISIBLE_DEVICES leaves, whether or not anything can build for it."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, version, major, minor = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDriverGetVersion(ctypes.byref(version))
    for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    cuda = (version.value // 1000, version.value % 1000 // 10)
    return Gpu(name.value.decode(errors="replace"), (major.value, minor.value), cuda)


def unavailable_reason() -> Unavailable | None:
    """Why cells do not run on a GPU, if they do not."""
    choice = os.environ.get("ATTNLAB_DEVICE", "")
    if choice not in ("", "emulator"):
        raise AttnlabError(f"ATTNLAB_DEVICE must be 'emulator' or unset, not {choice!r}.")
    if choice:
        return Unavailable("ATTNLAB_DEVICE is set to emulator")
    if not (gpu := installed_gpu()):
        return Unavailable("no NVIDIA GPU was found")
    if not (nvcc := find_nvcc()):
        return Unavailable(f"nvcc is missing, so nothing can be built for the {gpu.name}", SET_UP)
    if nvcc.version[0] > gpu.driver_cuda[0]:
        versions = f"nvcc is from CUDA {nvcc.version[0]}, and the driver runs {gpu.driver_cuda[0]}"
        return Unavailable(f"{versions} at most", "Update the driver, or see docs/gpu.md")
    if nvcc.version[0] >= 13 and gpu.architecture < 75:
        problem = f"CUDA {nvcc.version[0]} no longer builds for the {gpu.name}"
        return Unavailable(problem, "See docs/gpu.md")
    return None


def find_gpu() -> Gpu | None:
    """The GPU on which CUDA cells run, or None if they run on the emulator."""
    return None if unavailable_reason() else installed_gpu()


def require_gpu(purpose: str) -> Gpu:
    if not (gpu := find_gpu()):
        raise NoGpuError(f"{purpose}: {unavailable_reason()}.")
    return gpu
