"""The instructions that compute in registers. The approximate ones are exact here."""

import re
from functools import partial

from attnlab.backends.cuda.emulator.ptx.registers import (
    BITS,
    INTEGER,
    NAMESPACE,
    NARROW,
    REAL,
    Form,
    Instruction,
    c_type,
    vector,
    width,
)

_FLOAT = rf"(\.rn)?(\.ftz)?(\.sat)?\.({REAL}|{NARROW})"
_APPROXIMATE = rf"\.(approx|rn|full)(\.ftz)?\.({REAL}|{NARROW})"
_COMPARISONS = {"eq": "==", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_ROUNDINGS = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def _widened(bits: str, kind: str) -> str:
    return f"attnlab_cuda_widen_{'bfloat16' if kind[0] == 'b' else 'half'}({bits})"


def _narrowed(value: str, kind: str) -> str:
    return f"uint32_t{{attnlab_cuda_narrow({value}, {8 if kind[0] == 'b' else 5})}}"


def _finished(value: str, instruction: Instruction, kind: str) -> str:
    if "sat" in instruction.qualifiers:
        value = f"fmin(fmax({value}, 0), 1)"
    if "relu" in instruction.qualifiers:
        value = f"fmax({value}, 0)"
    if re.fullmatch(NARROW, kind):
        return _narrowed(value, kind)
    return (
        f"{NAMESPACE}flushed({value})"
        if "ftz" in instruction.qualifiers and kind == "f32"
        else value
    )


def _compute(formula: str, kinds: str, instruction: Instruction) -> str:
    """`kinds` has a letter for the result and each input: T is its type, W twice as wide, u u32."""
    registers, kind = instruction.registers, instruction.type
    result, *inputs = (
        {"T": kind, "u": "u32", "p": "pred"}.get(letter) or f"{kind[0]}{2 * width(kind)}"
        for letter in kinds
    )
    target, *sources = instruction.arguments
    values = [f"({registers.read(*pair)})" for pair in zip(sources, inputs, strict=True)]
    if not re.fullmatch(NARROW, kind):
        wide = "__int128" if kind[0] == "s" else "unsigned __int128"
        bits = 1 if kind == "pred" else width(kind)
        value = formula.format(*values, wide=wide, bits=bits)
        return registers.write(target, result, _finished(value, instruction, result))
    halves = (
        formula.format(*(f"double({_widened(f'{x} >> {shift}', kind)})" for x in values))
        for shift in range(0, width(kind), 16)
    )
    packed = (f"{_finished(half, instruction, kind)} << {16 * n}" for n, half in enumerate(halves))
    return registers.write(target, result, " | ".join(packed))


def _form(pattern: str, formula: str, kinds: str = "") -> Form:
    kinds = kinds or "T" * (2 + max(map(int, re.findall(r"\{(\d)\}", formula))))
    return Form(pattern, (len(kinds),), partial(_compute, formula, kinds))


def _move(instruction: Instruction) -> str:
    """With braces on one side, it packs or unpacks."""
    registers, kind, (target, source) = (
        instruction.registers,
        instruction.type,
        instruction.arguments,
    )
    if "{" not in (target[0], source[0]):
        return registers.write(target, kind, registers.read(source, kind))
    listed = target if target[0] == "{" else source
    names = vector(listed, listed.count(",") + 1)
    bits = width(kind) // len(names)
    if listed is target:
        parts = ((name, f"attnlab_got >> {bits * n}") for n, name in enumerate(names))
        return registers.write_all(registers.read(source, kind), parts, f"b{bits}")
    values = (registers.read(name, f"b{bits}", wider=bits == 8) for name in names)
    return registers.write(
        target, kind, " | ".join(f"(uint64_t){x} << {bits * n}" for n, x in enumerate(values))
    )


def _compare(instruction: Instruction) -> str:
    registers, kind, test = instruction.registers, instruction.type, instruction.qualifiers[1]
    targets, *sources = instruction.arguments
    a, b = (registers.read(name, kind) for name in sources[:2])
    if re.fullmatch(NARROW, kind):
        a, b = _widened(a, kind), _widened(b, kind)
    unordered = f"({a} != {a} || {b} != {b})" if "f" in kind else "false"
    tests = {name: f"{a} {sign} {b}" for name, sign in _COMPARISONS.items()}
    tests |= {"ne": f"{a} != {b} && !{unordered}", "nan": unordered, "num": f"!{unordered}"}
    result = tests.get(test) or f"({tests[test[:-1]]}) || {unordered}"
    joined = ""
    if combination := instruction.first_of("and", "or", "xor"):
        joined = f" {combination} {registers.read(sources[-1], 'pred')}"
    outcomes = (f"attnlab_got{joined}", f"!attnlab_got{joined}")
    parts = zip(map(str.strip, targets.split("|")), outcomes, strict=False)
    return registers.write_all(f"bool({result})", parts, "pred")


def _convert(instruction: Instruction) -> str:
    registers, (to, kind) = instruction.registers, instruction.qualifiers[-2:]
    target, *sources = instruction.arguments
    values = [registers.read(name, kind, wider=True) for name in sources]
    if re.fullmatch(NARROW, kind):
        values = [_widened(values[0], kind)]
    if rounding := instruction.first_of(*_ROUNDINGS):
        values = [f"{_ROUNDINGS[rounding]}({values[0]})"]
    if to == "tf32":
        value = f"{NAMESPACE}to_tf32({values[0]})"
    elif "f" in to:  # of two, the first takes the upper half
        value = " << 16 | ".join(_finished(x, instruction, to) for x in values)
    elif "f" in kind or "sat" in instruction.qualifiers:
        value = f"{NAMESPACE}saturated<{c_type(to)}>({values[0]})"
    else:
        value = values[0]
    return registers.write(target, to, value, wider=True)


_WHOLE = r"[us](8|16|32|64)"
_FLAGS = r"(\.ftz|\.sat|\.relu)*"
_TEST = r"(eq|ne|lt|le|gt|ge)u?|lo|ls|hi|hs|num|nan"

FORMS = [
    Form(rf"mov\.({INTEGER}|{BITS}|{REAL}|pred)", (2,), _move),
    *(
        _form(rf"{name}(\.{INTEGER}|{_FLOAT})", formula)
        for name, formula in (("add", "{0} + {1}"), ("sub", "{0} - {1}"), ("neg", "-{0}"))
    ),
    _form(rf"mul(\.lo\.{INTEGER}|{_FLOAT})", "{0} * {1}"),
    _form(rf"mul\.hi\.{INTEGER}", "({wide}){0} * {1} >> {bits}"),
    _form(r"mul\.wide\.[us](16|32)", "({wide}){0} * {1}", "WTT"),
    _form(rf"mad\.lo\.{INTEGER}", "{0} * {1} + {2}"),
    _form(rf"mad\.hi\.{INTEGER}", "(({wide}){0} * {1} >> {bits}) + {2}"),
    _form(r"mad\.wide\.[us](16|32)", "({wide}){0} * {1} + {2}", "WTTW"),
    _form(rf"(fma|mad)\.rn{_FLAGS}\.({REAL}|{NARROW})", "::std::fma({0}, {1}, {2})"),
    _form(rf"div(\.{INTEGER}|{_APPROXIMATE})", "{0} / {1}"),
    _form(rf"rem\.{INTEGER}", "{0} % {1}"),
    _form(rf"abs\.{INTEGER}", "{0} < 0 ? -{0} : {0}"),
    _form(rf"min\.{INTEGER}", "{0} < {1} ? {0} : {1}"),
    _form(rf"max\.{INTEGER}", "{0} > {1} ? {0} : {1}"),
    _form(rf"abs{_FLOAT}", "::std::fabs({0})"),
    _form(rf"min{_FLOAT}", "::std::fmin({0}, {1})"),
    _form(rf"max{_FLOAT}", "::std::fmax({0}, {1})"),
    *(
        _form(name + _APPROXIMATE, f"::std::{function}({{0}})")
        for name, function in (
            ("ex2", "exp2"),
            ("lg2", "log2"),
            *((f, f) for f in ("sqrt", "sin", "cos", "tanh")),
        )
    ),
    _form(f"rcp{_APPROXIMATE}", "1 / {0}"),
    _form(f"rsqrt{_APPROXIMATE}", "1 / ::std::sqrt({0})"),
    *(
        _form(rf"{name}\.({BITS}|pred)", f"{{0}} {sign} {{1}}")
        for name, sign in (("and", "&"), ("or", "|"), ("xor", "^"))
    ),
    _form(r"not\.pred", "!{0}"),
    _form(rf"not\.{BITS}", "~{0}"),
    _form(rf"shl\.{BITS}", NAMESPACE + "shift_left({0}, {1})", "TTu"),
    _form(rf"shr\.({BITS}|{INTEGER})", NAMESPACE + "shift_right({0}, {1})", "TTu"),
    _form(r"shf\.l\.wrap\.b32", "__funnelshift_l({0}, {1}, {2})"),
    _form(r"shf\.r\.wrap\.b32", "__funnelshift_r({0}, {1}, {2})"),
    _form(r"bfe\.[us](32|64)", NAMESPACE + "bit_field({0}, {1} & 255, {2} & 255)", "TTuu"),
    _form(r"bfi\.b(32|64)", NAMESPACE + "insert_bits({0}, {1}, {2} & 255, {3} & 255)", "TTTuu"),
    _form(r"popc\.b(32|64)", "__popcll({0})", "uT"),
    _form(r"clz\.b(32|64)", "__clzll({0}) + {bits} - 64", "uT"),
    _form(r"brev\.b(32|64)", "__brevll({0}) >> (64 - {bits})"),
    _form(r"lop3\.b32", NAMESPACE + "lop3({0}, {1}, {2}, {3})"),
    _form(r"prmt\.b32", NAMESPACE + "prmt({0}, {1}, {2})"),
    _form(r"dp4a\.([us]32)\.\1", "__dp4a({0}, {1}, {2})"),
    _form(rf"selp\.({INTEGER}|{BITS}|{REAL})", "{2} ? {0} : {1}", "TTTp"),
    Form(rf"setp\.({_TEST})(\.ftz)?\.({INTEGER}|{BITS}|{REAL}|b?f16)", (3,), _compare),
    Form(
        rf"setp\.({_TEST})\.(and|or|xor)(\.ftz)?\.({INTEGER}|{BITS}|{REAL}|b?f16)", (4,), _compare
    ),
    Form(rf"cvt(\.rn|\.r[nzmp]i)?{_FLAGS}(\.({_WHOLE}|{REAL}|b?f16)){{2}}", (2,), _convert),
    Form(r"cvt\.rna\.tf32\.f32", (2,), _convert),
    Form(r"cvt\.rn(\.relu)?\.b?f16x2\.f32", (3,), _convert),
]
