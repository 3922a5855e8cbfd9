"""An asm statement's operands and its own .reg variables, as C++."""

import re
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

from attnlab.backends.cuda.emulator.inline_asm import AsmStatement, BadAsmError, UnsupportedAsmError

NAMESPACE = "::attnlab_cuda::"
CONSTRAINTS = {
    "r": "a 32-bit integer",
    "l": "a 64-bit integer or a pointer",
    "h": "a 16-bit integer",
    "f": "a float",
    "d": "a double",
    "n": "an integer constant",
    "p": "a predicate",
}
# Patterns for an instruction's type.
INTEGER, BITS, REAL, NARROW = r"[us](16|32|64)", r"b(16|32|64)", r"f(32|64)", r"b?f16(x2)?"

_STORAGE = {"r": "u32", "l": "u64", "h": "u16", "f": "f32", "d": "f64", "p": "pred"}
_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?")
_LANE = f"{NAMESPACE}lane_id()"
_SPECIAL = {
    **{
        f"%{name}.{axis}": f"::attnlab_cuda_ids.{member}.{axis}"
        for name, member in (
            ("tid", "thread"),
            ("ntid", "block_size"),
            ("ctaid", "block"),
            ("nctaid", "grid_size"),
        )
        for axis in "xyz"
    },
    "%laneid": _LANE,
    "%warpid": f"{NAMESPACE}thread_id() / 32",
    "%lanemask_eq": f"1u << {_LANE}",
    "%lanemask_lt": f"~(~0u << {_LANE})",
    "%lanemask_le": f"~(~1u << {_LANE})",
    "%lanemask_ge": f"~0u << {_LANE}",
    "%lanemask_gt": f"~1u << {_LANE}",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), "attnlab_cuda_clock()"),
    "WARP_SZ": "32",
}


def width(kind: str) -> int:
    """In bits, of a PTX type such as u32 or bf16x2."""
    return int(re.sub(r"^\D+|x2$", "", kind)) * (2 if kind.endswith("x2") else 1)


def c_type(kind: str) -> str:
    """16-bit floats are held as their bits."""
    if kind in ("pred", "f32", "f64"):
        return {"pred": "bool", "f32": "float", "f64": "double"}[kind]
    return f"{'' if kind[0] == 's' else 'u'}int{width(kind)}_t"


def _letters(kind: str, may_be_wider: bool) -> str:
    """The constraints that ptxas allows for a type."""
    if kind == "pred":
        return "p"
    sizes = [n for n in (16, 32, 64) if n == width(kind) or (may_be_wider and n > width(kind))]
    integers = "".join({16: "h", 32: "r", 64: "l"}[size] for size in sizes)
    return {"f32": "fr", "f64": "dl", "b32": f"{integers}f", "b64": "ld"}.get(kind, integers)


def _converted(value: str, kind: str, to: str) -> str:
    """The same bits, or for integers the same value."""
    if (c_type(kind) in ("float", "double")) == (c_type(to) in ("float", "double")):
        return f"({c_type(to)})({value})"
    return f"{NAMESPACE}bits_as<{c_type(to)}>(({c_type(kind)})({value}))"


def _literal(text: str, kind: str) -> str | None:
    if _INTEGER.fullmatch(text):
        return f"({c_type(kind)})({text})"
    if found := re.fullmatch(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})", text):
        bits = _converted(
            f"0x{found[1] or found[2]}u", *(("u32", "f32") if found[1] else ("u64", "f64"))
        )
        return f"({c_type(kind)}){bits}" if kind[0] == "f" else f"0x{found[1] or found[2]}u"
    is_real = re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", text) and kind in ("f32", "f64")
    return f"({c_type(kind)})({text})" if is_real else None


def vector(text: str, count: int) -> list[str]:
    names = [name.strip() for name in text[1:-1].split(",")]
    if text[0] != "{" or len(names) != count:
        raise BadAsmError(f"{text} must be {count} register{'s' * (count > 1)} in braces.")
    return names


