"""Reads the answers, which a student's copy of the course has only as stubs."""

from pathlib import Path

from attnlab.backends.interface import Backend
from attnlab.building.source import QUOTED_INCLUDE, Source
from attnlab.errors import WithheldError

ANSWERS_DIRECTORY = Path(__file__).parent


def answer_path(name: str, backend: Backend, folder: Path = ANSWERS_DIRECTORY) -> Path:
    return folder / f"{name}{backend.suffix}"


def earlier_steps(name: str, backend: Backend, folder: Path = ANSWERS_DIRECTORY) -> dict[str, str]:
    """The marked text of each answer beside this one that it includes, directly or not."""
    texts, waiting = dict[str, str](), [name]
    for each in waiting:
        path = answer_path(each, backend, folder)
        if each not in texts and path.is_file():
            texts[each] = path.read_text("utf-8")
            waiting += QUOTED_INCLUDE.findall(texts[each])
    return {step: text for step, text in texts.items() if step != name}


def solution(
    name: str, backend: Backend, assignment: str, folder: Path = ANSWERS_DIRECTORY
) -> Source:
    """With the answers to the steps that it includes."""
    path = answer_path(name, backend, folder)
    marked = path.read_text("utf-8") if path.exists() else ""
    if not backend.markers.has_solution(marked):
        raise WithheldError(
            f"{name} is withheld from this copy, as it would give away assignment {assignment}."
        )
    texts = earlier_steps(name, backend, folder) | {name: marked}
    cells = {step: Source(step, backend.markers.removed_from(text)) for step, text in texts.items()}
    return cells[name].linked(cells)
