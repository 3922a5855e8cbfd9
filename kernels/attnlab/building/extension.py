"""Builds a cell as a torch inline extension, in a warm worker process."""

import shlex
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attnlab.building.cache import cached_build
from attnlab.building.compiler import (
    BUILD_CPU_SECONDS,
    BUILD_MEMORY_BYTES,
    BUILD_SECONDS,
    STALLED,
    build_failure,
    keep_debug_info,
    run_compiler,
)
from attnlab.building.diagnostics import tidy
from attnlab.building.source import CELL_FOLDER, Source
from attnlab.building.support import precompile_prelude, using_prelude
from attnlab.building.toolchain import Toolchain, find_toolchain
from attnlab.errors import ToolchainError
from attnlab.sandbox import active_sandbox
from attnlab.worker import Worker, WorkerDied

LIBRARY_NAME = "kernel.so"  # include/attnlab/frames.h knows a kernel's frames by this name

_builders: dict[Toolchain, Worker] = {}
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Extension:
    library: Path
    warnings: str


@dataclass(frozen=True)
class Toolkit:
    """A CUDA toolkit."""

    home: Path  # holds bin/nvcc
    version: tuple[int, ...]


def warm_builder(toolchain: Toolchain) -> Worker:
    """Starts the builder if need be. It imports torch while the caller goes on."""
    if toolchain not in _builders or not _builders[toolchain].alive:
        script = str(Path(__file__).with_name("builder_main.py"))
        environment = {**toolchain.environment, "TORCH_DONT_CHECK_COMPILER_ABI": "1"}
        limits = map(str, (BUILD_MEMORY_BYTES, BUILD_CPU_SECONDS))
        _builders[toolchain] = Worker(["-P", script, *limits], environment)
    return _builders[toolchain]


def _for_ninja(flags: list[str]) -> list[str]:
    return [shlex.quote(flag).replace("$", "$$") for flag in flags]


def build_extension(source: Source, above: str = "") -> Extension:
    """A C++ cell, optimised for this processor. `above` is text to put before it."""
    toolchain = find_toolchain()
    link_flags = [*toolchain.openmp_link_flags, *toolchain.no_undefined_flags]
    build = _build_without_torch if active_sandbox() else load_inline
    return build(source, toolchain.optimised_flags, link_flags, above=above)


def _build_without_torch(
    source: Source, flags: list[str], link_flags: list[str], above: str
) -> Extension:
    """The same library. A sandbox has no torch in it, and lasts for one answer only."""
    toolchain = find_toolchain()

    def build(folder: Path) -> None:
        (folder / "main.cpp").write_text(above + source.write_cells(folder))
        arguments = [*flags, *using_prelude(precompile_prelude(toolchain, flags)), "main.cpp"]
        arguments += ["-shared", *link_flags, "-o", LIBRARY_NAME]
        (folder / "warnings.txt").write_text(run_compiler(toolchain, arguments, folder), "utf-8")

    return _finished(cached_build(toolchain, (source, flags, link_flags, above), build))


def _finished(folder: Path) -> Extension:
    return Extension(folder / LIBRARY_NAME, (folder / "warnings.txt").read_text("utf-8"))


def load_inline(
    source: Source,
    flags: list[str],
    link_flags: list[str],
    toolkit: Toolkit | None = None,
    above: str = "",
) -> Extension:
    """With `toolkit`, the cell is CUDA and `flags` are nvcc's."""
    toolchain = find_toolchain()

    def build(folder: Path) -> None:
        if set(str(folder)) & set("$:"):  # torch writes it into a ninja file unescaped
            problem = f"ninja cannot build in {folder.parent}, which has a $ or a : in its path"
            raise ToolchainError(problem, "set ATTNLAB_CACHE to another folder")
        text, all_flags = above + source.write_cells(folder), [*flags]
        if not toolkit:
            all_flags += [f"-fmacro-prefix-map={folder}/{CELL_FOLDER}/="]  # for assert's message
            all_flags += map(str, using_prelude(precompile_prelude(toolchain, flags)))
        elif source.defines_function:
            text += "#include <attnlab/gpu_entry.h>\n"
        request = {
            "folder": str(folder),
            "library": LIBRARY_NAME,
            "source": text,
            "flags": _for_ninja(all_flags),
            "link_flags": _for_ninja(link_flags),
            "cuda_home": str(toolkit.home) if toolkit else "",
        }
        warnings = _ask_builder(toolchain, request, folder)
        keep_debug_info(toolchain, folder / LIBRARY_NAME)
        (folder / "warnings.txt").write_text(warnings, "utf-8")

    inputs = (source, flags, link_flags, toolkit, above)
    return _finished(cached_build(toolchain, inputs, build, headers=source.headers))


def _ask_builder(toolchain: Toolchain, request: dict[str, Any], folder: Path) -> str:
    """Returns the compiler's warnings."""
    printed: list[str] = []
    try:
        with _one_at_a_time:
            builder = warm_builder(toolchain)
            reply = builder.ask(request, seconds=BUILD_SECONDS, on_output=printed.append)
    except TimeoutError:
        raise ToolchainError(STALLED) from None
    except WorkerDied as death:
        last_words = "".join(printed)[-2000:].strip()
        raise ToolchainError(f"The builder ended with {death}. {last_words}") from None
    if reply["error"] and not printed:
        raise ToolchainError(reply["error"])
    if reply["error"]:
        raise build_failure("".join(printed), folder)
    return tidy("".join(printed), folder)
