"""Stand-ins for the headers of CUDA and its libraries that have no file in include/."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from attnlab.backends.cuda.emulator.libraries import LIBRARIES

FOLDER = "stand-ins"  # within a build's folder

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([\w./+-]+)[>"]', re.MULTILINE)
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
    r"cuda/(std/)?atomic": "#include <emulated/libcu_atomic.h>",
    r"cuda/std/((?!mdspan|latch|semaphore)\w+)": _STANDARD,
    # These are refused where they are used. Most bring in the runtime's headers.
    **{library.headers: f"#include <cuda_bf16.h>\n{library.declarations}" for library in LIBRARIES},
}
_OWN = Path(__file__).with_name("include")


def included_by(texts: Iterable[tuple[str, Path | None]], search: Sequence[Path] = ()) -> set[str]:
    """The headers that are not the user's own. Each text comes with the folder that it is in."""
    waiting, seen, others = list(texts), set(), set()
    while waiting:
        text, folder = waiting.pop()
        for name in _INCLUDE.findall(text):
            places = ((place / name).resolve() for place in filter(None, (folder, *search)))
            if not (own := next((path for path in places if path.is_file()), None)):
                others.add(name)
            elif own not in seen:
                seen.add(own)
                waiting.append((own.read_text("utf-8-sig", errors="replace"), own.parent))
    return others


def write_stand_ins(headers: Iterable[str], folder: Path) -> None:
    """They come first in the search, so that a real toolkit's headers are never found."""
    (folder / FOLDER).mkdir()
    for name in headers:
        found = ((re.fullmatch(pattern, name), text) for pattern, text in _TEXTS.items())
        text = next((match.expand(text) for match, text in found if match), "")
        if text and ".." not in name and not (_OWN / name).exists():
            path = folder / FOLDER / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
