"""An instructor's course, and one assignment in it, as nbgrader's settings lay them out."""

import contextlib
import fcntl
import os
import secrets
import shlex
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nbgrader.coursedir import CourseDirectory
from nbgrader.utils import find_all_files
from traitlets.config import Config

from attnlab.errors import AttnlabError
from attnlab.sandbox import Kind
from attnlab_grader.checking.judge import grading_seed
from attnlab_grader.classroom.grading.policy import Policy
from attnlab_grader.classroom.grading.releases import Releases, sheets_in
from attnlab_grader.classroom.intake.sheet import Sheet, marked_cells
from attnlab_grader.classroom.jobs.scheme import Scheme
from attnlab_grader.exercises import EXERCISES, own
from attnlab_grader.exercises.model import Exercise
from attnlab_grader.places import is_course
from attnlab_grader.storage import folder_locked, read_json, write_json


@dataclass(frozen=True)
class Course:
    config: Config
    layout: Any  # nbgrader's CourseDirectory

    @classmethod
    def of(cls, converter: Any) -> "Course":
        return cls(converter.config, converter.coursedir)

    @classmethod
    def here(cls) -> "Course":
        if not is_course(Path.cwd()):
            if above := next(filter(is_course, Path.cwd().parents), None):
                raise AttnlabError(
                    f"Run this at the top of the course: cd {shlex.quote(str(above))}"
                )
            raise AttnlabError(
                "This is no course folder. Go into one, or make one: attnlab init DIR --instructor"
            )
        from nbgrader.apps.baseapp import NbGrader

        app = NbGrader(raise_config_file_errors=True, log_level="ERROR")
        try:
            with warnings.catch_warnings(action="ignore"):
                app.load_config_file()
        except Exception as error:
            raise AttnlabError(f"nbgrader_config.py failed: {error!r}. Correct it.") from error
        return cls(app.config, CourseDirectory(config=app.config))

    @property
    def root(self) -> Path:
        return Path(self.layout.root).resolve()

    @property
    def state(self) -> Path:
        return self.root / "grading"

    def collected(self) -> set[str]:
        """The students who have a folder in submitted/."""
        folder = self.root / self.layout.submitted_directory
        return {path.name for path in folder.glob("*") if path.is_dir()}

    def folder(self, step: str, assignment: str, student: str = ".") -> Path:
        """`step` is source, release, submitted or autograded."""
        name = getattr(self.layout, f"{step}_directory")
        return Path(self.layout.format_path(name, student, assignment)).absolute()

    @cached_property
    def assignments(self) -> list[str]:
        folders = self.folder("source", ".").iterdir()
        return sorted(path.name for path in folders if path.is_dir() and path.name[0] != ".")

    @cached_property
    def exercises(self) -> dict[str, Exercise]:
        return EXERCISES | own.load(self.root / own.FOLDER)

    @cached_property
    def _stored_seed(self) -> int:
        """Made at first use, from ATTNLAB_SEED if that is set."""
        path = self.state / "private" / "seed.json"
        new = grading_seed() if os.environ.get("ATTNLAB_SEED") else secrets.randbits(128)
        with folder_locked(path.parent):
            if not (stored := read_json(path)):
                stored = {"seed": str(new)}
                write_json(path, stored)
        return int(stored["seed"])

    @property
    def is_seed_overridden(self) -> bool:
        return bool(os.environ.get("ATTNLAB_SEED")) and grading_seed() != self._stored_seed

    @property
    def seed(self) -> int:
        return grading_seed() if self.is_seed_overridden else self._stored_seed

    def assignment(self, name: str) -> "Assignment":
        if (name := name.rstrip("/")) not in self.assignments:
            known = ", ".join(self.assignments)
            raise AttnlabError(f"There is no assignment {name!r}. This course has: {known}")
        return Assignment(self, name)


@dataclass(frozen=True)
class Assignment:
    course: Course
    name: str

    @property
    def state(self) -> Path:
        return self.course.state / self.name

    def folder(self, step: str, student: str = ".") -> Path:
        return self.course.folder(step, self.name, student)

    @property
    def has_downloads(self) -> bool:
        return (self.state / "downloads").exists()

    @property
    def is_released(self) -> bool:
        return any(self.folder("release").glob("*.ipynb"))

    @cached_property
    def releases(self) -> Releases:
        releases = Releases(self.state)
        releases.notice(self.folder("release"))
        return releases

    @property
    def has_release(self) -> bool:
        """Grading needs none in release/, once one has been kept."""
        return bool(self.releases.newest_first)

    @property
    def sheets(self) -> list[Sheet]:
        if not self.has_release:
            raise AttnlabError(f"{self.name} has no release. Run: attnlab release {self.name}")
        return self.releases.newest_first[0]

    @cached_property
    def key_cells(self) -> dict[tuple[str, str], str]:
        """The source notebooks' cells, answers and hidden tests included, by sheet and grade id."""
        return {(s.name, c.grade_id): c.text for s in self._sources for c in s.cells if c.grade_id}

    @cached_property
    def _sources(self) -> list[Sheet]:
        return sheets_in(self.folder("source"))

    @property
    def has_unreleased_points(self) -> bool:
        source, release = (
            {place: cell.points for place, cell in marked_cells(sheets).items()}
            for sheets in (self._sources, self.sheets)
        )
        return source != release

    @cached_property
    def exercises(self) -> dict[str, Exercise]:
        names = [cell.grades for sheet in self.sheets for cell in sheet.checks]
        if unknown := [name for name in names if name not in self.course.exercises]:
            problem = f"{self.name} grades {unknown[0]}, which is not declared"
            raise AttnlabError(f"{problem}. Restore {own.FOLDER}/{unknown[0]}.py.")
        return {name: self.course.exercises[name] for name in names}

    @cached_property
    def policy(self) -> Policy:
        return Policy.read(self.state / "policy.json")

    def save_policy(self) -> None:
        self.policy.write(self.state / "policy.json")

    def scheme(self, sandbox: Kind, policy: Policy | None = None) -> Scheme:
        policy = policy or self.policy
        files = {
            f"{own.FOLDER}/{file}": text.encode().decode("latin-1")
            for name in self.exercises
            for file, text in own.public_files(self.course.root / own.FOLDER, name).items()
        }
        tests = [(s.name, cell.grade_id) for s in self.sheets for cell in s.own_tests]
        source, ignored = self.folder("source"), [*self.course.layout.ignore, "*.ipynb"]
        data = {
            os.path.relpath(path, source): Path(path).read_bytes().decode("latin-1")
            for path in (find_all_files(str(source), ignored) if tests else ())
        }
        hidden_tests = {test: self.key_cells[test] for test in tests if test in self.key_cells}
        marking = (self.course.seed, sandbox, policy.timing, policy.dropped)
        return Scheme(self.sheets, self.exercises, *marking, files, data, hidden_tests)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its holder ends, however that happens."""
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.state / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                problem = f"Another command is working on {self.name}"
                raise AttnlabError(f"{problem}. Wait for it, or stop it, and try again.") from None
            yield
