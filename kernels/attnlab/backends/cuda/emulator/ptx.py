"""Scheduler the PTX in an asm statement into calls of the emulator. docs/emulator.md lists it."""

import re
from collections.abc import Callable
from itertools import permutations

from attnlab.backends.cuda.emulator.inline_asm import AsmStatement, BadAsmError, UnsupportedAsmError

_TYPES = {
    "r": "a 32-bit integer",
    "l": "a 64-bit integer or a pointer",
    "h": "a 16-bit integer",
    "f": "a float",
    "d": "a double",
    "n": "an integer constant",
}
_INTEGER = re.compile(r"-?(0x[0-9a-fA-F]+|[1-9]\d*|0)")
_ARGUMENT = re.compile(r"\s*(\{[^{}]*\}|\[[^\[\]]*\]|[^,{}\[\]]+?)\s*(?:,(?=.)|$)")


class _Registers:
    """The statement's operands and its own .reg variables, as C++."""

    def __init__(self, statement: AsmStatement) -> None:
        self.operands = statement.operands
        self.letters = {f"%{n}": operand.letter for n, operand in enumerate(self.operands)}
        self.unset = {f"%{n}" for n, operand in enumerate(self.operands) if operand.access == "="}

    def declare(self, name: str, letter: str) -> str:
        self.letters[name] = letter
        self.unset.add(name)
        return f"uint{32 if letter == 'r' else 64}_t {self._variable(name, letter)};"

    def _variable(self, name: str, letters: str) -> str:
        if name not in self.letters:
            if re.match("%+[a-z]", name):
                raise UnsupportedAsmError(f"The special register {name}")
            count = f"The statement has {len(self.operands)} operands, numbered from %0."
            raise BadAsmError(f"{name!r} is no operand that can stand here. {count}")
        if self.letters[name] not in letters:
            wanted = " or ".join(f'{_TYPES[letter]} ("{letter}")' for letter in letters)
            raise BadAsmError(f'{name} must be {wanted} here, and is "{self.letters[name]}".')
        return f"attnlab_ptx_{name.replace('%', '')}"

    def read(self, name: str, letters: str) -> str:
        if "n" in letters and _INTEGER.fullmatch(name):
            return name
        if letters == "f" and re.fullmatch(r"0[fF][0-9a-fA-F]{8}", name):
            return f"::attnlab_cuda::bits_as<float>(0x{name[2:]}u)"
        if letters == "f" and re.fullmatch(r"-?\d+\.\d*", name):
            return f"{name}f"
        variable = self._variable(name, letters)
        if name in self.unset:
            advice = 'An operand that is read as well as written needs "+", not "=".'
            raise BadAsmError(f"{name} is read before it has a value. {advice}")
        return variable

    def write(self, name: str, letter: str, value: str) -> str:
        variable = self._variable(name, letter)
        if name[1:].isdigit() and not self.operands[int(name[1:])].access:
            raise BadAsmError(f"{name} is written, so it belongs among the outputs, with = or +.")
        self.unset.discard(name)
        return f"{variable} = (::std::decay_t<decltype({variable})>)({value});"

    def address(self, text: str, letters: str) -> str:
        if not (found := re.fullmatch(r"\[\s*([%\w]+)\s*(?:\+\s*([-%\w]+)\s*)?\]", text)):
            raise BadAsmError(f"An address is written [%1] or [%1 + 16], and not {text}.")
        offset = self.read(found[2], "n") if found[2] else "0"
        return f"((uint64_t){self.read(found[1], letters)} + {offset})"


def _vector(text: str, count: int) -> list[str]:
    names = [name.strip() for name in text[1:-1].split(",")]
    if text[0] != "{" or len(names) != count:
        raise BadAsmError(f"{text} must be {count} register{'s' * (count > 1)} in braces.")
    return names


def _results(call: str, names: list[str], letter: str, registers: _Registers) -> str:
    writes = (registers.write(name, letter, f"attnlab_got.r{n}") for n, name in enumerate(names))
    return f"{{ const auto attnlab_got = {call}; {' '.join(writes)} }}"


