"""Builds a schema, less the hooks of any line that the compiler will not take them in."""

import re
from collections.abc import Callable
from pathlib import Path

from attnlab.backends.mutation.journal import MAX_SITES, Journal
from attnlab.backends.mutation.program import MutableProgram
from attnlab.backends.mutation.schema import schema_of
from attnlab.building.source import Source
from attnlab.building.support import Extra, build_support
from attnlab.building.toolchain import find_toolchain
from attnlab.errors import CompileError
from attnlab.running.runner import Runner

_ATTEMPTS = 4
_ERROR = re.compile(r"^(\w+), line (\d+): error", re.MULTILINE)
_ANY_LINE = re.compile(r"^\s*(\w+), line (\d+):(?! warning)", re.MULTILINE)


def build_schema(
    source: Source, build: Callable[[Source, Extra], Runner], is_cuda: bool
) -> MutableProgram:
    """The hooks are written without knowing any type, so a few may not fit. Raises CompileError."""
    runtime = Path(__file__).with_name("runtime") / "mutation.cpp"
    library = build_support(find_toolchain(), [runtime], "mutation.so")
    left_alone: set[tuple[str, int]] = set()
    for _ in range(_ATTEMPTS):
        schema = schema_of(source, is_cuda, left_alone)
        if len(schema.sites) > MAX_SITES:
            raise CompileError(f"{source.name} has over {MAX_SITES:,} values to watch. Shorten it.")
        try:
            runner = build(schema.source, Extra("#include <attnlab/mutation.h>\n", library))
        except CompileError as error:
            found = _ERROR.findall(str(error)) or _ANY_LINE.findall(str(error))
            named = {(cell, int(line)) for cell, line in found}
            if named <= left_alone:
                break
            left_alone |= named
        else:
            journal = Journal(len(schema.sites))
            runner.attach(source, library, journal.file.fileno())
            return MutableProgram(runner, schema.sites, library, journal)
    raise CompileError(f"The values of {source.name} cannot be watched. Use printf in it.")
