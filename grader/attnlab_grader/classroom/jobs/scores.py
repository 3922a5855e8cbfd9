"""Makes a test cell's score fail closed."""

from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader import utils
from nbgrader.preprocessors import NbGraderPreprocessor

from attnlab.errors import ToolchainError
from attnlab_grader.checking.verdict import NotCheckedError

# The checker limits each call by itself; this only has to outlast the slowest whole check.
CELL_SECONDS = 900
_MACHINE_FAULTS = [error.__name__ for error in (ToolchainError, NotCheckedError, MemoryError)]


class RequireScores(NbGraderPreprocessor):  # type: ignore[misc]
    """nbgrader gives full marks to a test cell that shows nothing, False or NaN. This gives none.

    It also drops stderr from a cell that has a score, since a stray warning would cost all of it.
    """

    def preprocess_cell(self, cell: NotebookNode, resources: Any, cell_index: int) -> Any:
        if fault := machine_fault_in(cell):  # nbgrader then records no score, and can be run again
            raise NotCheckedError(fault)
        if cell.cell_type != "code" or not utils.is_grade(cell) or utils.is_solution(cell):
            return cell, resources
        if any(output.output_type == "error" for output in cell.outputs):
            # nbgrader stops at the first result, and would miss an error that follows it.
            cell.outputs = [out for out in cell.outputs if out.output_type != "execute_result"]
            return cell, resources
        points = cell.metadata.nbgrader.points
        if _has_score(cell, points):
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        else:
            why = f"A test cell must end in a number from 0 to {points}. This one earns 0."
            cell.outputs.insert(
                0, new_output("error", ename="NoScore", evalue=why, traceback=[why])
            )
        return cell, resources


def machine_fault_in(cell: NotebookNode) -> str:
    """What an executed cell says of a fault of the machine, if it met one."""
    faults = (out for out in cell.get("outputs", ()) if out.get("ename") in _MACHINE_FAULTS)
    return next((str(fault.evalue) for fault in faults), "")


def _has_score(cell: NotebookNode, points: float) -> bool:
    results = [output for output in cell.outputs if output.output_type == "execute_result"]
    try:
        (result,) = results
        return 0 <= float(result.data["text/plain"]) <= points
    except (ValueError, KeyError, TypeError):
        return False
