"""Code that would get round the hooks is refused by name, never counted wrongly."""

import re
from collections.abc import Set

from attnlab.building.source import CELL_FOLDER, Source, code_only
from attnlab.errors import RefusedError

_UNSEEN = "the tracer cannot see its loads and stores"
_VECTOR_ADVICE = f"{_UNSEEN}. Use Vec and the vec:: functions"
_ASM = r"asm|__asm|__asm__"
_SANITIZER_HOOK = r"__(sanitizer|asan|tsan|ubsan)_\w+"
_WORDS = {
    r"(__)?(no_sanitize\w*|no_address_safety_analysis|disable_sanitizer\w*|naked)(__)?": (
        f"{_UNSEEN}. Remove it"
    ),
    _ASM: f"{_UNSEEN}. Write it in C++",
    r"_mm\d*_\w+|__builtin_(ia32|neon|aarch64)_\w+|v(ld|st)[1-4]q?_\w+": _VECTOR_ADVICE,
    r"attnlab_(trace|runtime)_\w+|attnlab_cuda_(run|variable|(atomic|ptx|flops)\w+)"
    rf"|{_SANITIZER_HOOK}": "it belongs to the tracer. Remove it",
}
_SYMBOLS = {
    r"dl(m?open|v?sym|_iterate_phdr)|(cblas_)?[sd]gem[mv]_?": (
        "a library would do the work. Write the loops yourself"
    ),
    r"m(map|map64|remap|protect)|s?brk|shm\w+|memfd_create|p?valloc|memalign": (
        "that memory would go uncounted. Use std::vector, new or malloc"
    ),
    r"pthread_create|thrd_create|_ZNSt\w*6thread\w*|clone": (
        "only OpenMP's threads are traced. Use #pragma omp parallel"
    ),
    r"v?fork|exec[lv]\w*|system|popen|posix_spawnp?|syscall|ptrace|socket|kill|sigaction|signal"
    r"|f?open(at)?(64)?|tmpfile(64)?|p?(read|write)(64)?|_ZNSt\w*basic_([io]?fstream|filebuf)\w*": (
        "a kernel computes on its arguments and nothing else. printf is allowed"
    ),
}
_OPENMP = re.compile(r"(GOMP|__kmpc|omp)_\w+")
_LINE_MARKER = re.compile(r'^# (\d+) "(.*)".*\n', re.MULTILINE)


def is_sanitizer_hook(symbol: str) -> bool:
    return re.fullmatch(_SANITIZER_HOOK, symbol) is not None


def _refuse(what: str, why: str, where: object = None) -> RefusedError:
    return RefusedError(f"{what} cannot be counted: {why}." + (f"\n  {where}" if where else ""))


def check_cells(source: Source) -> None:
    """Line directives would let code pass for a system header's, and headers can hide anything."""
    for cell in source.cells:
        for number, line in enumerate(cell.code.split("\n"), cell.first_line):
            where = source.locate(cell.name, number)
            if re.match(r"\s*#\s*(line\b|\d)", line):
                raise _refuse("#line", "findings would point to the wrong lines. Remove it", where)
            if header := re.match(r'\s*#\s*include\s*[<"](.*?)[>"]', line):
                if re.search(r"intrin\.h|arm_(neon|sve)\.h", header[1]):
                    raise _refuse(header[1], _VECTOR_ADVICE, where)
                if re.search(r"^/|\.\.|\.(cpp|cu)$", header[1]):
                    why = "an answer may include standard headers and other cells only"
                    raise _refuse(header[1], why, where)


def check_preprocessed(text: str, source: Source, asm_is_emulated: bool = False) -> None:
    """After the preprocessor, so that a macro hides nothing."""
    pieces = _LINE_MARKER.split(text)
    for first_line, file, code in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if not (cell := re.search(rf"(?:^|/){CELL_FOLDER}/(\w+)$", file)):
            continue
        code = code_only(code)
        for pattern, why in _WORDS.items():
            if pattern == _ASM and asm_is_emulated:
                continue
            if word := re.search(rf"\b({pattern})\b", code):
                line = int(first_line) + code.count("\n", 0, word.start())
                raise _refuse(word[0], why, source.locate(cell[1], line))


def check_symbols(needed: Set[str], offered: Set[str] | None) -> None:
    """`offered` is what the runtime has of OpenMP, or None for the real one."""
    for symbol in sorted(needed):
        for pattern, why in _SYMBOLS.items():
            if re.fullmatch(pattern, symbol):
                standard = "std::thread" if "thread" in symbol else "a file stream"
                raise _refuse(standard if symbol.startswith("_Z") else symbol, why)
        if _OPENMP.fullmatch(symbol) and offered is not None and symbol not in offered:
            modelled = (
                "parallel, for, simd, reduction, single, master, barrier, critical and atomic"
            )
            raise _refuse(f"The OpenMP feature behind {symbol}", f"the tracer models {modelled}")
