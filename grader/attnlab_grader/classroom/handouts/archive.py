"""Zip files that carry the course's code, with every answer replaced by its stub."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import attnlab
from attnlab.backends.registry import without_solutions
from attnlab.files import atomic_write

File = tuple[str, bytes]

_CODE = (".py", ".typed", ".h", ".cpp", ".cu", ".html", ".sh", ".md", ".js", ".json")


def packages(kernels: str, grader: str) -> Iterator[File]:
    """The two packages, under these folders."""
    homes = [(kernels, Path(attnlab.__file__).parent), (grader, Path(__file__).parents[2])]
    for home, package in homes:
        for path in sorted(package.rglob("*")):
            name = f"{home}/{path.relative_to(package.parent).as_posix()}"
            if path.suffix == ".npz":
                yield name, path.read_bytes()
            elif path.suffix in _CODE:
                yield name, without_solutions(path, path.read_text("utf-8")).encode()


def write_zip(path: Path, files: Iterable[File]) -> None:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files:
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if data.startswith(b"#!") else 0o100644) << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    atomic_write(path, packed.getvalue())
