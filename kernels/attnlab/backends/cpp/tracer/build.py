"""Builds a cell with a sanitizer's instrumentation, and links our hooks in place of its runtime."""

from pathlib import Path

from attnlab.backends.cpp.tracer import macros, refusals
from attnlab.backends.cpp.tracer.runner import TracedRunner
from attnlab.building.cache import cached_build, digest_of_folder
from attnlab.building.compiler import keep_debug_info, run_compiler
from attnlab.building.extension import LIBRARY_NAME
from attnlab.building.object_files import read_object_file
from attnlab.building.source import Source
from attnlab.building.support import (
    NO_EXTRA,
    Extra,
    build_support,
    linking_to,
    precompile_prelude,
    using_prelude,
)
from attnlab.building.toolchain import Toolchain, find_toolchain
from attnlab.errors import RefusedError, ToolchainError

RUNTIME = Path(__file__).with_name("runtime")
_TRACER_SOURCES = ("hooks.cpp", "openmp_api.cpp", "openmp_gcc.cpp", "openmp_clang.cpp")
# With a constant size, the compiler makes these itself, and with no hook.
_SEEN_COPIES = "#include <attnlab/entry.h>\n" + "".join(
    f"#define __builtin_{name} {name}\n" for name in ("memcpy", "memmove", "memset")
)
_CLANG_OPTIONS = (
    "-asan-instrumentation-with-call-threshold=0",
    "-asan-stack=0",
    "-asan-globals=0",
    "-asan-opt-globals=0",
    "-asan-opt-same-temp=0",
    "-asan-instrument-atomics=0",
)


def instrumentation(toolchain: Toolchain) -> list[str]:
    # -O0, because optimised code keeps small arrays in registers, where no hook sees them.
    flags = ["-O0", "-DATTNLAB_TRACED", "-fno-omit-frame-pointer", "-fno-plt", "-ffp-contract=off"]
    flags += ["-D_GLIBCXX_NO_ASSERTIONS"]  # g++ 15 adds them at -O0; marks must not depend on that
    flags += ["-fno-builtin-memcpy", "-fno-builtin-memmove", "-fno-builtin-memset"]
    flags += ["-fno-builtin-mempcpy"]
    if not toolchain.is_x86:  # Arm gives 0 where x86 traps, and a mark must not depend on that
        flags += ["-fsanitize=integer-divide-by-zero"]
    if not toolchain.is_clang:
        return [*flags, "-fsanitize=thread,bounds", "--param=tsan-instrument-func-entry-exit=0"]
    # clang's thread sanitizer skips stack arrays and 32-byte accesses. Apple's driver refuses the
    # one that does not, so -Xclang hands it straight to the compiler.
    flags += ["-fsanitize=array-bounds", "-Xclang", "-fsanitize=kernel-address"]
    flags += ["-Xclang", "-fsanitize-recover=kernel-address"]
    return [*flags, *(word for option in _CLANG_OPTIONS for word in ("-mllvm", option))]


def traced_flags(toolchain: Toolchain) -> list[str]:
    return [*toolchain.cell_flags, *toolchain.openmp_flags, *instrumentation(toolchain)]


def build_tracer(toolchain: Toolchain) -> Path:
    return build_support(toolchain, [RUNTIME / name for name in _TRACER_SOURCES], "tracer.so")


def link(toolchain: Toolchain, runtime: Path, arguments: list[str | Path], folder: Path) -> None:
    """Links main.o with the runtime and our allocator, and removes what the build leaves over."""
    replacements = build_support(toolchain, [RUNTIME / "replacements.cpp"], "replacements.o")
    offered = read_object_file(runtime).defined | read_object_file(replacements).defined
    missing = read_object_file(folder / "main.o").undefined - offered
    if hooks := sorted(filter(refusals.is_sanitizer_hook, missing)):
        if hooks[0].startswith("__tsan_atomic"):
            advice = "Use #pragma omp atomic, or in CUDA atomicAdd and its kin"
            raise RefusedError(
                f"This use of std::atomic or a __sync builtin is not modelled. {advice}."
            )
        problem = f"{toolchain.version} calls {hooks[0]} for this code, which the course lacks"
        raise ToolchainError(problem, "set CXX to another compiler, and report this")
    arguments = ["main.o", replacements, *arguments, *linking_to(runtime), "-o", LIBRARY_NAME]
    run_compiler(toolchain, arguments, folder)
    keep_debug_info(toolchain, folder / LIBRARY_NAME)
    for temporary in folder.glob("main.*"):
        temporary.unlink()


def _own_strings(toolchain: Toolchain, needed: set[str]) -> list[Path]:
    if not any("St3__112basic_string" in symbol for symbol in needed):
        return []
    hidden = ["-fvisibility=hidden"]
    return [build_support(toolchain, [RUNTIME / "strings.cpp"], "strings.o", extra_flags=hidden)]


def build_traced(source: Source, extra: Extra = NO_EXTRA, width: int = 0) -> TracedRunner:
    """Raises CompileError, or RefusedError for code that cannot be counted."""
    toolchain = find_toolchain()
    tracer, flags = build_tracer(toolchain), traced_flags(toolchain)

    above = extra.include + macros.levelling(source, flags) + _SEEN_COPIES
    flags += [f"-DATTNLAB_WIDTH={width}"] * bool(width)

    def build(folder: Path) -> None:
        refusals.check_cells(source)
        (folder / "main.cpp").write_text(above + source.write_cells(folder))
        arguments = [*flags, *using_prelude(precompile_prelude(toolchain, flags)), "-save-temps"]
        run_compiler(toolchain, [*arguments, "-c", "main.cpp", "-o", "main.o"], folder)
        refusals.check_preprocessed((folder / "main.ii").read_text(errors="replace"), source)
        needed = read_object_file(folder / "main.o").undefined
        refusals.check_symbols(needed, read_object_file(tracer).defined)
        shared = ["-shared", *toolchain.no_undefined_flags, *extra.link_arguments]
        link(toolchain, tracer, [*shared, *_own_strings(toolchain, needed)], folder)

    inputs = (source, above, extra, flags, tracer, digest_of_folder(RUNTIME.parent))
    folder = cached_build(toolchain, inputs, build, headers=source.headers)
    return TracedRunner(source, folder / LIBRARY_NAME, runtime=tracer)
