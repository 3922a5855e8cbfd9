"""Rewrites the compiler's messages so that they speak of cells, not of generated files."""

import re
from pathlib import Path

from attnlab.building.source import CELL_FOLDER
from attnlab.building.toolchain import INCLUDE_DIRECTORY

_MAX_LINES = 50
_MAX_WIDTH = 240
_NOISE = re.compile(
    r"\[\d+/\d+\] |FAILED: |ninja: |In file included from |\s+from .*[:,]$|compilation terminated"
    r"|\d+ (warning|error)s?( and \d+ errors?)? generated|cc1plus: some warnings|collect2: "
    r"|.* -o (main\.o|cuda\.cuda\.o|kernel\w*\.so)\s*$"
    r"|\S[^:]*: (In|At) .*:$|.*linker command failed"
    r"|ptxas info|\s+\d+ bytes stack frame|\d+ errors? detected in"
)
_HEAD = re.compile(r"(?P<file>[^\s:][^:]*):\d+(:\d+)?: +(?P<level>(fatal )?error|warning|note)?")
_ADVICE = {
    r"no matching function for call to '(min|max)": (
        "std::min and std::max want two arguments of one type. Sizes and tile sizes are int64_t: "
        "declare your indices int64_t too. Write int64_t(0) beside an int64_t, 0.0f beside a float."
    ),
    r"read-only location|cannot assign to return value": (
        "A view of `const float` is an input, and cannot be written."
    ),
    r"expected '\}'": "A { has no matching }.",
    r"exactly one index": "Give a View4 four indices, as in q(b, h, i, d), and a View2 two.",
    r"fatal error: '?\w+'?(: No such file| file not found)": (
        '#include "NAME" takes the code of a %%kernel NAME cell. Run that cell first.'
    ),
    r"no matching function for call to 'describe": (
        "Python calls one plain function: the name after %%kernel cannot be a template, be "
        "overloaded, or be the name of a library function. For a template, name its types in a "
        "line after it, such as INSTANTIATE(name, float, float16); or in CUDA, with half."
    ),
    r"call (of overloaded '|to ')(min|max)\b.*ambiguous": (
        "CUDA's min and max want two arguments of one type, and sizes are int64_t. Cast one."
    ),
    r"(no matching function for call to '|(?s:invalid conversion.*\b))atomicAdd": (
        "atomicAdd takes a pointer to int, unsigned, unsigned long long, float, double or half. "
        "For an int64_t, cast the pointer to unsigned long long*: the sum has the same bits."
    ),
    r"no matching function for call to 'cudaFuncSetAttribute": (
        "If the kernel is a template, name its instance, as in my_kernel<T>."
    ),
    r"(conflicting|redeclaration|redefinition).*attnlab_extern_shared_": (
        "nvcc allows an extern __shared__ array only one type, even in a template. Declare it as "
        "__align__(16) unsigned char, and cast it to the type that you need."
    ),
    r"is undefined in device code": (
        "In device code a host constant has a value, but no address, and std::min and std::max "
        "take references. Pass a copy, such as +kTile, or use CUDA's own min and max."
    ),
    r"-Werror[=,](-W)?vla": (
        "An array in a kernel needs a size that is known at compile time. Use the largest size, "
        "or dynamic shared memory."
    ),
    r"undefined reference to .main'": "The file has no main function, so there is nothing to run.",
    r"File ?size limit exceeded": "The build is too large. Look for a huge initialised array.",
    r"virtual memory exhausted|out of memory": "The compiler ran out of memory. Simplify the cell.",
}


def tidy(log: str, folder: Path) -> str:
    """Errors and warnings with the cell's line numbers, less the notes on library internals."""
    log = re.sub(r"^(\S[^\n(:]*)\((\d+)\): ", r"\1:\2: ", log, flags=re.MULTILINE)  # nvcc's form
    log = re.sub(r"\x1b\[[0-9;]*[mK]", "", log)  # Jupyter asks ninja for colour
    log = log.replace(f"{folder}/", "").replace(f"{INCLUDE_DIRECTORY}/", "")
    kept = []
    skipping = False
    for line in log.splitlines():
        if _NOISE.match(line) or not line.strip():
            continue
        if head := _HEAD.match(line):
            in_cell = f"{CELL_FOLDER}/" in head["file"] or head["file"].endswith((".cu", ".cuh"))
            is_detail = head["level"] in (None, "note") and "undefined reference" not in line
            skipping = is_detail and not in_cell
            if head["file"] == "main.cpp" and head["level"] and not skipping:
                kept.append(f"after the last line: {line[head.start('level') :]}"[:_MAX_WIDTH])
                skipping = True
        if not skipping:
            line = re.sub(rf"(\./)?{CELL_FOLDER}/(\w+):(\d+)(:\d+)?:", r"\2, line \3:", line)
            kept.append(line.replace("attnlab_extern_shared_", "")[:_MAX_WIDTH])
    if len(kept) > _MAX_LINES:
        kept[_MAX_LINES:] = ["[more messages follow; fix the first and build again]"]
    advice = [text for pattern, text in _ADVICE.items() if re.search(pattern, log)]
    return "\n".join([*kept, *advice])
