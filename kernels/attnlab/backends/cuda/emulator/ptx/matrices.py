"""mma, ldmatrix and movmatrix."""

import re
from itertools import permutations

from attnlab.backends.cuda.emulator.ptx.registers import NAMESPACE, Form, Instruction, vector, width


def _words(instruction: Instruction, text: str, kind: str, elements: int) -> list[str]:
    """A lane's part of a matrix of so many elements, as 32-bit words."""
    registers, bits = instruction.registers, elements // 32 * width(kind)
    if kind == "f64":
        doubles = (registers.read(name, "b64") for name in vector(text, bits // 64))
        return [f"uint32_t({double} >> {shift})" for double in doubles for shift in (0, 32)]
    letters = "rf" if kind == "tf32" else "r"
    return [registers.read(name, "b32", letters=letters) for name in vector(text, bits // 32)]


def _mma(instruction: Instruction) -> str:
    registers, (d, a, b, c) = instruction.registers, instruction.arguments
    rows, _, depth = map(int, re.findall(r"\d+", instruction.qualifiers[3]))
    sums, a_type, b_type, _ = instruction.qualifiers[-4:]
    operands = [*_words(instruction, a, a_type, rows * depth), *["0"] * 3][:4]
    operands += [*_words(instruction, b, b_type, depth * 8), "0"][:2]
    if sums == "f32":
        operands += [registers.read(name, "f32") for name in vector(c, 4)]
    else:
        words = [*_words(instruction, c, sums, rows * 8), "0", "0"][:4]
        operands += [f"{NAMESPACE}bits_as<float, uint32_t>({word})" for word in words]
    types = ", ".join(f"{NAMESPACE}Element::{kind}" for kind in (a_type, b_type, sums))
    call = f"attnlab_cuda_ptx_mma({{{types}, {rows}, {depth}}}, {', '.join(operands)})"
    kind, results = "f32", [f"attnlab_got.r{n}" for n in range(4)]
    if sums == "f64":
        bits = [f"{NAMESPACE}bits_as<uint64_t>({result})" for result in results]
        kind, results = "b64", [f"{bits[n]} | {bits[n + 1]} << 32" for n in (0, 2)]
    names = vector(d, rows * 8 // 32 * width(sums) // width(kind))
    return registers.write_all(call, zip(names, results, strict=False), kind)


def _ldmatrix(instruction: Instruction) -> str:
    registers, (targets, source) = instruction.registers, instruction.arguments
    count = int(instruction.first_of("x1", "x2", "x4")[1])
    if "shared" in instruction.qualifiers:
        address = registers.address(source)
    else:
        address = f"attnlab_cuda_ptx_to_shared((void*){registers.address(source, 'l')})"
    call = (
        f"attnlab_cuda_ptx_ldmatrix({address}, {count}, {int('trans' in instruction.qualifiers)})"
    )
    parts = ((name, f"attnlab_got.r{n}") for n, name in enumerate(vector(targets, count)))
    return registers.write_all(call, parts, "b32")


def _movmatrix(instruction: Instruction) -> str:
    registers, (target, source) = instruction.registers, instruction.arguments
    return registers.write(target, "b32", f"{NAMESPACE}transposed({registers.read(source, 'b32')})")


_MMA = {
    "m16n8k(8|16)": r"f32\.f16\.f16\.f32|f32\.bf16\.bf16\.f32|f16\.f16\.f16\.f16",
    "m16n8k[48]": r"f32\.tf32\.tf32\.f32",
    "m8n8k4": r"f64\.f64\.f64\.f64",
    "m8n8k16|m16n8k(16|32)": r"s32\.[us]8\.[us]8\.s32",
}
# ptxas takes these in any order.
_LOADS = "|".join(
    map("".join, permutations([r"\.m8n8", r"\.x[124]", r"(\.trans)?", r"(\.shared)?"]))
)

FORMS = [
    *(
        Form(rf"mma\.sync\.aligned\.({shapes})\.row\.col\.({types})", (4,), _mma)
        for shapes, types in _MMA.items()
    ),
    Form(rf"ldmatrix\.sync\.aligned({_LOADS})\.b16", (2,), _ldmatrix),
    Form(r"movmatrix\.sync\.aligned\.m8n8\.trans\.b16", (2,), _movmatrix),
]
