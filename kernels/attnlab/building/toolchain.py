"""Finds the C++ compiler, and knows its flags.

Flags follow the compiler's target and not this machine, so a cross compiler can test them.
"""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from attnlab.errors import ToolchainError
from attnlab.host import IS_MAC, search_path

INCLUDE_DIRECTORY = Path(__file__).parents[1] / "include"
INSTALL_COMPILER = (
    "xcode-select --install && brew install libomp"
    if IS_MAC
    else "sudo apt install g++    (with clang: libomp-dev; on Fedora: sudo dnf install gcc-c++)"
)
STANDARD = "-std=c++20"
OPTIMISATION = ("-O3", "-ffp-contract=fast", "-fno-math-errno")
DWARF = "-gdwarf-4"  # the version that running/dwarf.py reads
HEADER_PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_BUILD_VARIABLES = (
    *HEADER_PATH_VARIABLES,
    *("LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS"),
    *("SDKROOT", "DEVELOPER_DIR", "MACOSX_DEPLOYMENT_TARGET", "CONDA_BUILD_SYSROOT"),
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
)
_MAC_OPENMP_PREFIXES = (sys.prefix, "/opt/homebrew/opt/libomp", "/usr/local/opt/libomp")


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    version: str
    target: str  # such as arm64-apple-darwin24.1.0
    variables: tuple[tuple[str, str], ...] = ()  # of the environment, that change what it builds

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.target

    @property
    def is_x86(self) -> bool:
        return self.target.startswith("x86_64")

    @property
    def environment(self) -> dict[str, str]:
        # Diagnostics are parsed, so they must be in English. An #include could read the seed.
        inherited = {name: value for name, value in os.environ.items() if name != "ATTNLAB_SEED"}
        return {**inherited, "PATH": search_path(), "CXX": self.compiler, "LC_ALL": "C"}

    @property
    def common_flags(self) -> list[str]:
        return [STANDARD, "-fPIC", DWARF, "-g1", "-Wno-psabi", f"-I{INCLUDE_DIRECTORY}"]

    @property
    def cell_flags(self) -> list[str]:
        quiet = ["sign-compare", "unused-variable", "unused-function", "unused-but-set-variable"]
        # C++20 deprecates += on a volatile, and capturing `this` by [=]. CUDA is full of both.
        quiet += ["deprecated"] if self.is_clang else ["deprecated", "volatile"]
        flags = ["-Wall", *(f"-Wno-{name}" for name in quiet), "-Werror=return-type"]
        # Hidden, or a shared library's functions could be replaced, and so could not be inlined.
        flags += ["-fdiagnostics-color=never", "-fvisibility=hidden"]
        if self.is_clang:
            flags += ["-ferror-limit=4", "-Wno-unknown-warning-option", "-Wno-vla-extension"]
            # Or a Mac would accept a missing #include that the grading machine does not.
            flags += ["-D_LIBCPP_REMOVE_TRANSITIVE_INCLUDES"]
        else:
            flags += ["-fmax-errors=4", "-ftrack-macro-expansion=0"]
        return [*flags, *self.common_flags]

    @property
    def optimised_flags(self) -> list[str]:
        """For a C++ cell, as a notebook runs it."""
        if chosen := os.environ.get("ATTNLAB_MARCH"):
            tuning = [f"-march={chosen}"]
        elif self.is_x86:
            tuning = ["-march=native"]
        else:  # Apple's older compilers have no name for their own chips, and need none
            tuning = [] if self.is_apple else ["-mcpu=native"]
        return [*self.cell_flags, *self.openmp_flags, *OPTIMISATION, *tuning]

    @property
    def openmp_flags(self) -> list[str]:
        if not self.is_clang:
            return ["-fopenmp"]
        headers = [Path(prefix, "include") for prefix in _MAC_OPENMP_PREFIXES if self.is_apple]
        found = [f"-I{folder}" for folder in headers if (folder / "omp.h").exists()]
        # Apple's driver refuses -fopenmp, and -Xclang hands it straight to the compiler.
        return ["-Xclang", "-fopenmp", *found[:1]]

    @property
    def openmp_link_flags(self) -> list[str]:
        """On macOS the library is left unlinked, to use `openmp_runtime` once that is loaded."""
        return ["-Wl,-undefined,dynamic_lookup"] if self.is_apple else ["-fopenmp"]

    @property
    def openmp_runtime(self) -> Path | None:
        """On macOS two copies of libomp abort a process, so kernels borrow the one torch uses."""
        if not self.is_apple:
            return None
        torch = importlib.util.find_spec("torch")
        homes = [*(torch.submodule_search_locations or [])] if torch else []
        libraries = [Path(home, "lib", "libomp.dylib") for home in [*homes, *_MAC_OPENMP_PREFIXES]]
        if found := next((library for library in libraries if library.exists()), None):
            return found
        raise ToolchainError("OpenMP's library, libomp.dylib, was not found", INSTALL_COMPILER)

    @property
    def no_undefined_flags(self) -> list[str]:
        """Apple's linker refuses undefined symbols by default."""
        return [] if self.is_apple else ["-Wl,--no-undefined"]

    def library_name_flags(self, name: str) -> list[str]:
        """For a shared library that its users find by their rpath."""
        return [f"-Wl,-install_name,@rpath/{name}" if self.is_apple else f"-Wl,-soname,{name}"]

    def tool(self, name: str) -> str | None:
        """A program such as ld, preferably the one that came with the compiler."""
        path = search_path()
        own = _output(self.compiler, f"-print-prog-name={name}")
        return shutil.which(own, path=path) or shutil.which(name, path=path)


def find_toolchain() -> Toolchain:
    """The compiler that CXX names, or else the first of c++, g++ and clang++."""
    variables = tuple((name, os.environ[name]) for name in _BUILD_VARIABLES if name in os.environ)
    return _find(os.environ.get("CXX", ""), search_path(), variables)


@functools.cache
def _find(wanted: str, path: str, variables: tuple[tuple[str, str], ...]) -> Toolchain:
    for name in [wanted] if wanted else ["c++", "g++", "clang++"]:
        compiler = shutil.which(name, path=path)
        if compiler and (version := _output(compiler, "--version")):
            target = _output(compiler, "-dumpmachine")
            return Toolchain(compiler, version.splitlines()[0], target, variables)
    if wanted:
        raise ToolchainError(f"CXX is {wanted!r}, which is no working compiler", "unset CXX")
    raise ToolchainError("No C++ compiler was found", INSTALL_COMPILER)


def _output(*command: str) -> str:
    """Empty if the command fails."""
    answer = subprocess.run(command, capture_output=True, text=True)
    return answer.stdout.strip() if answer.returncode == 0 else ""
