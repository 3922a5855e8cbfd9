"""Builds CUDA for the emulator: preprocess, rewrite, compile with instrumentation, link."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from attnlab.backends.cpp.tracer import build as tracer
from attnlab.backends.cpp.tracer import refusals as answer_rules
from attnlab.backends.cuda.emulator import refusals
from attnlab.backends.cuda.emulator.flops import with_flop_hooks
from attnlab.backends.cuda.emulator.outline import Outline
from attnlab.backends.cuda.emulator.rewrite import rewritten
from attnlab.backends.cuda.emulator.tokens import Tokens, UnbalancedError
from attnlab.building.cache import cached_build, digest_of_folder
from attnlab.building.compiler import run_compiler
from attnlab.building.extension import LIBRARY_NAME
from attnlab.building.object_files import read_object_file
from attnlab.building.source import Source
from attnlab.building.support import (
    PREPROCESSED_PRELUDE,
    build_support,
    linking_to,
    precompile_prelude,
    using_prelude,
)
from attnlab.building.toolchain import DWARF, STANDARD, Toolchain, find_toolchain
from attnlab.errors import CompileError
from attnlab.running.lines import Listing
from attnlab.running.runner import build_crash_guard

_HERE = Path(__file__).parent
_HEADERS = _HERE / "include"
_SOURCES = ("hooks.cpp", "language.cpp", "ptx.cpp", "api_memory.cpp", "api_device.cpp", "entry.cpp")
_RUNTIME_HEADER = "cuda_runtime.h"  # nvcc includes it unasked
_PROGRAM_STANDARD = "-std=c++17"  # nvcc's default


@dataclass(frozen=True)
class Emulated:
    library: Path
    emulator: Path
    listing: Listing
    warnings: str


def build_emulator(toolchain: Toolchain) -> Path:
    sources = [_HERE / "runtime" / name for name in _SOURCES]
    return build_support(toolchain, sources, "emulator.so", uses=[_HEADERS, tracer.RUNTIME])


def emulator_flags(toolchain: Toolchain) -> list[str | Path]:
    flags = [*toolchain.cell_flags, *tracer.instrumentation(toolchain), "-fsanitize=alignment"]
    flags += ["-Wno-unknown-pragmas", "-fno-threadsafe-statics", "-fno-strict-aliasing"]
    if toolchain.is_clang:
        # In preprocessed text clang cannot tell what a macro wrote, and would warn of it.
        quiet = "parentheses-equality self-assign unused-value unused-command-line-argument"
        flags += ["-fsanitize-coverage=trace-pc,bb,no-prune", *(f"-Wno-{n}" for n in quiet.split())]
    else:
        flags += ["-fsanitize-coverage=trace-pc"]
    return [*flags, "-D__CUDACC__", "-isystem", _HEADERS]


class _Build:
    """The steps for one source. With no precompiled `prelude`, the headers are read as text."""

    def __init__(
        self, toolchain: Toolchain, flags: list[str | Path], prelude: Path | None = None
    ) -> None:
        self._toolchain = toolchain
        self._flags = [*flags, *(using_prelude(prelude) or ["-include", _RUNTIME_HEADER])]
        self._precompiled_text = prelude and prelude / PREPROCESSED_PRELUDE

    def _run(self, arguments: list[str | Path], folder: Path) -> str:
        try:
            return run_compiler(self._toolchain, [*self._flags, *arguments], folder)
        except CompileError as error:
            raise refusals.name_the_unknown(error) from None

    def preprocess(self, main: Path | str, folder: Path) -> list[Tokens]:
        """The device's view of the source and then, if that can differ, the host's."""

        def tokens(*options: str) -> Tokens:
            self._run([*options, "-E", "-x", "c++", main, "-o", "main.ii"], folder)
            text = (folder / "main.ii").read_text("utf-8", errors="surrogateescape")
            return Tokens(text, self._precompiled_text)

        device = tokens("-include", "emulated/device_pass.h")
        files = (path for file in device.files if (path := folder / file).is_file())
        differs = any(b"__CUDA_ARCH__" in path.read_bytes() for path in files)
        return [device, tokens()] if differs else [device]

    def compile(self, views: list[Tokens], listing: Listing, folder: Path) -> set[str]:
        """Leaves main.o and warnings.txt, and returns the symbols that main.o needs."""
        outlines = [_outline(tokens, listing) for tokens in views]
        refusals.check_outline(outlines[0], listing.locate)
        for outline in outlines:
            refusals.check_asm(outline, listing.locate)
        (folder / "main.ii").write_text(rewritten(*outlines), "utf-8", errors="surrogateescape")
        warnings = self._run(["-S", "main.ii", "-o", "main.s"], folder)
        (folder / "warnings.txt").write_text(warnings, "utf-8")
        assembly = folder / "main.s"
        assembly.write_text(with_flop_hooks(assembly.read_text("latin-1")), "latin-1")
        run_compiler(self._toolchain, [DWARF, "-c", "main.s", "-o", "main.o"], folder)
        needed = read_object_file(folder / "main.o").undefined
        refusals.check_symbols(needed)
        return needed


def _outline(tokens: Tokens, listing: Listing) -> Outline:
    try:
        tokens.pair_brackets()
    except UnbalancedError as error:
        place = listing.locate(error.bracket.file, error.bracket.line)
        raise CompileError(
            f"A {error.bracket.text} has no partner, here or nearby:\n  {place}"
        ) from None
    return Outline(tokens)


def _recipe(emulator: Path) -> object:
    return emulator, digest_of_folder(_HERE), digest_of_folder(tracer.RUNTIME.parent)


def _finished(folder: Path, emulator: Path, listing: Listing) -> Emulated:
    warnings = (folder / "warnings.txt").read_text("utf-8")
    return Emulated(folder / LIBRARY_NAME, emulator, listing, warnings)


def build_emulated(source: Source, epilogue: str = "") -> Emulated:
    """A cell, as a library for the runner. Raises CompileError, or RefusedError."""
    toolchain = find_toolchain()
    emulator, flags = build_emulator(toolchain), emulator_flags(toolchain)
    listing = Listing(source)

    def build(folder: Path) -> None:
        answer_rules.check_cells(source)
        for cell in source.cells:
            refusals.check_includes(cell.code, cell.name, cell.first_line)
        (folder / "main.cpp").write_text(source.write_cells(folder) + epilogue)
        steps = _Build(toolchain, flags, precompile_prelude(toolchain, flags, [_RUNTIME_HEADER]))
        views = steps.preprocess("main.cpp", folder)
        needed = steps.compile(views, listing, folder)
        for tokens in views:
            answer_rules.check_preprocessed(tokens.text, source, asm_is_emulated=True)
        answer_rules.check_symbols(needed, set())
        tracer.link(toolchain, emulator, ["-shared", *toolchain.no_undefined_flags], folder)

    inputs = (source, epilogue, flags, _recipe(emulator))
    folder = cached_build(toolchain, inputs, build, headers=source.headers)
    return _finished(folder, emulator, listing)


def build_program(path: Path) -> Emulated:
    """A file with a main, and the headers beside it, as an executable."""
    toolchain = find_toolchain()
    emulator, guard = build_emulator(toolchain), build_crash_guard(toolchain)
    flags = [_PROGRAM_STANDARD if flag == STANDARD else flag for flag in emulator_flags(toolchain)]
    steps = _Build(toolchain, flags)
    refusals.check_includes(path.read_text("utf-8-sig", errors="replace"), path.name)
    with tempfile.TemporaryDirectory() as scratch:
        views = steps.preprocess(path, Path(scratch))
    files = [path, *(Path(file) for file in views[0].files if Path(file).is_file())]
    listing = Listing(files=files)

    def build(folder: Path) -> None:
        steps.compile(views, listing, folder)
        # Nothing names a symbol of the guard, so GNU's linker would leave it out.
        keep = [] if toolchain.is_apple else ["-pie", "-Wl,--no-as-needed"]
        tracer.link(toolchain, emulator, [*keep, *linking_to(guard)], folder)

    inputs = ([tokens.text for tokens in views], flags, guard, _recipe(emulator))
    return _finished(cached_build(toolchain, inputs, build), emulator, listing)
