"""Reads an asm statement: its text, and its operands with their constraints."""

import re
from dataclasses import dataclass
from itertools import pairwise

from attnlab.backends.cuda.emulator.tokens import Tokens

ASM_WORDS = ("asm", "__asm", "__asm__")
_VOLATILE = ("volatile", "__volatile", "__volatile__")
_FORM = 'Write asm volatile("instruction;" : outputs : inputs);'


class BadAsmError(Exception):
    """nvcc would reject the statement, or a GPU would compute garbage."""


class UnsupportedAsmError(Exception):
    """Its text names the part that the emulator lacks."""


@dataclass(frozen=True)
class Operand:
    access: str  # "=" if it is only written, "+" if it is read too, and "" for an input
    letter: str
    expression: str


@dataclass(frozen=True)
class AsmStatement:
    text: str
    operands: tuple[Operand, ...]  # %0, %1 and so on
    semicolon: int  # its position among the tokens


def _string(words: list[str]) -> str:
    """Neighbouring string literals as one, without PTX's comments."""
    text = ""
    for word in words or [""]:
        if not (found := re.fullmatch(r'R"([^(]*)\((.*)\)\1"|"(.*)"', word, re.DOTALL)):
            raise BadAsmError(f"An asm statement starts with a string literal. {_FORM}")
        text += found[2] or re.sub(r"\\[tr]", " ", found[3] or "").replace("\\n", "\n")
    return re.sub(r"//.*|/\*(?s:.*?)\*/", " ", text)


def _operand(tokens: Tokens, positions: list[int], is_output: bool) -> Operand:
    words = [tokens.words[at] for at in positions]
    if len(words) != 2 or words[1] != "(" or not words[0].startswith('"'):
        raise BadAsmError('An operand of asm is a constraint and an expression, such as "r"(x).')
    if not (found := re.fullmatch(r'"([=+]?)&?([rlfdhn])"', words[0])):
        raise UnsupportedAsmError(f"The constraint {words[0]}")
    if bool(found[1]) != is_output:
        raise BadAsmError(
            f"{words[0]} is among the {'outputs' if is_output else 'inputs'}. Outputs come after "
            'the first colon, and start with "=" or "+". Inputs come after the second.'
        )
    return Operand(
        found[1], found[2], tokens.on_one_line(positions[1], tokens.partner(positions[1]))
    )


def _split(tokens: Tokens, positions: list[int], separator: str) -> list[list[int]]:
    """A doubled separator is one token, with nothing between its halves."""
    cuts = [
        n
        for n, at in enumerate(positions)
        if tokens.words[at] in (separator, 2 * separator)
        for _ in tokens.words[at]
    ]
    return [positions[a + 1 : b] for a, b in pairwise([-1, *cuts, len(positions)])]


def read_asm(tokens: Tokens, at: int) -> AsmStatement:
    opener = at + 1 + (tokens.word(at + 1) in _VOLATILE)
    if tokens.word(opener) != "(" or tokens.word(tokens.partner(opener) + 1) != ";":
        raise BadAsmError(f"This asm statement is incomplete. {_FORM}")
    closer = tokens.partner(opener)
    text, *lists = _split(tokens, tokens.outermost(opener + 1, closer), ":")
    operands = [
        _operand(tokens, positions, is_output)
        for section, is_output in zip(lists, (True, False), strict=False)
        for positions in (_split(tokens, section, ",") if section else [])
    ]
    return AsmStatement(_string([tokens.words[n] for n in text]), tuple(operands), closer + 1)
