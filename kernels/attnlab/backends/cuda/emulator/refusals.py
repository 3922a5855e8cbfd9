"""What the emulator does not model is refused by name, and so is what only nvcc would reject."""

import re
from collections.abc import Callable, Container, Iterator

from attnlab.backends.cuda.emulator.inline_asm import (
    ASM_WORDS,
    BadAsmError,
    UnsupportedAsmError,
    read_asm,
)
from attnlab.backends.cuda.emulator.libraries import LIBRARIES
from attnlab.backends.cuda.emulator.outline import Function, Outline
from attnlab.backends.cuda.emulator.ptx.statement import translated
from attnlab.backends.cuda.emulator.rewrite import starts_launch, statement_around
from attnlab.errors import CompileError, Location, RefusedError

Locate = Callable[[str, int], Location | None]  # from a file and a line

_LIST = "docs/emulator.md lists what it supports"
_REPLACEMENTS = {
    r"^(tex|surf)|Texture|Surface|Array|Channel|Resource": (
        "Use a plain pointer, and __ldg to read through the cache"
    ),
    r"Graph|Capture": "Launch the kernels on a stream, one after another",
    r"fp[468]": "Use half or __nv_bfloat16",
    r"[Cc]luster|wgmma|bulk|stmatrix|try_wait|expect_tx|elect|tensormap": (
        "It needs Hopper, and the emulated card is an A100. Use mma, ldmatrix, cp.async and "
        "mbarrier.test_wait"
    ),
    r"^Dynamic parallelism": "Make that launch or call from the host",
    r"^A second host thread": "Make the calls from one thread, on several streams",
    r"^A barrier object": "Put it in shared memory, or use grid_group::sync",
    r"^cudaLaunchKernel": "Launch with <<< >>>, or from the file that defines the kernel",
    r"asm": "Write that step in CUDA C++",
    r"": "Write that step with what it has, or build the program with nvcc and run it on a GPU",
}
_UNDECLARED = re.compile(
    r"^.*(?:not declared|undeclared|unknown type|does not name|depend on a te"
    r"|not a member of|no member named|no type named|no template named|not been declared).*",
    re.M,
)
_CUDA_NAME = re.compile(
    r"'((?:cuda|cu|CU)[A-Z_a-z]\w*|__\w+|atomic[A-Z]\w*|tex\w+|surf\w+|erfc?(inv|x)f?|r?norm\w+)'"
)
_CUDA_NAMESPACE = re.compile(r"'(cooperative_groups|cg|nvcuda|cuda)\b")
_MASKLESS = ("__shfl", "__shfl_up", "__shfl_down", "__shfl_xor", "__ballot", "__any", "__all")
_HOST_ONLY = ("throw", "try", "rand")
_HOST_LIBRARY = ("vector", "string", "cout", "cerr", "sort", "map", "function")
_HOST_THREADS = re.compile(r"pthread_create|thrd_create|_ZNSt6thread15_M_start_thread\w*|v?fork")


def _replacement(what: str) -> str:
    return next(text for pattern, text in _REPLACEMENTS.items() if re.search(pattern, what))


def unsupported(what: str, where: object = None) -> RefusedError:
    is_its = (
        each
        for each in LIBRARIES
        if what.partition("::")[0] in each.namespaces
        or (each.prefixes and re.match(each.prefixes, what))
    )
    library = next(is_its, None)
    subject = f"{what}, of {library.name}," if library else what
    replacement = library.replacement if library else _replacement(what)
    place = f"\n  {where}" if where else ""
    return RefusedError(
        f"{subject} is not supported by the emulator. {replacement}. {_LIST}.{place}"
    )


def name_the_unknown(error: CompileError) -> CompileError:
    """Most of CUDA that is missing here shows as a name that the compiler has never seen."""
    if "not supported by the emulator" in str(error):
        return RefusedError(str(error))
    for line in _UNDECLARED.findall(str(error)):
        line = line.partition("did you mean")[0]
        is_member = _CUDA_NAMESPACE.search(line)
        if name := re.search(r"'(\w+)'", line) if is_member else _CUDA_NAME.search(line):
            if name[1] in _MASKLESS:
                advice = f"Use {name[1]}_sync, whose first argument is a mask of lanes"
                return CompileError(f"{error}\nCUDA no longer has {name[1]}. {advice}.")
            reason = (
                f"{name[1]} is misspelt, lacks its #include, or is not supported by the emulator"
            )
            return RefusedError(f"{reason}. {_replacement(name[1])}. {_LIST}.\n{error}")
    return error


def refusing_threads(assembly: str) -> str:
    """A program's shared header may start threads in a helper that it never calls."""
    return re.sub(
        rf"^(\t[a-z]\w*\t[^\n\"]*?\b_?)(?:{_HOST_THREADS.pattern})\b",
        r"\1attnlab_cuda_refuse_thread",
        assembly,
        flags=re.MULTILINE,
    )


def check_outline(outline: Outline, locate: Locate) -> None:
    tokens = outline.tokens
    owners, own = outline.owners(), {function.name for function in outline.functions}

    def where(at: int) -> Location | None:
        return locate(tokens.all[at].file, tokens.all[at].line)

    for at in range(len(tokens.words)):
        on_device = at in owners and owners[at].on_device
        if feature := _unsupported_at(outline, at, on_device, own):
            raise unsupported(feature, where(at))
    for at in (at for at, word in enumerate(tokens.words) if word == "__shared__"):
        if "=" in map(tokens.word, outline.top_level(statement_around(tokens, at))):
            advice = "Let the threads write it, and then call __syncthreads()."
            raise CompileError(
                f"A __shared__ variable cannot have an initial value. {advice}\n  {where(at)}"
            )
    for at, problem in _wrong_side(outline):
        raise CompileError(f"{problem} nvcc would reject this.\n  {where(at)}")


def check_asm(outline: Outline, locate: Locate) -> None:
    """Every asm statement must be PTX that can be emulated, so that none reaches the compiler."""
    tokens, owners = outline.tokens, outline.owners()
    for at in (at for at, word in enumerate(tokens.words) if word in ASM_WORDS):
        where = locate(tokens.all[at].file, tokens.all[at].line)
        if at not in owners or not owners[at].on_device:
            raise unsupported("Assembly (asm) outside device code", where)
        try:
            translated(read_asm(tokens, at))
        except UnsupportedAsmError as error:
            raise unsupported(f"{error}, in an asm statement,", where) from None
        except BadAsmError as error:
            raise CompileError(f"{error}\n  {where}") from None


def _unsupported_at(outline: Outline, at: int, on_device: bool, own: Container[str]) -> str:
    tokens = outline.tokens
    word = tokens.words[at]
    if word == "__cluster_dims__":
        return "A thread block cluster (__cluster_dims__)"
    is_call = tokens.word(at + 1) == "(" and tokens.word(at - 1) not in (".", "->")
    if on_device and (
        starts_launch(tokens, at) or (is_call and re.match("cuda[A-Z]", word) and word not in own)
    ):
        return "Dynamic parallelism (a launch or a runtime call inside a kernel)"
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
