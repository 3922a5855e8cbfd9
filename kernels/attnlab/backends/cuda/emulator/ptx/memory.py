"""Loads, stores, atomics, cp.async and address conversions."""

from attnlab.backends.cuda.emulator.inline_asm import BadAsmError
from attnlab.backends.cuda.emulator.ptx.registers import (
    NAMESPACE,
    Form,
    Instruction,
    c_type,
    vector,
)

_TYPE = r"\.([usb](8|16|32|64)|f32|f64)"
_SCOPE = r"\.(cta|gpu|sys)"
_HINT = r"\.(ca|cg|cs|lu|cv|wb|wt|nc|L[12]::(evict_\w+|no_allocate|\d+B))"
_PLAIN = rf"(\.(weak|volatile|global|shared|v2|v4)|{_HINT})*"
_ORDERED = rf"(\.(relaxed|acquire|release|acq_rel|global|shared)|{_SCOPE})*"
_ATOMICS = {
    name.lower(): name
    for name in ("Add", "Min", "Max", "And", "Or", "Xor", "Inc", "Dec", "Exch", "CAS")
}


def _names(instruction: Instruction, text: str) -> list[str]:
    count = int(instruction.first_of("v2", "v4")[1:] or 1)
    return vector(text, count) if count > 1 or text[0] == "{" else [text]


def _load(instruction: Instruction) -> str:
    registers, kind, (target, source) = (
        instruction.registers,
        instruction.type,
        instruction.arguments,
    )
    names, pointer = _names(instruction, target), registers.pointer(source, instruction.qualifiers)
    call = f"{NAMESPACE}Vector<{c_type(kind)}, {len(names)}>::load({pointer})"
    return registers.write_all(
        call, ((x, f"attnlab_got.at[{n}]") for n, x in enumerate(names)), kind
    )


def _store(instruction: Instruction) -> str:
    registers, kind, (target, source) = (
        instruction.registers,
        instruction.type,
        instruction.arguments,
    )
    values = [registers.read(name, kind, wider=True) for name in _names(instruction, source)]
    whole = f"{NAMESPACE}Vector<{c_type(kind)}, {len(values)}>{{{{{', '.join(values)}}}}}"
    return f"{whole}.store({registers.pointer(target, instruction.qualifiers)});"


def _release(instruction: Instruction) -> str:
    across_blocks = int("cta" not in instruction.qualifiers)
    return f"attnlab_cuda_fence({across_blocks}); " * bool(
        instruction.first_of("release", "acq_rel")
    )


def _typed_pointer(instruction: Instruction, text: str) -> tuple[str, str]:
    """The atomics take long long, which int64_t need not be."""
    name = (
        c_type(instruction.type)
        .replace("uint64_t", "unsigned long long")
        .replace("int64_t", "long long")
    )
    return name, f"({name}*){instruction.registers.pointer(text, instruction.qualifiers)}"


def _ordered_load(instruction: Instruction) -> str:
    target, source = instruction.arguments
    call = f"{NAMESPACE}atomic_load({_typed_pointer(instruction, source)[1]})"
    return instruction.registers.write(target, instruction.type, call, wider=True)


def _ordered_store(instruction: Instruction) -> str:
    name, pointer = _typed_pointer(instruction, instruction.arguments[0])
    value = instruction.registers.read(instruction.arguments[1], instruction.type, wider=True)
    store = (
        f"attnlab_cuda_atomic_only_stores(); {NAMESPACE}atomic_exchange<{name}>({pointer}, "
        f"{value});"
    )
    return _release(instruction) + store


def _atomic(instruction: Instruction) -> str:
    registers, kind = instruction.registers, instruction.type
    returns = instruction.qualifiers[0] == "atom"
    target, place, *sources = instruction.arguments if returns else ["_", *instruction.arguments]
    name, pointer = _typed_pointer(instruction, place)
    values = ", ".join(f"({name}){registers.read(source, kind)}" for source in sources)
    call = f"atomic{_ATOMICS[instruction.first_of(*_ATOMICS)]}({pointer}, {values})"
    unused = "attnlab_cuda_result_unused(); " * (target == "_")
    return _release(instruction) + unused + registers.write(target, kind, call)


def _copy(instruction: Instruction) -> str:
    registers, (to, source, size, *rest) = instruction.registers, instruction.arguments
    least = 16 if "cg" in instruction.qualifiers else 4
    if size.isdigit() and (int(size) not in (4, 8, 16) or int(size) < least):
        raise BadAsmError(f"cp.async.cg copies 16 bytes, and cp.async.ca 4, 8 or 16; not {size}.")
    # A size that is an operand is checked as it runs: nvcc drops a branch that is never taken.
    size = source_size = registers.constant(size)
    if rest and registers.letters.get(rest[0].lstrip("! ")) == "p":
        source_size = f"{registers.read(rest[0], 'pred')} ? 0 : {size}"
    elif rest:
        source_size = registers.read(rest[0], "u32")
    addresses = f"{registers.address(to)}, {registers.address(source, 'l')}"
    return f"attnlab_cuda_ptx_copy({addresses}, {size}, {source_size}, {least});"


def _wait(instruction: Instruction) -> str:
    return f"attnlab_cuda_ptx_wait({instruction.registers.constant(instruction.arguments[0])});"


def _convert_address(instruction: Instruction) -> str:
    registers, (target, source) = instruction.registers, instruction.arguments
    address = registers.read(source, "u64")
    if instruction.qualifiers[1:3] == ["to", "shared"]:
        address = f"attnlab_cuda_ptx_to_shared((void*){address})"
    elif "shared" in instruction.qualifiers:
        address = f"attnlab_cuda_ptx_from_shared({address})"
    return registers.write(target, "u64", address)


_UPDATE = rf"{_ORDERED}\.(add|min|max|and|or|xor|inc|dec|exch){_ORDERED}\.([usb](32|64)|f32|f64)"

FORMS = [
    Form(rf"ldu?{_PLAIN}{_TYPE}", (2,), _load),
    Form(rf"st{_PLAIN}{_TYPE}", (2,), _store),
    Form(rf"ld{_ORDERED}{_TYPE}", (2,), _ordered_load),
    Form(rf"st{_ORDERED}{_TYPE}", (2,), _ordered_store),
    Form(f"atom{_UPDATE}", (3,), _atomic),
    Form(rf"atom{_ORDERED}\.cas{_ORDERED}\.b(16|32|64)", (4,), _atomic),
    Form(f"red{_UPDATE}", (2,), _atomic),
    Form(r"cp\.async\.c[ag]\.shared\.global(\.L2::(64|128|256)B)?", (3, 4), _copy),
    Form(r"cp\.async\.commit_group", (0,), lambda _: "attnlab_cuda_ptx_commit();"),
    Form(r"cp\.async\.wait_group", (1,), _wait),
    Form(
        r"cp\.async\.wait_all",
        (0,),
        lambda _: "attnlab_cuda_ptx_commit(); attnlab_cuda_ptx_wait(0);",
    ),
    Form(r"cvta(\.to)?\.(shared|global)\.u64", (2,), _convert_address),
    Form(
        r"createpolicy\.fractional(\.L2::\w+)+\.b64",
        (1, 2),
        lambda it: it.registers.write(it.arguments[0], "b64", "0"),
    ),
    Form(r"prefetchu?(\.global)?\.L[12](::\w+)?", (1,), lambda _: ""),
]
