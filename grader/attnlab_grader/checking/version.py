"""The checker's version, which is part of the name of every stored result."""

import functools
import hashlib
from pathlib import Path

import attnlab
from attnlab.backends.registry import without_solutions

# All that can change a stored result: its score, or its report. A test holds this list against the
# modules that a judge process loads.
VERDICT_INPUTS = {
    "attnlab": (
        *("answers", "backends", "building", "include", "oracles", "running", "sandbox"),
        *("errors.py", "kernel.py", "units.py", "worker.py", "magic/cell.py"),
        *("timing/points.py", "timing/probes.cpp", "timing/roofs.py"),
    ),
    "attnlab_grader": (
        *("checking", "exercises", "reports", "notebook.py"),
        *(f"classroom/jobs/{name}.py" for name in ("judge_main", "own_tests", "scores", "shapes")),
        *("classroom/jobs/job.py", "classroom/jobs/supervisor.py"),
    ),
}
_HOMES = {"attnlab": Path(attnlab.__file__).parent, "attnlab_grader": Path(__file__).parents[1]}
_SOURCE_SUFFIXES = (".py", ".h", ".cpp", ".cu")


def verdict_inputs() -> list[Path]:
    named = (_HOMES[package] / name for package, names in VERDICT_INPUTS.items() for name in names)
    files = (file for path in named for file in (sorted(path.rglob("*")) or [path]))
    return [file for file in files if file.suffix in _SOURCE_SUFFIXES]


@functools.cache
def checker_version() -> str:
    """The version and a digest of the checker, the same with and without the answer key."""
    digest = hashlib.sha256()
    for path in verdict_inputs():
        digest.update(without_solutions(path, path.read_text("utf-8")).encode())
    return f"{attnlab.__version__}+{digest.hexdigest()[:10]}"
