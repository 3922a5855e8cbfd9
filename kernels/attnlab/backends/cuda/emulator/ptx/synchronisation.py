"""Barriers and fences, and what the lanes of a warp exchange."""

from attnlab.backends.cuda.emulator.ptx.registers import NAMESPACE, Form, Instruction

_SHUFFLES = {"idx": "shuffle", "up": "shuffle_up", "down": "shuffle_down", "bfly": "shuffle_xor"}


def _words(instruction: Instruction, names: list[str]) -> list[str]:
    return [instruction.registers.read(name, "u32") for name in names]


def _barrier(instruction: Instruction) -> str:
    number, count = [*_words(instruction, instruction.arguments), "0"][:2]
    return (
        f"attnlab_cuda_named_barrier({number}, {count}, "
        f"{int('arrive' not in instruction.qualifiers)}, 0);"
    )


def _voting_barrier(instruction: Instruction) -> str:
    registers, (target, *names, predicate) = instruction.registers, instruction.arguments
    number, count = [*_words(instruction, names), "0"][:2]
    negation = "!" * ("and" in instruction.qualifiers)  # all agree if none disagrees
    vote = negation + registers.read(predicate, "pred")
    call = f"{negation}attnlab_cuda_named_barrier({number}, {count}, 1, {vote})"
    return registers.write(target, instruction.type, call)


def _mbarrier(instruction: Instruction, position: int) -> str:
    return instruction.registers.pointer(instruction.arguments[position], instruction.qualifiers)


def _init(instruction: Instruction) -> str:
    (count,) = _words(instruction, instruction.arguments[1:])
    return f"attnlab_cuda_mbarrier_init({_mbarrier(instruction, 0)}, {count});"


def _arrive(instruction: Instruction) -> str:
    count = [*_words(instruction, instruction.arguments[2:]), "1"][0]
    drops = int("arrive_drop" in instruction.qualifiers)
    call = f"attnlab_cuda_mbarrier_arrive({_mbarrier(instruction, 1)}, {count}, {drops})"
    return instruction.registers.write(instruction.arguments[0], "b64", call)


def _test_wait(instruction: Instruction) -> str:
    registers, (target, _, phase) = instruction.registers, instruction.arguments
    phase = registers.read(phase, "u32" if "parity" in instruction.qualifiers else "b64")
    return registers.write(
        target, "pred", f"attnlab_cuda_mbarrier_wait({_mbarrier(instruction, 1)}, {phase}, 1)"
    )


def _arrive_after_copies(instruction: Instruction) -> str:
    """Without .noinc it adds an arrival to those expected, and so the two cancel."""
    barrier = _mbarrier(instruction, 0)
    arrival = f" attnlab_cuda_mbarrier_arrive({barrier}, 1, 0);" * (
        "noinc" in instruction.qualifiers
    )
    return f"attnlab_cuda_mbarrier_tie_copies({barrier});{arrival}"


def _fence(instruction: Instruction) -> str:
    return f"attnlab_cuda_fence({int('cta' not in instruction.qualifiers)});"


def _shuffle(instruction: Instruction) -> str:
    registers, (targets, *sources) = instruction.registers, instruction.arguments
    operation = f"{NAMESPACE}WarpOp::{_SHUFFLES[instruction.first_of(*_SHUFFLES)]}"
    values = ", ".join(registers.read(name, "b32") for name in sources)
    value, _, in_range = map(str.strip, targets.partition("|"))
    text = registers.write_all(
        f"{NAMESPACE}shuffle({operation}, {values})", [(value, "attnlab_got.r0")], "b32"
    )
    return text + registers.write(in_range or "_", "pred", "attnlab_got.r1")


def _vote(instruction: Instruction) -> str:
    registers, (target, vote, mask) = instruction.registers, instruction.arguments
    function = f"__{instruction.first_of('all', 'any', 'uni', 'ballot')}_sync"
    call = f"{function}({registers.read(mask, 'b32')}, {registers.read(vote, 'pred')})"
    return registers.write(target, instruction.type, call)


def _across_warp(instruction: Instruction) -> str:
    registers, (target, value, mask) = instruction.registers, instruction.arguments
    is_match = instruction.qualifiers[0] == "match"
    function = "__match_any_sync" if is_match else f"__reduce_{instruction.qualifiers[2]}_sync"
    call = f"{function}({registers.read(mask, 'b32')}, {registers.read(value, instruction.type)})"
    return registers.write(target, "b32", call)


_BAR, _ALIGNED = r"(bar|barrier)(\.cta)?", r"(\.aligned)?"
_MBARRIER = r"(\.(release|acquire|cta|shared))*\.b64"

FORMS = [
    Form(rf"{_BAR}\.sync{_ALIGNED}", (1, 2), _barrier),
    Form(rf"{_BAR}\.arrive{_ALIGNED}", (2,), _barrier),
    Form(rf"{_BAR}\.red\.(popc{_ALIGNED}\.u32|(and|or){_ALIGNED}\.pred)", (3, 4), _voting_barrier),
    Form(r"bar\.warp\.sync", (1,), lambda it: f"__syncwarp({_words(it, it.arguments)[0]});"),
    Form(rf"mbarrier\.init{_MBARRIER}", (2,), _init),
    Form(rf"mbarrier\.inval{_MBARRIER}", (1,), lambda _: ""),
    Form(rf"mbarrier\.arrive(_drop)?{_MBARRIER}", (2,), _arrive),
    Form(rf"mbarrier\.arrive(_drop)?\.noComplete{_MBARRIER}", (3,), _arrive),
    Form(rf"mbarrier\.test_wait(\.parity)?{_MBARRIER}", (3,), _test_wait),
    Form(rf"cp\.async\.mbarrier\.arrive(\.noinc)?{_MBARRIER}", (1,), _arrive_after_copies),
    Form(r"membar\.(cta|gl|sys)|fence(\.sc|\.acq_rel)?\.(cta|gpu|sys)", (0,), _fence),
    Form(r"shfl\.sync\.(idx|up|down|bfly)\.b32", (5,), _shuffle),
    Form(r"vote\.sync\.((all|any|uni)\.pred|ballot\.b32)", (3,), _vote),
    Form(
        r"match\.any\.sync\.b(32|64)|redux\.sync\.((add|min|max)\.[us]|(and|or|xor)\.b)32",
        (3,),
        _across_warp,
    ),
    Form(
        r"activemask\.b32",
        (1,),
        lambda it: it.registers.write(it.arguments[0], "b32", "__activemask()"),
    ),
    Form(r"nanosleep\.u32", (1,), lambda _: ""),
    Form("trap", (0,), lambda _: "__trap();"),
]
