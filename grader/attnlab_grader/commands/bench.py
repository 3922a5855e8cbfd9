"""`attnlab bench`: the library beside its peers, the emulator, and an edit's way to its verdict."""

import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from attnlab.benchmarks import suite, tables
from attnlab.benchmarks.emulator import WORKLOADS, accesses_per_second
from attnlab.errors import AttnlabError
from attnlab.gpu import bench as gpu_bench
from attnlab.kernel import Kernel
from attnlab.running.clock import seconds_of
from attnlab.timing import harness
from attnlab_grader.checking.judge import check_source
from attnlab_grader.exercises import find_exercise

_EDITS = 5
_EDITED = {
    "edit_to_verdict_seconds": "flash_attention",
    "cuda_edit_to_verdict_seconds": "cuda_flash_attention",
}


def _edited(exercise: str) -> str:
    """Text that no cache has seen."""
    return f'{find_exercise(exercise).solution}\nconst char* edit = "{uuid.uuid4()}";\n'


def _in_a_notebook(exercise: str) -> bool:
    """What running the answer cell and then its test cell does."""
    kernel = Kernel(exercise, _edited(exercise))
    return bool(kernel.signature) and check_source(exercise, kernel.source).status == "passed"


def _in_a_new_process(exercise: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answer.cpp")
        path.write_text(_edited(exercise))
        command = [sys.executable, "-m", "attnlab_grader", "check", exercise, str(path)]
        return subprocess.run(command, capture_output=True).returncode == 0


def _edit_to_verdict(route: Callable[[], bool]) -> dict[str, float]:
    def must_pass() -> None:
        if not route():
            raise AttnlabError("The answer key failed its own check. Run `attnlab doctor`.")

    must_pass()
    (samples,) = harness.interleave({"edit": lambda: [seconds_of(must_pass)]}, _EDITS).values()
    return harness.spread(samples)


PARTS = (*suite.PARTS, "emulator", "checker", "gpu")


def run(progress: Callable[[str], object], parts: Collection[str] = PARTS) -> dict[str, Any]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise AttnlabError(f"There is no benchmark {unknown[0]!r}. Choose from: {', '.join(PARTS)}")
    results = suite.run(parts, progress)
    if "emulator" in parts:
        progress("timing the emulator")
        results["emulated_accesses_per_second"] = {n: accesses_per_second(n) for n in WORKLOADS}
    routes = {"notebook": _in_a_notebook, "command line": _in_a_new_process}
    for key, exercise in _EDITED.items() if "checker" in parts else ():
        progress(f"timing {_EDITS} edits of {exercise}, each way")
        results[key] = {
            name: _edit_to_verdict(partial(way, exercise)) for name, way in routes.items()
        }
    if "gpu" in parts:
        results["gpu"] = gpu_bench.run(progress)
    return results


def table(results: dict[str, Any]) -> str:
    lines = []
    for name, rates in results.get("emulated_accesses_per_second", {}).items():
        millions = {key: rate / 1e6 for key, rate in rates.items()}
        spread = "{median:.1f} million ({min:.1f} to {max:.1f})".format(**millions)
        lines.append(f"Checked accesses a second on the emulator, {name}: {spread}")
    for key, exercise in _EDITED.items():
        for route, seconds in results.get(key, {}).items():
            spread = "{median:.1f} s ({min:.1f} to {max:.1f})".format(**seconds)
            lines.append(f"From an edit of {exercise} to its verdict, {route}: {spread}")
    gpu = gpu_bench.table(results["gpu"]) if "gpu" in results else ""
    return "\n\n".join(filter(None, [*tables.sections(results), "\n".join(lines), gpu]))
