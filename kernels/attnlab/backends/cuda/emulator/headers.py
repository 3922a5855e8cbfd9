"""A stand-in for each header of CUDA or its libraries that a source includes.

It brings in a file of include/, or nothing, with the user's macros out of the way.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from attnlab.backends.cuda.emulator.libraries import LIBRARIES
from attnlab.building.source import code_only

FOLDER = "stand-ins"  # within a build's folder
RUNTIME = "cuda_runtime.h"  # nvcc includes it unasked

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([\w./+-]+)[>"]', re.MULTILINE)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.MULTILINE)
_RUNTIME_PARTS = (
    r"cuda_(runtime|device_runtime)_api|device_(launch_parameters|functions|types|atomic_functions)"
    r"|(vector|driver)_(types|functions)|(builtin|library)_types|host_(defines|config)"
    r"|(math|common)_functions|sm_\d+_\w+"
)
_STANDARD = "#include <\\1>\nnamespace cuda::std { using namespace ::std; }"
_TEXTS = {
    rf"({_RUNTIME_PARTS})\.h": "#include <cuda_runtime.h>",
    r"cooperative_groups/\w+\.h": "#include <cooperative_groups.h>",
    r"cuda_(awbarrier|pipeline)\w*\.h": "#include <cuda_pipeline.h>",
    r"cuda_(fp16|bf16)\.hpp": "#include <cuda_\\1.h>",
    r"(nvtx3/)?nvToolsExt\w*\.h": "#include <nvtx3/nvToolsExt.h>",
    r"cuda/(std/)?(barrier|pipeline)": "#include <emulated/libcu_barrier.h>",
    r"cuda/((std/)?atomic|semaphore)": "#include <emulated/libcu_atomic.h>",
    r"cuda/std/((?!mdspan|latch|semaphore)\w+)": _STANDARD,
    # These are refused where they are used. Most bring in the runtime's headers.
    **{library.headers: f"#include <cuda_bf16.h>\n{library.declarations}" for library in LIBRARIES},
}
_OWN = Path(__file__).with_name("include")


@dataclass(frozen=True)
class Directives:
    headers: frozenset[str]  # that are not the user's own
    macros: frozenset[str]


def read_directives(
    texts: Iterable[tuple[str, Path | None]], search: Sequence[Path] = ()
) -> Directives:
    """Also of the user's headers that they include. Each text comes with the folder it is in."""
    waiting, seen, others, macros = list(texts), set(), set(), set()
    while waiting:
        text, folder = waiting.pop()
        macros |= set(_DEFINE.findall(text))
        for name in _INCLUDE.findall(text):
            places = ((place / name).resolve() for place in filter(None, (folder, *search)))
            if not (own := next((path for path in places if path.is_file()), None)):
                others.add(name)
            elif own not in seen:
                seen.add(own)
                waiting.append((own.read_text("utf-8-sig", errors="replace"), own.parent))
    return Directives(frozenset(others), frozenset(macros))


@functools.cache
def _own_names() -> set[str]:
    """Of variables, functions and template parameters, which a macro such as N would replace."""
    text = "".join(code_only(path.read_text("utf-8")) for path in _OWN.rglob("*.h"))
    names = set(re.findall(r"\b[A-Za-z]\w*", text)) - set(_DEFINE.findall(text))
    return {name for name in names if len(name) == 1 or not name.isupper()}


def _text_of(name: str) -> str:
    if (_OWN / name).is_file():
        return f"#include_next <{name}>"
    found = ((re.fullmatch(pattern, name), text) for pattern, text in _TEXTS.items())
    return next((match.expand(text) for match, text in found if match), "")


def write_stand_ins(directives: Directives, folder: Path) -> None:
    """They come first in the search, so that a real toolkit's headers are never found."""
    (folder / FOLDER).mkdir()
    clashes = sorted(directives.macros & _own_names())
    hide = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in clashes)
    restore = "".join(f'#pragma pop_macro("{name}")\n' for name in clashes)
    for name in {*directives.headers, RUNTIME}:
        if not re.match(r"/|.*\.\.", name) and (text := _text_of(name)):
            path = folder / FOLDER / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{hide}{text}\n{restore}")
