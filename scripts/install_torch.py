"""Installs a CPU build of torch into the environment of the Python that runs this.

On Linux, PyPI's torch brings several gigabytes of CUDA. If pip's configured index has a CPU
build, nothing else is contacted; only otherwise does it come from PyTorch's own CPU index.
"""

import os
import platform
import re
import subprocess
import sys

TESTED = "2.13.0"
OLDEST, TOO_NEW = (2, 11), (2, 15)
OLDEST_MACOS = 14  # for which PyPI has a wheel of that torch
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def offered_cpu_build() -> str | None:
    listing = subprocess.run([*PIP, "index", "versions", "torch"], capture_output=True, text=True)
    offered = re.search(r"^Available versions: (.*)", listing.stdout, re.MULTILINE)
    builds = re.findall(r"((\d+)\.(\d+)\.\d+\+cpu)\b", offered[1] if offered else "")
    usable = [
        version for version, major, minor in builds if OLDEST <= (int(major), int(minor)) < TOO_NEW
    ]
    return f"{TESTED}+cpu" if f"{TESTED}+cpu" in usable else next(iter(usable), None)


def why_no_mac_wheel(release: str, machine: str) -> str:
    if machine == "arm64" and int(release.partition(".")[0]) >= OLDEST_MACOS:
        return ""
    return (
        f"PyPI's torch needs macOS {OLDEST_MACOS} or later and a Python built for Apple silicon. "
        f"This is macOS {release}, with a Python for {machine}. Update them; or install "
        "micromamba and run ATTNLAB_SETUP=conda ./run; or use the dev container, in docs/setup.md."
    )


def main() -> int:
    if sys.platform == "darwin":  # every macOS build is a CPU build
        if problem := why_no_mac_wheel(platform.mac_ver()[0], platform.machine()):
            sys.exit(problem)
        wanted = [f"torch=={TESTED}"]
    elif version := offered_cpu_build():
        wanted = [f"torch=={version}"]
    else:
        index = os.environ.get("ATTNLAB_TORCH_INDEX") or CPU_INDEX
        print(f"pip's index has no CPU build of torch, so it comes from {index}", flush=True)
        wanted = ["--index-url", index, f"torch=={TESTED}+cpu"]
    # Its dependencies follow with the course's own, from pip's configured index.
    return subprocess.run([*PIP, "install", "--no-deps", *wanted]).returncode


if __name__ == "__main__":
    sys.exit(main())
