"""Builds CUDA for the emulator: preprocess, rewrite, compile with instrumentation, link."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attnlab.backends.cpp.tracer import build as tracer
from attnlab.backends.cpp.tracer import refusals as answer_rules
from attnlab.backends.cuda.emulator import headers
from attnlab.backends.cuda.emulator.unit import AS_CUDA, Unit
from attnlab.building.cache import cached_build, digest_of_folder
from attnlab.building.compiler import run_compiler
from attnlab.building.extension import LIBRARY_NAME
from attnlab.building.object_files import read_object_file
from attnlab.building.source import Source
from attnlab.building.support import (
    NO_EXTRA,
    Extra,
    build_support,
    linking_to,
    precompile_prelude,
)
from attnlab.building.toolchain import STANDARD, Toolchain, find_toolchain
from attnlab.running.lines import Listing
from attnlab.running.runner import build_crash_guard

_HERE = Path(__file__).parent
_HEADERS = _HERE / "include"
HOST_SUFFIXES = (".cpp", ".cc", ".cxx", ".c")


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
        flags += ["-fsanitize-coverage=trace-pc", "-Wno-attributes"]
    return [*flags, AS_CUDA, "-isystem", _HEADERS]


def _recipe(emulator: Path) -> object:
    return emulator, digest_of_folder(_HERE), digest_of_folder(tracer.RUNTIME.parent)


def _finished(folder: Path, emulator: Path, listing: Listing) -> Emulated:
    warnings = (folder / "warnings.txt").read_text("utf-8")
    return Emulated(folder / LIBRARY_NAME, emulator, listing, warnings)


def build_emulated(
    source: Source, epilogue: str = "", *, fmad: bool = False, extra: Extra = NO_EXTRA
) -> Emulated:
    """A cell, as a library for the runner. Raises CompileError, or RefusedError."""
    toolchain = find_toolchain()
    emulator, flags = build_emulator(toolchain), emulator_flags(toolchain)
    listing = Listing(source)

    def build(folder: Path) -> None:
        answer_rules.check_cells(source)
        (folder / "main.cpp").write_text(extra.include + source.write_cells(folder) + epilogue)
        headers.write_stand_ins(
            headers.read_directives((cell.code, None) for cell in source.cells), folder
        )
        prelude = precompile_prelude(toolchain, flags, [headers.RUNTIME])
        unit = Unit(toolchain, flags, source.headers, prelude)
        unit.preprocess("main.cpp", folder)
        warnings = unit.compile(listing, folder, "main.o", fmad=fmad, is_cell=True)
        (folder / "warnings.txt").write_text(warnings, "utf-8")
        for tokens in unit.views:
            answer_rules.check_preprocessed(tokens.text, source, asm_is_emulated=True)
        answer_rules.check_symbols(read_object_file(folder / "main.o").undefined, set())
        shared = ["-shared", *toolchain.no_undefined_flags, *extra.link_arguments]
        tracer.link(toolchain, emulator, shared, folder)

    inputs = (source, epilogue, fmad, extra, flags, _recipe(emulator))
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
    flags = [flag for flag in emulator_flags(toolchain) if flag not in (STANDARD, AS_CUDA)]
    flags += own
    texts = [(path.read_text("utf-8-sig", errors="replace"), path.parent) for path in sources.files]
    defined = ((f"#define {macro}", None) for macro in sources.define)
    directives = headers.read_directives([*texts, *defined], sources.include)
    # libcu++ has these in C++17 too, and here they are the standard library's.
    is_newer = directives.headers & {
        f"cuda/std/{name}" for name in ("span", "bit", "concepts", "numbers")
    }
    standard = "c++20" if is_newer else sources.standard
    units, in_c = [], []
    with tempfile.TemporaryDirectory() as name:
        headers.write_stand_ins(directives, scratch := Path(name))
        for path in sources.files:
            if path.suffix == ".c":
                run_compiler(toolchain, [*own, "-E", "-x", "c", path, "-o", "main.i"], scratch)
                in_c.append((scratch / "main.i").read_bytes())
                continue
            language = [
                f"-std={standard}",
                *[AS_CUDA] * (path.suffix not in HOST_SUFFIXES),
            ]
            units.append(Unit(toolchain, [*flags, *language], directives.headers))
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
