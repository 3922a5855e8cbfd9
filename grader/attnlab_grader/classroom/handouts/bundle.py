"""The student bundle: a copy of the project that ./run starts, with no answer in it."""

from collections.abc import Collection, Iterator
from pathlib import Path

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.grading.course import Course
from attnlab_grader.classroom.handouts.archive import File, packages, write_zip
from attnlab_grader.classroom.handouts.leaks import refuse_leaks_in
from attnlab_grader.places import CONFIG, WALKTHROUGHS, material_root, visible_files

_AS_THEY_ARE = (
    *("run", "pyproject.toml", "environment.yml", f"assignments/{CONFIG}"),
    *(
        "scripts/environment.sh",
        "scripts/install_*.py",
        "docs/*.*",
        ".devcontainer/*",
        "CHANGELOG.md",
    ),
)


def _lessons(course: Course) -> Path:
    """The checkout's own assignments/ has its lessons beside it."""
    own = course.root / "course"
    return own if own.is_dir() else material_root() / "course"


def walkthroughs_of(course: Course) -> list[str]:
    return sorted(path.stem for path in (_lessons(course) / WALKTHROUGHS).glob("*.ipynb"))


def _teaching_material(course: Course, walkthroughs: Collection[str]) -> Iterator[File]:
    places = [("course", _lessons(course))]
    places += [(f"assignments/source/{n}", course.folder("release", n)) for n in course.assignments]
    for home, folder in places:
        for name, path in visible_files(folder):
            data = path.read_bytes()
            if home != "course" or not name.startswith(f"{WALKTHROUGHS}/"):
                refuse_leaks_in(path, data, course.exercises.values())
            elif path.stem not in walkthroughs:
                continue
            is_lesson = home == "course" and path.suffix == ".ipynb"
            links = (b"../source/", b"../assignments/source/")
            yield f"{home}/{name}", data.replace(*links) if is_lesson else data


def _files(course: Course, walkthroughs: Collection[str]) -> Iterator[File]:
    yield "README.md", Path(__file__).with_name("student_readme.md").read_bytes()
    for pattern in _AS_THEY_ARE:
        for path in sorted(material_root().glob(pattern)):
            yield path.relative_to(material_root()).as_posix(), path.read_bytes()
    yield from packages("kernels", "grader")
    yield from _teaching_material(course, walkthroughs)


def write_bundle(course: Course, path: Path, walkthroughs: Collection[str] = ()) -> None:
    """Every assignment must have been released. Only the walkthroughs named are put in."""
    for name in walkthroughs:
        if not (_lessons(course) / WALKTHROUGHS / f"{name}.ipynb").is_file():
            known = (
                ", ".join(walkthroughs_of(course)) or "none; attnlab init --instructor adds them"
            )
            raise AttnlabError(f"There is no walkthrough {name!r}. The course has: {known}")
    write_zip(path, ((f"attnlab/{name}", data) for name, data in _files(course, walkthroughs)))
