"""NVIDIA's compiler, checker and profiler, run on whole programs."""

import shutil
import subprocess
from pathlib import Path

import pytest

import attnlab
from attnlab.backends.cuda.nvcc import find_nvcc
from attnlab.building.toolchain import INCLUDE_DIRECTORY, find_toolchain
from attnlab.worker import end_process_group

EMULATOR_TESTS = Path(__file__).parents[1] / "kernels" / "cuda"
PROGRAMS = [EMULATOR_TESTS / "syntax.cu", *sorted(EMULATOR_TESTS.glob("programs/*.cu"))]
PRELUDE = "#include <attnlab/prelude.h>"


def finished(*command, seconds=300):
    """Its exit code and all its output. A tool that times out must not leave its child spinning."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        finally:
            end_process_group(process)
    return process.returncode, output


def output_of(*command):
    code, output = finished(*command)
    assert code == 0, output
    return output


def built(source, folder, *more_flags):
    nvcc, architecture = find_nvcc(), attnlab.find_gpu().architecture
    flags = [f"-ccbin={find_toolchain().compiler}", f"-arch=sm_{architecture}", "-std=c++17"]
    flags += ["-lineinfo", f"-I{INCLUDE_DIRECTORY}", *nvcc.link_flags, *more_flags]
    output_of(nvcc.path, *flags, source, "-o", folder / "program")
    return folder / "program"


def find_tool(name):
    if not (path := shutil.which(name, path=find_nvcc().path.parent) or shutil.which(name)):
        pytest.skip(f"{name} was not found")
    return path
