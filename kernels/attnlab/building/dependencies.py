"""The state of the files outside the course that a build reads: headers, and the compiler itself.

The compiler lists them once, and the list is kept. After that a lookup only compares their sizes
and times, so an update of the system is noticed at once, even by a notebook that is running.
"""

import contextlib
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from attnlab.building.compiler import compile_trusted, run_compiler
from attnlab.building.toolchain import HEADER_PATH_VARIABLES, Toolchain
from attnlab.errors import AttnlabError, CompileError
from attnlab.files import atomic_write
from attnlab.host import search_path

STANDARD_HEADERS = tuple(
    """algorithm any array atomic bit bitset cassert cctype cfenv cfloat charconv chrono cinttypes
    climits cmath compare complex concepts condition_variable cstdarg cstddef cstdint cstdio cstdlib
    cstring ctime cwchar deque exception fstream functional initializer_list iomanip iostream
    iterator limits list map memory mutex new numbers numeric optional queue random ranges set span
    sstream stack stdexcept string string_view thread tuple type_traits unordered_map unordered_set
    utility valarray variant vector assert.h float.h limits.h math.h stddef.h stdint.h stdio.h
    stdlib.h string.h time.h dlfcn.h execinfo.h omp.h pthread.h signal.h sys/mman.h sysexits.h
    unistd.h
    """.split()  # noqa: SIM905
)
_PROGRAMS = ("cc1plus", "clang", "as", "ld")
_WORD_OF_A_RULE = re.compile(r"(?:\\.|[^\s\\])+")


def include_lines(headers: Iterable[str]) -> str:
    """Of those that this compiler has."""
    return "".join(f"#if __has_include(<{name}>)\n#include <{name}>\n#endif\n" for name in headers)


def _state(files: Iterable[str]) -> str:
    stamps: list[object] = []
    for file in files:
        with contextlib.suppress(OSError):  # one that is missing changes the state by its absence
            status = os.stat(file)
            stamps.append((file, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def _files_read(toolchain: Toolchain, headers: Iterable[str], must_work: bool) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "scan.cpp").write_text(include_lines(headers), "utf-8")
        (folder / "scan.d").touch()
        arguments = [*toolchain.common_flags, *toolchain.openmp_flags]
        arguments += ["-M", "-MF", "scan.d", "scan.cpp"]
        if must_work:
            compile_trusted(toolchain, arguments, folder, "the standard headers")
        else:
            with contextlib.suppress(CompileError):  # the cell's own build will report it
                run_compiler(toolchain, arguments, folder, trusted=True)
        rule = os.fsdecode((folder / "scan.d").read_bytes())
    words = (re.sub(r"\\(.)|\$(\$)", r"\1\2", word) for word in _WORD_OF_A_RULE.findall(rule))
    return [word for word in words if os.path.isabs(word)]


def _listed_state(
    lists: Path, name: object, list_files: Callable[[], list[str]], wanted: Iterable[str] = ()
) -> str:
    """The files are listed again whenever one has changed, since it may now include others.

    So they are, for as long as a header in `wanted` is missing.
    """
    path = lists / f"{hashlib.sha256(repr(name).encode()).hexdigest()[:32]}.json"
    with contextlib.suppress(OSError, ValueError):
        files, state = json.loads(path.read_bytes())
        if _state(files) == state:
            return str(state)
    state = _state(files := list_files())
    if all(any(file.endswith(header) for file in files) for header in wanted):
        with contextlib.suppress(AttnlabError):  # if the disk is full, the build will say so
            atomic_write(path, json.dumps([files, state]))
    return state


def system_state(toolchain: Toolchain, lists: Path) -> str:
    """A digest of the compiler and the standard headers. `lists` is where their list is kept."""

    def list_files() -> list[str]:
        programs = filter(None, (toolchain.compiler, *map(toolchain.tool, _PROGRAMS)))
        # A header that is added to one of these folders hides the system's.
        paths = (value for name, value in toolchain.variables if name in HEADER_PATH_VARIABLES)
        folders = (folder for path in paths for folder in path.split(os.pathsep))
        headers = _files_read(toolchain, STANDARD_HEADERS, must_work=True)
        return [*map(os.path.realpath, programs), *filter(os.path.isabs, folders), *headers]

    return _listed_state(lists, (toolchain, STANDARD_HEADERS, search_path()), list_files)


def headers_state(toolchain: Toolchain, headers: Iterable[str], lists: Path) -> str:
    """A digest of whichever of these headers are not standard, and of all that they include."""
    if not (others := sorted(set(headers) - set(STANDARD_HEADERS))):
        return ""
    return _listed_state(
        lists, (toolchain, others), lambda: _files_read(toolchain, others, must_work=False), others
    )
