"""What the emulator does not model is refused by name, and so is what only nvcc would reject."""

import re
from collections.abc import Callable, Iterator, Set

from attnlab.backends.cuda.emulator.inline_asm import (
    ASM_WORDS,
    BadAsmError,
    UnsupportedAsmError,
    read_asm,
)
from attnlab.backends.cuda.emulator.outline import Function, Outline
from attnlab.backends.cuda.emulator.ptx import translated
from attnlab.backends.cuda.emulator.rewrite import starts_launch, statement_around
from attnlab.building.source import code_only
from attnlab.errors import CompileError, Location, RefusedError

Locate = Callable[[str, int], Location | None]  # from a file and a line

_LIST = "docs/emulator.md lists what it supports"
_LIBRARIES = re.compile(
    r'^[ \t]*#[ \t]*include[ \t]*[<"](?P<header>(?:thrust|cub|cuda|cutlass|cute|torch|ATen|c10'
    r"|nvtx3|cooperative_groups)/.*?|(?:cooperative_groups|mma|nccl|nvrtc|cu(?:blas|dnn|fft|rand"
    r'|solver|sparse|Complex)\w*|cuda_(?!runtime|fp16|bf16)\w+)\.h)[>"]',
    re.MULTILINE,
)
_UNDECLARED = re.compile(
    r"^.*(?:not declared|undeclared|unknown type|does not name|depend on a te).*", re.M
)
_CUDA_NAME = re.compile(
    r"'((?:cuda|cu|CU)[A-Z_a-z]\w*|__\w+|atomic[A-Z]\w*|tex\w+|surf\w+|erfc?(inv|x)f?|r?norm\w+)'"
)
_MASKLESS = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__ballot", "__any", "__all")
_ANYWHERE = {
    ("__cluster_dims__",): "A thread block cluster (__cluster_dims__)",
}
_ON_DEVICE = {
    ("malloc", "free", "new", "delete"): "Allocating memory in a kernel ({word})",
    ("clock", "clock64"): "A GPU's clock ({word})",
}
_HOST_ONLY = ("throw", "try", "rand")
_HOST_LIBRARY = ("vector", "string", "cout", "cerr", "sort", "map", "function")
_HOST_THREADS = re.compile(r"pthread_create|thrd_create|_ZNSt\w*6thread\w*|v?fork")


def _unsupported(what: str, where: object = None) -> RefusedError:
    place = f"\n  {where}" if where else ""
    return RefusedError(f"{what} is not supported by the emulator: {_LIST}.{place}")


def check_includes(text: str, name: str, first_line: int = 1) -> None:
    """Before the preprocessor, which might find a real toolkit's headers."""
    code = code_only(text).split("\n")
    for found in _LIBRARIES.finditer(text):
        line = text.count("\n", 0, found.start())
        if "include" in code[line]:
            place = Location(name, first_line + line, found[0].strip())
            raise _unsupported(f"The header {found['header']}", place)


def name_the_unknown(error: CompileError) -> CompileError:
    """Most of CUDA that is missing here shows as a name that the compiler has never seen."""
    if header := re.search(r"fatal error: '?([\w./]+)'?(: No such| file not)", str(error)):
        is_cudas = _LIBRARIES.match(f"#include <{header[1]}>")
        return _unsupported(f"The header {header[1]}", error) if is_cudas else error
    for line in _UNDECLARED.findall(str(error)):
        if name := _CUDA_NAME.search(line.partition("did you mean")[0]):
            if name[1] in _MASKLESS:
                advice = f"Use {name[1]}_sync, whose first argument is a mask of lanes"
                return CompileError(f"{error}\nCUDA no longer has {name[1]}. {advice}.")
            reason = (
                f"{name[1]} is misspelt, lacks its #include, or is not supported by the emulator"
            )
            return RefusedError(f"{reason}: {_LIST}.\n{error}")
    return error


def check_symbols(needed: Set[str]) -> None:
    if any(_HOST_THREADS.fullmatch(symbol) for symbol in needed):
        raise _unsupported("A second host thread or process (std::thread, pthread_create, fork)")