def _mma(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    d, a, b, c = map(_vector, arguments, (4, 4, 2, 4))
    if any(registers.letters.get(name) == "r" for name in c + d):
        raise UnsupportedAsmError('An mma whose sums are "r" and not "f"')
    values = [registers.read(name, "r") for name in a + b]
    values += [registers.read(name, "f") for name in c]
    call = f"attnlab_cuda_ptx_mma({int('bf16' in qualifiers)}, {', '.join(values)})"
    return _results(call, d, "f", registers)


def _ldmatrix(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    count = next(count for count in (1, 2, 4) if f"x{count}" in qualifiers)
    if "shared" in qualifiers:
        address = registers.address(arguments[1], "rl")
    else:
        address = f"attnlab_cuda_ptx_to_shared((void*){registers.address(arguments[1], 'l')})"
    call = f"attnlab_cuda_ptx_ldmatrix({address}, {count}, {int('trans' in qualifiers)})"
    return _results(call, _vector(arguments[0], count), "r", registers)


def _copy(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    to, source = registers.address(arguments[0], "rl"), registers.address(arguments[1], "l")
    size = registers.read(arguments[2], "n")
    source_size = registers.read(arguments[3], "rn") if arguments[3:] else size
    least = 16 if "cg" in qualifiers else 4
    if size.isdigit() and (int(size) not in (4, 8, 16) or int(size) < least):
        raise BadAsmError(f"cp.async.cg copies 16 bytes, and cp.async.ca 4, 8 or 16; not {size}.")
    # A size that is an operand is checked as it runs: nvcc drops a branch that is never taken.
    return f"attnlab_cuda_ptx_copy({to}, {source}, {size}, {source_size}, {least});"


def _commit(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    return "attnlab_cuda_ptx_commit();"


def _wait(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    return f"attnlab_cuda_ptx_wait({registers.read(arguments[0], 'n')});"


def _wait_all(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    return "attnlab_cuda_ptx_commit(); attnlab_cuda_ptx_wait(0);"


def _to_shared(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    address = f"attnlab_cuda_ptx_to_shared((void*){registers.read(arguments[1], 'l')})"
    return registers.write(arguments[0], "l", address)


def _truncate(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    return registers.write(arguments[0], "r", f"(uint64_t){registers.read(arguments[1], 'l')}")


def _declare(qualifiers: list[str], arguments: list[str], registers: _Registers) -> str:
    if not all(re.fullmatch(r"%?[A-Za-z_]\w*", name) for name in arguments):
        raise UnsupportedAsmError(f".reg {', '.join(arguments)}")
    return " ".join(registers.declare(n, "r" if "32" in qualifiers[-1] else "l") for n in arguments)


# These three may come in any order.
_MATRICES = "|".join(map("".join, permutations([r"\.m8n8", r"\.x[124]", r"(\.trans)?"])))
# The whole name as a pattern, the numbers of arguments that it may have, and its translation.
_INSTRUCTIONS: list[tuple[str, range, Callable[[list[str], list[str], _Registers], str]]] = [
    (r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.(b?f16)\.\1\.f32", range(4, 5), _mma),
    (
        rf"ldmatrix\.sync\.aligned({_MATRICES})(\.shared)?\.b16",
        range(2, 3),
        _ldmatrix,
    ),
    (r"cp\.async\.c[ag]\.shared\.global(\.L2::(64|128|256)B)?", range(3, 5), _copy),
    (r"cp\.async\.commit_group", range(1), _commit),
    (r"cp\.async\.wait_group", range(1, 2), _wait),
    (r"cp\.async\.wait_all", range(1), _wait_all),
    (r"cvta\.to\.shared\.u64", range(2, 3), _to_shared),
    (r"cvt\.u32\.u64", range(2, 3), _truncate),
    (r"\.reg\.[ub](32|64)", range(1, 9), _declare),
]


def _instruction(text: str, registers: _Registers) -> str:
    head = re.match(r"(\.reg\s*\.\w+|[^\s{\[%]*)\s*(.*)", text)
    assert head
    spelt, rest = "".join(head[1].split()), head[2]
    if spelt.startswith("@"):
        raise UnsupportedAsmError(f"A predicated PTX instruction ({text})")
    name = spelt.replace("shared::cta", "shared")
    for pattern, counts, translate in _INSTRUCTIONS:
        if not re.fullmatch(pattern, name):
            continue
        arguments = _ARGUMENT.findall(rest)
        if len(arguments) not in counts or _ARGUMENT.sub("", rest):
            wanted = f"{' or '.join(map(str, counts))} argument{'s' * (counts[-1] != 1)}"
            raise BadAsmError(f"{spelt} takes {wanted}. Check the commas and brackets: {text}")
        return translate(name.split("."), arguments, registers)
    raise UnsupportedAsmError(f"The PTX instruction {spelt or text}")


def translated(statement: AsmStatement) -> str:
    """One line of C++. Raises BadAsmError or UnsupportedAsmError."""
    registers, pieces = _Registers(statement), []
    for n, operand in enumerate(statement.operands):
        declared = (
            "auto&" if operand.access else "constexpr auto" if operand.letter == "n" else "auto"
        )
        wrong = f"operand %{n} is '{operand.letter}', so it must be {_TYPES[operand.letter]}"
        fits = f"::attnlab_cuda::fits_constraint<'{operand.letter}', decltype(attnlab_ptx_{n})>"
        pieces.append(f"{declared} attnlab_ptx_{n} = ({operand.expression});")
        pieces.append(f'static_assert({fits}, "{wrong}");')
    # Braces before an instruction only open or close a scope.
    *instructions, rest = (
        " ".join(part.split()).lstrip("{} ") for part in statement.text.split(";")
    )
    pieces += [_instruction(text, registers) for text in instructions if text]
    if rest:
        _instruction(rest, registers)
        raise BadAsmError(f"A PTX instruction ends with a semicolon, inside the string: {rest}")
    if unwritten := sorted(name for name in registers.unset if name[1:].isdigit()):
        raise BadAsmError(f"{unwritten[0]} is an output, but no instruction writes it.")
    return f"{{ {' '.join(pieces)} }}"
