"""Hides from an answer the macros by which its traced and its optimised builds differ.

Otherwise `#ifdef __AVX2__` could give the clock one program, and the tracer another.
"""

import functools
import re
import tempfile
from pathlib import Path

from attnlab.building.compiler import run_tool
from attnlab.building.source import Source, code_only
from attnlab.building.toolchain import Toolchain, find_toolchain

_MAY_ASK = re.compile(r"^\s*(#|%:)\s*(if|elif)|##|%:|\b__[A-Z]", re.MULTILINE)


@functools.cache
def _predefined(toolchain: Toolchain, flags: tuple[str, ...]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [toolchain.compiler, *flags, "-dM", "-E", "-x", "c++", "/dev/null"]
        listing = run_tool(toolchain, command, Path(folder), trusted=True)
    return dict(re.findall(r"^#define (\w+) ?(.*)", listing, re.MULTILINE))


def levelling(source: Source, traced_flags: list[str]) -> str:
    """Text to put before the cell in both builds. It is empty for a cell that cannot ask."""
    if not any(_MAY_ASK.search(code_only(cell.code)) for cell in source.cells):
        return ""
    toolchain = find_toolchain()
    traced, native = (
        _predefined(toolchain, tuple(f)) for f in (traced_flags, toolchain.optimised_flags)
    )
    # The course's own headers come first, since they have to know.
    headers = ["attnlab/entry.h", *sorted(h for h in source.headers if h.startswith("attnlab/"))]
    lines = [f"#include <{header}>" for header in headers]
    for name in sorted(traced.keys() | native.keys()):
        if traced.get(name) != native.get(name):
            lines.append(f"#undef {name}")
            lines += (
                [f"#define {name} {traced[name]}"] if name in traced.keys() & native.keys() else []
            )
    return "\n".join([*lines, ""])
