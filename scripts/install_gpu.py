"""Adds what an NVIDIA GPU needs to the environment of the Python that runs this.

nvcc is enough for CUDA cells. A CUDA build of torch lets attnlab.attention take CUDA tensors.
"""

import argparse
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from attnlab.backends.cuda.driver import installed_gpu
from install_torch import PIP, TESTED

CUDA = 13  # of PyPI's torch, and of the first nvcc that PyPI has whole
OLDEST_CAPABILITY = (7, 5)
_PROJECT = Path(__file__).parents[1] / "pyproject.toml"
_YOUR_OWN = "To use a CUDA 12 toolkit of your own instead, see docs/gpu.md."


def _refusal() -> str:
    if not (gpu := installed_gpu()):
        return "No NVIDIA GPU answers. Check that nvidia-smi works. The course does not need one."
    if gpu.capability < OLDEST_CAPABILITY:
        return f"CUDA {CUDA} no longer builds for the {gpu.name}. {_YOUR_OWN}"
    if gpu.driver_cuda[0] < CUDA:
        runs = "The driver runs CUDA {}.{} at most".format(*gpu.driver_cuda)
        return f"{runs}. Update it to release 580 or later, for CUDA {CUDA}. {_YOUR_OWN}"
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("route", nargs="?", choices=["venv", "conda"], default="venv")
    parser.add_argument("--dry-run", action="store_true", help="print the command")
    arguments = parser.parse_args()
    if refusal := _refusal():
        sys.exit(f"attnlab: {refusal} Nothing was installed.")
    wanted = tomllib.loads(_PROJECT.read_text("utf-8"))["project"]["optional-dependencies"]["cuda"]
    if arguments.route == "venv":
        print("attnlab: torch's CUDA build takes about 5 GB of disk.", flush=True)
        wanted.append(f"torch==={TESTED}")  # with ==, the +cpu build would do
    else:
        print("attnlab: conda's torch stays a CPU build. For CUDA tensors, see docs/gpu.md.")
    command = [*PIP, "install", *wanted]
    if arguments.dry_run:
        print(shlex.join(command))
        return 0
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main())
