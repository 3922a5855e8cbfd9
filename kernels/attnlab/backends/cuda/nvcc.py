"""Finds NVIDIA's compiler."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnlab.building.extension import Toolkit
from attnlab.building.toolchain import INCLUDE_DIRECTORY, STANDARD, find_toolchain
from attnlab.host import search_path

_UNUSED_NAME_WARNINGS = "177,550"
_LIBRARY_FOLDERS = ("lib64", "lib", "targets/*/lib", "lib/*-linux-gnu")


@dataclass(frozen=True)
class Nvcc(Toolkit):
    @property
    def path(self) -> Path:
        return self.home / "bin" / "nvcc"

    @property
    def link_flags(self) -> list[str]:
        """The runtime is linked in, so that a library needs only the driver, and not torch."""
        found = [path for name in _LIBRARY_FOLDERS for path in self.home.glob(name)]
        folders = [f"-L{path}" for path in found if (path / "libcudart_static.a").exists()]
        return [*folders[:1], "-lcudart_static", "-ldl", "-lrt", "-lpthread"]


def _homes(chosen: str, path: str) -> Iterator[Path]:
    if chosen:
        yield Path(chosen)
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels.submodule_search_locations or []) if wheels else []:
        yield from sorted(Path(folder).glob("cu[0-9]*"), reverse=True)
    if on_path := shutil.which("nvcc", path=path):
        # It may be a wrapper, so it is asked where it lives.
        plan = subprocess.run([on_path, "--dryrun", "-c", "x.cu"], capture_output=True, text=True)
        here = re.search(r"^#\$ _HERE_=(.*)", plan.stderr, re.MULTILINE)
        yield Path(here[1]).parent if here else Path(on_path).parents[1]
    yield Path("/usr/local/cuda")


def find_nvcc(release: tuple[int, ...] = ()) -> Nvcc | None:
    """The one under CUDA_HOME, or else the one that pip installed, or else the one on PATH."""
    return _find(os.environ.get("CUDA_HOME", ""), search_path(), release)


def cell_flags(architectures: Sequence[int]) -> list[str]:
    flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
    flags += [STANDARD, "-O3", f"-I{INCLUDE_DIRECTORY}", f"-ccbin={find_toolchain().compiler}"]
    return [*flags, f"-diag-suppress={_UNUSED_NAME_WARNINGS}"]


@functools.cache
def _find(chosen: str, path: str, wanted: tuple[int, ...]) -> Nvcc | None:
    for home in _homes(chosen, path):
        if os.access(program := home / "bin" / "nvcc", os.X_OK):
            answer = subprocess.run([program, "--version"], capture_output=True, text=True)
            if release := re.search(r"release .*V(\d+)\.(\d+)\.(\d+)", answer.stdout):
                nvcc = Nvcc(home, tuple(map(int, release.groups())))
                if nvcc.version[: len(wanted)] == wanted:
                    return nvcc
    return None
