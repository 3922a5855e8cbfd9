"""Reads the answers, which a student's copy of the course has only as stubs."""

from pathlib import Path

from attnlab.backends.interface import Backend
from attnlab.building.source import QUOTED_INCLUDE, Source
from attnlab.errors import WithheldError

ANSWERS_DIRECTORY = Path(__file__).parent


def answer_path(name: str, backend: Backend, *folders: Path) -> Path:
    """In the first of the folders that has it."""
    paths = [folder / f"{name}{backend.suffix}" for folder in folders]
    return next(filter(Path.is_file, paths), paths[0])


def earlier_steps(name: str, backend: Backend, *folders: Path) -> dict[str, str]:
    """The marked text of each answer in the folders that this one includes, directly or not."""
    texts, waiting = dict[str, str](), [name]
    for each in waiting:
        path = answer_path(each, backend, *folders)
        if each not in texts and path.is_file():
            texts[each] = path.read_text("utf-8")
            waiting += QUOTED_INCLUDE.findall(texts[each])
    return {step: text for step, text in texts.items() if step != name}


def solution(name: str, backend: Backend, assignment: str, *folders: Path) -> Source:
    """With the answers to the steps that it includes. Each is in `folders`, or else an answer."""
    folders = (*folders, ANSWERS_DIRECTORY)
    path = answer_path(name, backend, *folders)
    marked = path.read_text("utf-8") if path.exists() else ""
    if not backend.markers.has_solution(marked):
        raise WithheldError(
            f"{name} is withheld from this copy, as it would give away assignment {assignment}."
        )
    texts = earlier_steps(name, backend, *folders) | {name: marked}
    cells = {step: Source(step, backend.markers.removed_from(text)) for step, text in texts.items()}
    return cells[name].linked(cells)
