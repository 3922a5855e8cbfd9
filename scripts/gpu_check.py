"""Runs the GPU tests and benchmarks, the most valuable first, from a checkout not installed.

It needs torch, NumPy, matplotlib, pytest, ninja and nvcc. Without a GPU it says why, and skips.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def tests(*names: str, is_alone: bool = False) -> list[str]:
    in_parallel = importlib.util.find_spec("xdist") and not is_alone
    options = ["--all", "-m", "gpu", "-q", "-rsfE", *(["-n", "auto"] if in_parallel else [])]
    return ["pytest", *(f"tests/gpu/test_{name}.py" for name in names), *options, *sys.argv[1:]]


def main() -> int:
    paths = [str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "")]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
    }
    steps = [
        tests("tensor_cores", "instructions"),
        ["attnlab.gpu.bench"],
        ["attnlab.gpu.tuning"],
        tests("references", "hardware", "sanitizer"),
        tests("counters", is_alone=True),  # ncu can fail beside other tools
    ]
    # Time on a card may be short, so one failure does not cost the other steps' results.
    codes = [
        subprocess.run([sys.executable, "-m", *step], cwd=ROOT, env=environment).returncode
        for step in steps
    ]
    return int(any(code not in (0, 5) for code in codes))  # 5 is pytest's, where -k leaves no test


if __name__ == "__main__":
    sys.exit(main())
