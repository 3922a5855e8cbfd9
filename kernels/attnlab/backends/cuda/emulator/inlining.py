"""Finds the device functions that g++ has to inline for their accesses to be seen.

Its instrumentation skips a struct that a call takes straight from memory, or returns straight into
it, as in `to[i] = f(from[i])` with half or float4. Once inlined, each is a plain copy.
"""

import re
from collections.abc import Collection, Iterator

from attnlab.backends.cuda.emulator.outline import SPACES, Outline

ATTRIBUTE = " __attribute__((always_inline)) "

_SCALAR = re.compile(
    r"[*&]|void|bool|char|short|int|long|unsigned|float|double|u?int\d+_t|size_t|View\d?"
)


def _may_be_a_struct(outline: Outline, declaration: range) -> bool:
    words = [outline.tokens.words[at] for at in outline.top_level(declaration)]
    return bool(words) and not any(map(_SCALAR.fullmatch, words))


def _takes_a_struct(outline: Outline, parameters: range) -> bool:
    commas = [at for at in outline.top_level(parameters) if outline.tokens.words[at] == ","]
    ends = zip([parameters.start - 1, *commas], [*commas, parameters.stop], strict=True)
    return any(_may_be_a_struct(outline, range(start + 1, end)) for start, end in ends)


def places(outline: Outline, recursive: Collection[int]) -> Iterator[int]:
    """The tokens that the attribute goes after. `recursive` has lines on which g++ refused."""
    tokens = outline.tokens
    for function in (f for f in outline.functions if f.on_device):
        lines = {tokens.all[at].line for at in function.head}
        if function.parameters.start and not function.is_kernel and lines.isdisjoint(recursive):
            words = [tokens.words[at] for at in function.head]
            # In `operator*`, the star is no pointer's.
            name = (
                words.index("operator")
                if "operator" in words
                else function.parameters.start - 2 - function.head.start
            )
            result = range(function.head.start, function.head.start + name)
            if _may_be_a_struct(outline, result) or _takes_a_struct(outline, function.parameters):
                yield next(at for at in function.head if tokens.words[at] in SPACES)
        for at in function.body:
            if tokens.words[at : at + 2] == ["]", "("] and tokens.word(tokens.partner(at) - 1) in (
                "=",
                "(",
                ",",
            ):
                closer = tokens.partner(at + 1)  # of a lambda's parameters
                if tokens.word(closer + 1) in ("{", "->") and tokens.all[at].line not in recursive:
                    yield closer


def refused_lines(log: str) -> set[int]:
    return set(map(int, re.findall(r"(?:line |:)(\d+):(?:\d+:)? error: inlining failed", log)))
