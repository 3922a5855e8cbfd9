"""Runs an instructor's own Python test cells, on kernels that stay in the sandbox."""

import os

from nbclient import NotebookClient
from nbformat import from_dict
from nbformat.v4 import new_code_cell, new_notebook
from nbgrader.utils import determine_grade

from attnlab.backends.registry import backend_for
from attnlab.errors import KernelError
from attnlab.magic import split_cell
from attnlab_grader.classroom.jobs.job import Job, Result
from attnlab_grader.classroom.jobs.scores import CELL_SECONDS, RequireScores, machine_fault_in


def _test_the_machine(job: Job) -> None:
    """Raises ToolchainError if correct kernels, in the languages of this job, fail here too."""
    kernels = filter(None, (split_cell(cell["source"]) for cell in job.script))
    for backend in set(map(backend_for, kernels)):
        for instrumented in {True, not backend.is_native_portable}:
            backend.self_test(instrumented=instrumented)


def run_own_tests(job: Job) -> Result:
    """Only scores come back: a traceback would show a hidden test."""
    os.environ.update(ATTNLAB_SEED=str(job.seed), NBGRADER_EXECUTION="autograde")
    notebook = new_notebook(cells=[new_code_cell(cell["source"]) for cell in job.script])
    NotebookClient(notebook, timeout=CELL_SECONDS, allow_errors=True).execute()
    if fault := next(filter(None, map(machine_fault_in, notebook.cells)), ""):
        return Result("error", fault)
    raised = {output.get("ename") for cell in notebook.cells for output in cell.outputs}
    if KernelError.__name__ in raised:
        _test_the_machine(job)
    items = []
    for cell, given in zip(notebook.cells, job.script, strict=True):
        if given["test"]:
            marking = {"grade": True, "solution": False, "points": given["points"]}
            cell.metadata = from_dict({"nbgrader": marking})
            score, points = determine_grade(RequireScores().preprocess_cell(cell, {}, 0)[0])
            has_none = any(output.get("ename") == "NoScore" for output in cell.outputs)
            state = "no-score" if has_none else "passed" if score == points else "failed"
            items.append({"name": given["test"], "score": score, "state": state})
    return Result("finished", "", items=items)