def check_outline(outline: Outline, locate: Locate) -> None:
    tokens = outline.tokens
    owners = outline.owners()

    def where(at: int) -> Location | None:
        return locate(tokens.all[at].file, tokens.all[at].line)

    for at in range(len(tokens.words)):
        on_device = at in owners and owners[at].on_device
        if feature := _unsupported_at(outline, at, on_device):
            raise _unsupported(feature, where(at))
    for function in outline.functions:
        if function.is_kernel:
            parameters = outline.top_level(function.parameters)
            if reference := next((at for at in parameters if tokens.words[at] == "&"), None):
                problem = "A kernel's parameter cannot be a reference: it would refer to the host."
                raise CompileError(f"{problem} Pass a value or a pointer.\n  {where(reference)}")
    for at in (at for at, word in enumerate(tokens.words) if word == "__shared__"):
        if "=" in map(tokens.word, outline.top_level(statement_around(tokens, at))):
            advice = "Let the threads write it, and then call __syncthreads()."
            raise CompileError(
                f"A __shared__ variable cannot have an initial value. {advice}\n  {where(at)}"
            )
    for declaration in outline.variables:
        if tokens.words[declaration.start] == "template":
            raise _unsupported("A variable template in device memory", where(declaration.start))
    for at, problem in _wrong_side(outline):
        raise CompileError(f"{problem} nvcc would reject this.\n  {where(at)}")


def check_asm(outline: Outline, locate: Locate) -> None:
    """Every asm statement must be PTX that can be emulated, so that none reaches the compiler."""
    tokens, owners = outline.tokens, outline.owners()
    for at in (at for at, word in enumerate(tokens.words) if word in ASM_WORDS):
        where = locate(tokens.all[at].file, tokens.all[at].line)
        if at not in owners or not owners[at].on_device:
            raise _unsupported("Assembly (asm) outside device code", where)
        try:
            translated(read_asm(tokens, at))
        except UnsupportedAsmError as error:
            raise _unsupported(f"{error}, in an asm statement,", where) from None
        except BadAsmError as error:
            raise CompileError(f"{error}\n  {where}") from None


def _unsupported_at(outline: Outline, at: int, on_device: bool) -> str:
    tokens = outline.tokens
    word = tokens.words[at]
    if tokens.word(at - 1) in (".", "->") or tokens.words[at - 1 : at + 1] == ["=", "delete"]:
        return ""
    for words, feature in (_ANYWHERE | _ON_DEVICE if on_device else _ANYWHERE).items():
        if word in words and (word in ("new", "delete") or tokens.word(at + 1) not in "=,;)["):
            return feature.format(word=word)
    if not on_device:
        return ""
    if starts_launch(tokens, at) or (re.match("cuda[A-Z]", word) and tokens.word(at + 1) == "("):
        return "Dynamic parallelism (a launch or a runtime call inside a kernel)"
    allowed = {"const", "constexpr", "__shared__"}
    if word == "static" and not allowed & set(tokens.words[at - 1 : at + 4]):
        return "A static variable in a kernel (use a __device__ variable outside it)"
    return ""


def _wrong_side(outline: Outline) -> Iterator[tuple[int, str]]:
    tokens = outline.tokens
    definitions: dict[str, list[Function]] = {}
    for function in outline.functions:
        definitions.setdefault(function.name, []).append(function)
    for at, caller in outline.owners().items():
        word, before = tokens.words[at], tokens.word(at - 1)
        if caller.on_host == caller.on_device or before in (".", "->"):
            continue
        in_std = before == "::" and tokens.word(at - 2) == "std"
        is_keyword_or_call = word in _HOST_ONLY[:2] or tokens.word(at + 1) == "("
        if caller.on_device and in_std and word in _HOST_LIBRARY:
            yield at, f"std::{word} does not exist on the device."
        if (
            caller.on_device
            and word in _HOST_ONLY
            and word not in definitions
            and is_keyword_or_call
        ):
            yield at, f"{word} does not exist on the device."
        callees = definitions.get(word, [])
        if not callees or in_std or not _is_call(outline, at, caller):
            continue
        if any(f.is_member or f.is_kernel or "constexpr" in f.specifiers for f in callees):
            continue
        if any(f.on_device if caller.on_device else f.on_host for f in callees):
            continue
        if tokens.library_mentions(word):  # it may be another function of the same name
            continue
        if caller.on_device:
            yield at, f"{word} is a host function, so a kernel cannot call it. Mark it __device__."
        else:
            advice = "Mark it __host__ __device__."
            yield at, f"{word} is a __device__ function, so the host cannot call it. {advice}"


def _is_call(outline: Outline, at: int, caller: Function) -> bool:
    """False wherever the name may be a local variable's."""
    tokens = outline.tokens
    uses = [n for n in (*caller.head, *caller.body) if tokens.words[n] == tokens.words[at]]
    return all(
        tokens.word(n + 1) in ("(", "<")
        and (not tokens.word(n - 1).isidentifier() or tokens.word(n - 1) in ("return", "else"))
        for n in uses
    )
