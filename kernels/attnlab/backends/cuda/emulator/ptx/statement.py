"""One asm statement: its operands, its labels and predicates, and each instruction in turn."""

import re

from attnlab.backends.cuda.emulator.inline_asm import AsmStatement, BadAsmError, UnsupportedAsmError
from attnlab.backends.cuda.emulator.ptx import arithmetic, matrices, memory, synchronisation
from attnlab.backends.cuda.emulator.ptx.registers import (
    CONSTRAINTS,
    NAMESPACE,
    Form,
    Instruction,
    Registers,
)

_ARGUMENT = re.compile(r"\s*(\{[^{}]*\}|\[[^\[\]]*\]|[^,{}\[\]]+?)\s*(?:,(?=.)|$)")
_CACHE_HINT = ".L2::cache_hint"  # it adds a last argument, the policy
_LABEL = re.compile(r"([\w$]+) ?:(?!:)")
_INSTRUCTION = re.compile(
    r"(?:@ ?(?P<guard>!? ?[%\w$]+) )?(?P<name>\.reg ?\.\w+|[^\s{\[%]*) ?(?P<rest>.*)"
)


def _label(name: str) -> str:
    return f"attnlab_label_{name.replace('$', '')}"


def _declare(instruction: Instruction) -> str:
    names: list[str] = []
    for text in instruction.arguments:
        if not (found := re.fullmatch(r"(%?[A-Za-z_$][\w$]*)(?: ?<(\d{1,2})>)?", text)):
            raise UnsupportedAsmError(f".reg {text}")
        names += [f"{found[1]}{n}" for n in range(int(found[2]))] if found[2] else [found[1]]
    return " ".join(instruction.registers.declare(name, instruction.type) for name in names)


_DECLARATION = Form(
    r"\.reg\.([usb](8|16|32|64)|f(16|16x2|32|64)|pred)", tuple(range(1, 33)), _declare
)
_FORMS = [
    _DECLARATION,
    Form(r"bra(\.uni)?", (1,), lambda it: f"goto {_label(it.arguments[0])};"),
    *matrices.FORMS,
    *memory.FORMS,
    *synchronisation.FORMS,
    *arithmetic.FORMS,
]


def _instruction(text: str, registers: Registers) -> str:
    parts = _INSTRUCTION.fullmatch(text)
    assert parts
    spelt = parts["name"].replace(" ", "")
    name = spelt.replace("shared::cta", "shared").replace(_CACHE_HINT, "")
    if not (form := next((form for form in _FORMS if re.fullmatch(form.pattern, name)), None)):
        raise UnsupportedAsmError(f"The PTX instruction {spelt or text}")
    arguments, counts = _ARGUMENT.findall(parts["rest"]), form.argument_counts
    if _CACHE_HINT in spelt:
        del arguments[-1:]
    if len(arguments) not in counts or _ARGUMENT.sub("", parts["rest"]):
        wanted = f"{' or '.join(map(str, counts[:2]))} argument{'s' * (counts[-1] != 1)}"
        raise BadAsmError(f"{spelt} takes {wanted}. Check the commas and brackets: {text}")
    guard = f"if ({registers.read(parts['guard'], 'pred')}) " if parts["guard"] else ""
    code = form.translate(Instruction(name.split("."), arguments, registers))
    return code if form is _DECLARATION else f"{guard}{{ {code} }}"


def translated(statement: AsmStatement) -> str:
    """One line of C++. Raises BadAsmError or UnsupportedAsmError."""
    registers, pieces, labels = Registers(statement), [], list[str]()
    for n, operand in enumerate(statement.operands):
        declared = (
            "auto&" if operand.access else "constexpr auto" if operand.letter == "n" else "auto"
        )
        wrong = f"operand %{n} is '{operand.letter}', so it must be {CONSTRAINTS[operand.letter]}"
        fits = f"{NAMESPACE}fits_constraint<'{operand.letter}', decltype(attnlab_ptx_{n})>"
        pieces.append(f"{declared} attnlab_ptx_{n} = ({operand.expression});")
        pieces.append(f'static_assert({fits}, "{wrong}");')
    parts = statement.text.replace("%%", "%").replace("%=", "").split(";")
    for number, part in enumerate(parts, 1):
        text = " ".join(part.split())
        while start := _LABEL.match(text) or re.match("[{}]", text):
            labels += map(_label, start.groups())
            pieces.append(f"{labels[-1]}:;" if start.groups() else registers.brace(start[0]))
            text = text[start.end() :].lstrip()
        pieces += [_instruction(text, registers)] if text else []
        if text and number == len(parts):
            raise BadAsmError(f"A PTX instruction ends with a semicolon, inside the string: {text}")
    if unwritten := sorted(name for name in registers.unset if re.fullmatch(r"%\d+", name)):
        raise BadAsmError(f"{unwritten[0]} is an output, but no instruction writes it.")
    body = " ".join(pieces) + "}" * len(registers.scopes)
    if set(re.findall(r"goto (attnlab_label_\w*);", body)) - set(labels):
        raise UnsupportedAsmError("A branch out of the statement")
    return f"{{ {''.join(f'__label__ {label}; ' for label in labels)}{body} }}"
