"""What is built once and then serves every cell: the course's runtimes, and precompiled headers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attnlab.building.cache import cached_build, digest_of_folder
from attnlab.building.compiler import compile_trusted
from attnlab.building.toolchain import INCLUDE_DIRECTORY, Toolchain

PREPROCESSED_PRELUDE = "prelude.ii"


def build_support(
    toolchain: Toolchain,
    sources: Sequence[Path],
    output: str,
    uses: Sequence[Path] = (),
    extra_flags: Sequence[str] = (),
) -> Path:
    """One of the course's own pieces of C++, as an object file or a shared library.

    `uses` names any other folders whose headers it includes.
    """
    # Only a cell's own lines are ever looked up, so these need no debug information.
    flags = [*toolchain.common_flags, "-g0", "-O2", "-fno-omit-frame-pointer", *extra_flags]
    if output.endswith(".o"):
        flags += ["-c", "-fno-builtin"]
    else:
        flags += ["-shared", "-pthread", "-fvisibility=hidden"]
        flags += toolchain.library_name_flags(output)

    def build(folder: Path) -> None:
        # One translation unit: the hooks are hot, and are inlined across files.
        (folder / "all.cpp").write_text("".join(f"#include <{path.name}>\n" for path in sources))
        libraries = [] if output.endswith(".o") else ["-ldl"]
        arguments = [*flags, f"-I{sources[0].parent}", "all.cpp", *libraries, "-o", output]
        compile_trusted(toolchain, arguments, folder, f"the course's {output}")

    # Without debug information it holds no path, so every copy of the course can share it.
    portable_flags = [flag for flag in flags if flag != f"-I{INCLUDE_DIRECTORY}"]
    inputs = (output, portable_flags, *map(digest_of_folder, [sources[0].parent, *uses]))
    return cached_build(toolchain, inputs, build, trusted=True) / output


def linking_to(library: Path) -> list[str | Path]:
    """Arguments that link to one of these shared libraries, and let the loader find it."""
    return [library, "-Xlinker", "-rpath", "-Xlinker", str(library.parent)]


@dataclass(frozen=True)
class Extra:
    """A header and a library that one build of a cell gets, beyond the usual."""

    include: str = ""
    library: Path | None = None

    @property
    def link_arguments(self) -> list[str | Path]:
        return linking_to(self.library) if self.library else []


NO_EXTRA = Extra()


def precompile_prelude(
    toolchain: Toolchain, flags: Sequence[str | Path], first: Sequence[str] = ()
) -> Path | None:
    """A folder with the precompiled prelude, after the headers in `first`, and its plain text.

    Parsing them is half of a small cell's build. Only g++ can preprocess a cell around a
    precompiled header, as the instrumented builds need, so clang goes without.
    """
    if toolchain.is_clang:
        return None

    def build(folder: Path) -> None:
        headers = (*first, "attnlab/entry.h")
        (folder / "prelude.h").write_text("".join(f"#include <{name}>\n" for name in headers))
        for step in (["-c"], ["-E", "-o", PREPROCESSED_PRELUDE]):
            compile_trusted(toolchain, [*flags, *step, "prelude.h"], folder, "the course's headers")

    folders = [digest_of_folder(flag) for flag in flags if isinstance(flag, Path)]
    return cached_build(toolchain, ("prelude", flags, first, folders), build, trusted=True)


def using_prelude(folder: Path | None) -> list[str | Path]:
    return ["-fpch-preprocess", "-iquote", folder, "-include", "prelude.h"] if folder else []
