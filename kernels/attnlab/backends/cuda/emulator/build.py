"""Builds CUDA for the emulator: preprocess, rewrite, compile with instrumentation, link."""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnlab.backends.cpp.tracer import build as tracer
from attnlab.backends.cpp.tracer import refusals as answer_rules
from attnlab.backends.cuda.emulator import headers, kernel_table, libraries, refusals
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
_RUNTIME_HEADER = "cuda_runtime.h"  # nvcc includes it unasked
HOST_SUFFIXES = (".cpp", ".cc", ".cxx", ".c")
_AS_CUDA = "-D__CUDACC__"


@dataclass(frozen=True)
class Emulated:
    library: Path
    emulator: Path
    listing: Listing
    warnings: str


@dataclass(frozen=True)
class Sources:
    """A whole program, and the options of nvcc's that change its meaning."""

    files: Sequence[Path]  # all are CUDA, but for those with HOST_SUFFIXES
    include: Sequence[Path] = ()
    define: Sequence[str] = ()
    standard: str = "c++17"  # nvcc's default
    fmad: bool = False


def build_emulator(toolchain: Toolchain) -> Path:
    sources = sorted((_HERE / "runtime").glob("*.cpp"))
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
    return [*flags, _AS_CUDA, "-isystem", _HEADERS]


class _Unit:
    """One translation unit. With no precompiled `prelude`, the headers are read as text."""

    def __init__(
        self,
        toolchain: Toolchain,
        flags: list[str | Path],
        included: Collection[str],
        prelude: Path | None = None,
    ) -> None:
        self._toolchain = toolchain
        self._is_cuda = _AS_CUDA in flags
        unasked = using_prelude(prelude) or ["-include", _RUNTIME_HEADER] * self._is_cuda
        self._flags = [*flags, "-isystem", headers.FOLDER, *unasked]
        self._included = included
        self._precompiled_text = prelude and prelude / PREPROCESSED_PRELUDE
        self.views: list[Tokens] = []  # the device's and then, if that can differ, the host's

    def _run(self, arguments: list[str | Path], folder: Path) -> str:
        try:
            return run_compiler(self._toolchain, [*self._flags, *arguments], folder)
        except CompileError as error:
            raise refusals.name_the_unknown(error) from None

    def preprocess(self, main: Path | str, folder: Path) -> None:
        def tokens(*options: str) -> Tokens:
            self._run([*options, "-E", "-x", "c++", main, "-o", "main.ii"], folder)
            text = (folder / "main.ii").read_text("utf-8", errors="surrogateescape")
            return Tokens(text, self._precompiled_text)

        if self._is_cuda:
            self.views = [tokens("-include", "emulated/device_pass.h")]
        files = (
            path for view in self.views for file in view.files if (path := folder / file).is_file()
        )
        if not self._is_cuda or any(b"__CUDA_ARCH__" in path.read_bytes() for path in files):
            self.views.append(tokens())

    def compile(
        self, listing: Listing, folder: Path, output: str, *, fmad: bool, is_cell: bool
    ) -> str:
        """Returns the warnings."""
        outlines = [_outline(tokens, listing) for tokens in self.views]
        tokens = self.views[0]
        uses = list(libraries.uses(tokens, self._included))
        for use in uses:
            if use.is_call and (is_cell or "::" in use.name):
                token = tokens.all[use.at]
                raise refusals.unsupported(use.name, listing.locate(token.file, token.line))
        refusals.check_outline(outlines[0], listing.locate)
        for outline in outlines:
            refusals.check_asm(outline, listing.locate)
        text = rewritten(*outlines, preamble=libraries.declarations(uses), fuses=fmad)
        text += kernel_table.DECLARATION * self._is_cuda
        (folder / "main.ii").write_text(text, "utf-8", errors="surrogateescape")
        try:
            warnings = self._run(["-S", "main.ii", "-o", "main.s"], folder)
        except CompileError as error:
            # A library's types have no members here, which may be all that is wrong.
            unknown = (use.name for use in uses if use.name in str(error))
            if name := next(unknown, ""):
                raise refusals.unsupported(name, error) from None
            raise
        assembly = with_flop_hooks((folder / "main.s").read_text("latin-1"))
        assembly = kernel_table.with_kernel_table(assembly, self._toolchain.is_apple)
        (folder / "main.s").write_text(refusals.refusing_threads(assembly), "latin-1")
        run_compiler(self._toolchain, [DWARF, "-c", "main.s", "-o", output], folder)
        return warnings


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


