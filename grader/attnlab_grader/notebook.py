"""What a notebook calls: check, grade, hint, earlier_kernel, status and my_roofline."""

import os
from collections import Counter

from attnlab.errors import AttnlabError, WithheldError
from attnlab.kernel import Kernel
from attnlab_grader.checking.judge import check_source
from attnlab_grader.checking.verdict import NotCheckedError, Verdict
from attnlab_grader.exercises import find_exercise
from attnlab_grader.places import WALKTHROUGHS, find_workspace, material_root, require_workspace
from attnlab_grader.reports import html_report, text_report
from attnlab_grader.study.progress import Progress
from attnlab_grader.study.saved_answers import load_answers, save_answer

_hints_shown: Counter[str] = Counter()


class Report:
    """Shows as HTML in a notebook and as text elsewhere."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict

    def __repr__(self) -> str:
        return text_report(self.verdict)

    def _repr_html_(self) -> str:
        return html_report(self.verdict)


class NotFullMarksError(AttnlabError):
    pass


def _kernel_named(name: str) -> Kernel:
    from IPython.core.getipython import get_ipython

    shell = get_ipython()
    kernel = shell.user_ns.get(name) if shell else None
    if not isinstance(kernel, Kernel):
        raise AttnlabError(
            f"There is no kernel {name} yet. Run the cell that starts %%kernel {name}"
        )
    return kernel


def check(kernel: Kernel | str, exercise: str | None = None, *, timing: bool = True) -> Report:
    """Checks a kernel against the exercise of its name, and saves nothing."""
    if not isinstance(kernel, Kernel | str):
        raise TypeError(f"check takes a %%kernel function or its name, not {type(kernel).__name__}")
    kernel = _kernel_named(kernel) if isinstance(kernel, str) else kernel
    return Report(check_source(exercise or kernel.name, kernel.source, timing=timing))


def grade(exercise: str, points: float | None = None) -> float:
    """An assignment's test cell: shows the report, saves the answer, and returns the points.

    With `points`, the score is scaled so that full marks are that many.
    """
    from IPython.display import display

    source = _kernel_named(find_exercise(exercise).name).source
    report = Report(check_source(exercise, source))
    verdict = report.verdict
    if verdict.status == "error":  # a number here would be taken for a score
        raise NotCheckedError(repr(report))
    run_by = os.environ.get("NBGRADER_EXECUTION")
    if run_by == "validate" and verdict.status != "passed":
        raise NotFullMarksError(repr(report))  # validate shows nothing of a cell but its error
    display(report)
    workspace = find_workspace()
    if workspace and not run_by and verdict.status != "not-started":
        try:
            save_answer(workspace, verdict, source.flattened())
        except AttnlabError as error:
            print(f"This result was not saved for `attnlab status`: {error}")
    if points is None:
        return float(verdict.score)
    return min(round(points * verdict.score / verdict.max_score, 2), float(points))


def hint_text(exercise: str, number: int) -> str:
    declared = find_exercise(exercise)
    hints = declared.hints
    if number not in range(1, len(hints) + 1):
        raise AttnlabError(f"{exercise} has hints 1 to {len(hints)}, and no hint {number}.")
    text = f"Hint {number} of {len(hints)} for {exercise}:\n{hints[number - 1]}"
    walkthrough = f"course/{WALKTHROUGHS}/{declared.assignment}.ipynb"
    if number == len(hints) and ((find_workspace() or material_root()) / walkthrough).exists():
        text += f"\n\nStill stuck? {walkthrough} works it through, answer and all."
    return text


def hint(exercise: Kernel | str, number: int | None = None) -> None:
    """Prints the next hint each time that it is called, or the one asked for."""
    name = exercise.name if isinstance(exercise, Kernel) else exercise
    if number is None:
        number = _hints_shown[name] = _hints_shown[name] % len(find_exercise(name).hints) + 1
    print(hint_text(name, number))


def earlier_kernel(exercise: str) -> Kernel | None:
    """Your own full-marks answer if you have one, or else the reference.

    If the reference is withheld too, it says which assignment supplies it, and returns None.
    """
    workspace = find_workspace()
    declared = find_exercise(exercise)
    saved = load_answers(workspace, exercise) if workspace else None
    if saved and saved.best.complete:
        print(f"{exercise}: your own answer")
        return Kernel(exercise, saved.best.code)
    try:
        kernel = Kernel(exercise, declared.solution)
    except WithheldError as error:
        print(error)
        return None
    print(f"{exercise}: the course's reference")
    return kernel


def status() -> Progress:
    """What is done in this workspace, and what is next."""
    return Progress(require_workspace())


def my_roofline(again: bool = False) -> None:
    """Draws your saved attention kernels together. With `again`, they are measured afresh."""
    import matplotlib.pyplot as plt

    from attnlab_grader.study.own_roofline import own_roofline

    roofline = own_roofline(require_workspace(), again)
    print(roofline)
    if roofline:
        roofline.draw(plt.figure())
        plt.show()