class Registers:
    def __init__(self, statement: AsmStatement) -> None:
        self.operands = statement.operands
        self.scopes: list[tuple[dict[str, str], set[str]]] = []  # as they were when each opened
        self.letters = {f"%{n}": operand.letter for n, operand in enumerate(self.operands)}
        self.unset = {f"%{n}" for n, operand in enumerate(self.operands) if operand.access == "="}

    def brace(self, text: str) -> str:
        """Opens or closes a scope of .reg variables. One that spans statements holds none."""
        if text == "{":
            self.scopes.append((dict(self.letters), set(self.unset)))
        elif not self.scopes:
            return ""
        else:
            letters, unset = self.scopes.pop()
            self.letters, self.unset = letters, self.unset & unset
        return text

    def declare(self, name: str, kind: str) -> str:
        letter = _letters(kind, may_be_wider=True)[0]
        self.letters[name] = letter
        self.unset.add(name)
        return f"{c_type(_STORAGE[letter])} {self._variable(name, letter)};"

    def _variable(self, name: str, letters: str) -> str:
        if name not in self.letters:
            if re.match("%[a-z]", name):
                raise UnsupportedAsmError(f"The special register {name}")
            if name.isidentifier():
                raise UnsupportedAsmError(f"The name {name}, which this statement does not declare")
            count = f"The statement has {len(self.operands)} operands, numbered from %0."
            raise BadAsmError(f"{name!r} is no operand that can stand here. {count}")
        if self.letters[name] not in letters:
            wanted = " or ".join(f'{CONSTRAINTS[letter]} ("{letter}")' for letter in letters)
            raise BadAsmError(f'{name} must be {wanted} here, and is "{self.letters[name]}".')
        return f"attnlab_ptx_{re.sub('[%$]', '', name)}"

    def read(self, name: str, kind: str, *, wider: bool = False, letters: str = "") -> str:
        if kind == "pred" and name.startswith("!"):
            return f"!{self.read(name[1:].strip(), kind)}"
        if name in _SPECIAL and not letters:
            return f"({c_type(kind)})({_SPECIAL[name]})"
        if literal := _literal(name, kind):
            return literal
        variable = self._variable(name, letters or f"{_letters(kind, wider)}n")
        if name in self.unset:
            advice = 'An operand that is read as well as written needs "+", not "=".'
            raise BadAsmError(f"{name} is read before it has a value. {advice}")
        return _converted(variable, _STORAGE.get(self.letters[name], "s64"), kind)

    def constant(self, name: str) -> str:
        return self.read(name, "s64", letters="n")

    def write(self, name: str, kind: str, value: str, *, wider: bool = False) -> str:
        if name == "_":
            return f"(void)({value});"
        variable = self._variable(name, _letters(kind, wider))
        if name[1:].isdigit() and name[0] == "%" and not self.operands[int(name[1:])].access:
            raise BadAsmError(f"{name} is written, so it belongs among the outputs, with = or +.")
        self.unset.discard(name)
        value = _converted(f"({c_type(kind)})({value})", kind, _STORAGE[self.letters[name]])
        return f"{variable} = (::std::decay_t<decltype({variable})>)({value});"

    def write_all(self, call: str, parts: Iterable[tuple[str, str]], kind: str) -> str:
        """`parts` has, for each register, its value in terms of the call's result, attnlab_got."""
        writes = (self.write(name, kind, value, wider=True) for name, value in parts)
        return f"const auto attnlab_got = {call}; {' '.join(writes)}"

    def address(self, text: str, letters: str = "rl") -> str:
        if not (found := re.fullmatch(r"\[\s*([%\w]+)\s*(?:\+\s*([-%\w]+)\s*)?\]", text)):
            raise BadAsmError(f"An address is written [%1] or [%1 + 16], and not {text}.")
        offset = self.constant(found[2]) if found[2] else "0"
        kind = "u32" if self.letters.get(found[1]) == "r" else "u64"
        return f"((uint64_t){self.read(found[1], kind, letters=letters)} + {offset})"

    def pointer(self, text: str, qualifiers: Container[str]) -> str:
        """A generic pointer, from an address in the space that the instruction names."""
        if "shared" in qualifiers:
            return f"attnlab_cuda_ptx_shared_operand({self.address(text)})"
        return f"(void*){self.address(text, 'l')}"


@dataclass(frozen=True)
class Instruction:
    qualifiers: list[str]  # the parts of its name, from the opcode on
    arguments: list[str]
    registers: Registers

    @property
    def type(self) -> str:
        return self.qualifiers[-1]

    def first_of(self, *names: str) -> str:
        return next((word for word in self.qualifiers if word in names), "")


@dataclass(frozen=True)
class Form:
    pattern: str  # of the whole name
    argument_counts: tuple[int, ...]
    translate: Callable[[Instruction], str]
