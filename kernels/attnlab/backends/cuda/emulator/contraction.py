"""Finds the products that nvcc fuses with a sum: those that one expression adds or subtracts.

nvcc may fuse more, across statements. Nothing here needs the types: see emulated/contraction.h.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from attnlab.backends.cuda.emulator.tokens import Tokens

MARK = "* ::attnlab_cuda::Fuse() *"

# Parentheses after one of these hold no value.
_HEADS = ("case", "if", "for", "while", "switch", "constexpr", "operator")
_KEYWORDS = ("return", "else", "do", *_HEADS)
_TYPE = re.compile(
    r"\*|&|(unsigned|signed|char|short|int|long|float|double|bool|void|auto|const|volatile|half|__half|__nv_bfloat16|(u?int\d+|size)_t)"
)
_ACCESS = (".", "->", "::")


def fusable_stars(tokens: Tokens, bodies: Iterable[range]) -> Iterator[int]:
    types = {
        tokens.word(at + 1)
        for at, word in enumerate(tokens.words)
        if word in ("class", "typename", "using", "struct")
    }
    typedefs = (at for at, word in enumerate(tokens.words) if word == "typedef")
    types |= {tokens.words[tokens.words.index(";", at) - 1] for at in typedefs}
    for at in chain.from_iterable(bodies):
        if tokens.words[at] == "*" and _multiplies(tokens, at, types):
            before, after = _start_of_term(tokens, at) - 1, _end_of_factor(tokens, at + 1)
            while (tokens.word(before), tokens.word(after)) == ("(", ")") and not _ends_a_value(
                tokens, before - 1
            ):
                before, after = before - 1, after + 1
            if _is_summed(tokens, before, after):
                yield at


def _is_name_or_number(word: str) -> bool:
    return bool(re.match(r"\w|\.\d", word)) and word not in _KEYWORDS


def _ends_a_value(tokens: Tokens, at: int) -> bool:
    if tokens.word(at) == ")":
        return tokens.word(tokens.partner(at) - 1) not in _HEADS
    return tokens.word(at) == "]" or _is_name_or_number(tokens.word(at))


def _multiplies(tokens: Tokens, at: int, types: set[str]) -> bool:
    """As opposed to declaring a pointer or following one, as in `T* p` and `(float)*p`."""
    last = at - 1
    if tokens.word(last) == ")" and not _ends_a_value(tokens, tokens.partner(last) - 1):
        last -= 1
    is_type = tokens.word(last) in types or _TYPE.fullmatch(tokens.word(last))
    return _ends_a_value(tokens, at - 1) and not is_type and tokens.word(at + 1) != "="


def _start_of_term(tokens: Tokens, at: int) -> int:
    while True:
        word = tokens.word(at - 1)
        if word in (")", "]") and _ends_a_value(tokens, at - 1):
            at = tokens.partner(at - 1)
        elif word == ">" and tokens.word(at - 4).endswith("_cast"):
            at -= 4
        elif _is_name_or_number(word) or word in (*_ACCESS, "*", "/", "%"):
            at -= 1
        else:
            return at


def _end_of_factor(tokens: Tokens, at: int) -> int:
    at += tokens.word(at) in ("-", "*")
    while True:
        word = tokens.word(at)
        if word in ("(", "["):
            at = tokens.partner(at) + 1
        elif word.endswith("_cast") and tokens.word(at + 3) == ">":
            at += 4
        elif _is_name_or_number(word) or word in _ACCESS:
            at += 1
        else:
            return at


def _is_summed(tokens: Tokens, before: int, after: int) -> bool:
    signs = ("+", "-")
    if tokens.word(after) in signs:
        return tokens.word(after + 1) not in ("=", tokens.word(after))
    if tokens.word(after) in ("*", "/", "%"):
        return False
    if tokens.word(before) == "=":  # as in sum += a * b
        return tokens.word(before - 1) in signs and tokens.word(after) in (";", ",", ")")
    return tokens.word(before) in signs and _ends_a_value(tokens, before - 1)