def build_emulated(source: Source, epilogue: str = "", *, fmad: bool = False) -> Emulated:
    """A cell, as a library for the runner. Raises CompileError, or RefusedError."""
    toolchain = find_toolchain()
    emulator, flags = build_emulator(toolchain), emulator_flags(toolchain)
    listing = Listing(source)

    def build(folder: Path) -> None:
        answer_rules.check_cells(source)
        (folder / "main.cpp").write_text(source.write_cells(folder) + epilogue)
        headers.write_stand_ins(source.headers, folder)
        prelude = precompile_prelude(toolchain, flags, [_RUNTIME_HEADER])
        unit = _Unit(toolchain, flags, source.headers, prelude)
        unit.preprocess("main.cpp", folder)
        warnings = unit.compile(listing, folder, "main.o", fmad=fmad, is_cell=True)
        (folder / "warnings.txt").write_text(warnings, "utf-8")
        for tokens in unit.views:
            answer_rules.check_preprocessed(tokens.text, source, asm_is_emulated=True)
        answer_rules.check_symbols(read_object_file(folder / "main.o").undefined, set())
        tracer.link(toolchain, emulator, ["-shared", *toolchain.no_undefined_flags], folder)

    inputs = (source, epilogue, fmad, flags, _recipe(emulator))
    folder = cached_build(toolchain, inputs, build, headers=source.headers)
    return _finished(folder, emulator, listing)


def build_program(sources: Sources) -> Emulated:
    """Files of which one has a main, as an executable."""
    toolchain = find_toolchain()
    emulator, guard = build_emulator(toolchain), build_crash_guard(toolchain)
    own = [
        *(f"-I{folder}" for folder in sources.include),
        *(f"-D{macro}" for macro in sources.define),
    ]
    flags = [flag for flag in emulator_flags(toolchain) if flag not in (STANDARD, _AS_CUDA)]
    flags += own
    texts = ((path.read_text("utf-8-sig", errors="replace"), path.parent) for path in sources.files)
    included = headers.included_by(texts, sources.include)
    units, in_c = [], []
    with tempfile.TemporaryDirectory() as name:
        headers.write_stand_ins(included, scratch := Path(name))
        for path in sources.files:
            if path.suffix == ".c":
                run_compiler(toolchain, [*own, "-E", "-x", "c", path, "-o", "main.i"], scratch)
                in_c.append((scratch / "main.i").read_bytes())
                continue
            language = [
                f"-std={sources.standard}",
                *[_AS_CUDA] * (path.suffix not in HOST_SUFFIXES),
            ]
            units.append(_Unit(toolchain, [*flags, *language], included))
            units[-1].preprocess(path, scratch)
    named = (Path(file) for unit in units for file in unit.views[0].files)
    listing = Listing(files=[*sources.files, *filter(Path.is_file, named)])

    def build(folder: Path) -> None:
        objects = ["main.o", *(f"main.{n}.o" for n in range(1, len(sources.files)))]
        warnings = [
            unit.compile(listing, folder, output, fmad=sources.fmad, is_cell=False)
            for unit, output in zip(units, objects, strict=False)
        ]
        for text, output in zip(in_c, objects[len(units) :], strict=True):
            (folder / "main.i").write_bytes(text)
            warnings.append(
                run_compiler(
                    toolchain, ["-fPIC", "-c", "-x", "cpp-output", "main.i", "-o", output], folder
                )
            )
        (folder / "warnings.txt").write_text("\n".join(filter(None, warnings)), "utf-8")
        # Nothing names a symbol of the guard, so GNU's linker would leave it out.
        keep = [] if toolchain.is_apple else ["-pie", "-Wl,--no-as-needed"]
        tracer.link(toolchain, emulator, [*objects[1:], *keep, *linking_to(guard)], folder)

    preprocessed = [[tokens.text for tokens in unit.views] for unit in units], in_c
    inputs = (preprocessed, flags, sources.standard, sources.fmad, guard, _recipe(emulator))
    return _finished(cached_build(toolchain, inputs, build), emulator, listing)
