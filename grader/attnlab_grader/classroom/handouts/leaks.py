"""Recognises an answer in something that is about to be handed out."""

import bz2
import functools
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePath

from attnlab.errors import AttnlabError
from attnlab_grader.classroom.intake.answers import gist
from attnlab_grader.exercises.model import Exercise

_MARKED = re.compile(r"(//|#+) BEGIN (SOLUTION|HIDDEN TESTS)|\*\*Rubric\.\*\*")
_FEWEST_LINES = 8  # a shorter answer is known only whole, and under its function's name
_NESTING = 4
_SHARE = 0.8
_ESCAPED = re.compile(r'\\[nrt](?:",\s*")?')
_COMPRESSED: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh9": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
}


class LeakError(AttnlabError):
    pass


@functools.cache
def _own_lines(marked: str, stub: str) -> set[str]:
    lines = set(map(gist, marked.split("\n"))) - set(map(gist, stub.split("\n")))
    return {line for line in lines if len(line) > 10}


def _holds(squeezed: str, exercise: Exercise) -> bool:
    lines = _own_lines(exercise.marked_source, exercise.stub)
    found = sum(line in squeezed for line in lines)
    if len(lines) >= _FEWEST_LINES:
        return found >= _SHARE * len(lines)
    is_defined = re.search(rf"{exercise.name}\([^()]*\)\{{", squeezed)
    return bool(lines and found == len(lines) and is_defined)


def refuse_leak(path: PurePath, text: str, exercises: Iterable[Exercise]) -> None:
    advice = "Students would receive it. Remove that, or move the file elsewhere."
    if marker := _MARKED.search(text):
        raise LeakError(f"{path} holds an answer, marked {marker[0]!r}. {advice}")
    squeezed = "".join(text.split())
    for exercise in exercises:
        if _holds(squeezed, exercise):
            raise LeakError(f"{path} holds the answer to {exercise.name}. {advice}")


def _members(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Of a zip, tar or compressed file. Nothing, of any other."""
    if data.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield from ((name, archive.read(name)) for name in archive.namelist())
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            yield from (
                (m.name, file.read()) for m in tar if m.isfile() and (file := tar.extractfile(m))
            )
    else:
        yield from (
            ("", unpack(data)) for start, unpack in _COMPRESSED.items() if data.startswith(start)
        )


def refuse_leaks_in(
    path: PurePath, data: bytes, exercises: Collection[Exercise], depth: int = 0
) -> None:
    """A file in any encoding, and whatever is packed in it."""
    # Code is ASCII, which UTF-16 and UTF-32 only pad with zeros. A notebook escapes it.
    text = _ESCAPED.sub(" ", data.replace(b"\0", b"").decode("latin-1")).replace('\\"', '"')
    refuse_leak(path, text, exercises)
    try:
        for name, member in _members(data) if depth < _NESTING else ():
            refuse_leaks_in(path / name, member, exercises, depth + 1)
    except (
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
    ) as error:
        problem = f"{path} cannot be searched for answers ({error})"
        raise LeakError(f"{problem}. Pack it again with no password, or move it away.") from error
