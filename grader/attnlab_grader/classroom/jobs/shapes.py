"""C++ as a string that renaming, respacing and new comments leave alone: a character a token."""

import zlib

from pygments.lexers.c_like import CudaLexer
from pygments.token import Comment, Name, Number, String

_LONGEST = 32 * 1024


def _pieces(code: str) -> list[str]:
    """One for each function, or other definition at the margin."""
    pieces, depth = [""], 0
    for kind, text in CudaLexer().get_tokens(code[:_LONGEST]):
        if kind in Comment or kind in String or not text.strip():
            continue
        depth += (text == "{") - (text == "}")
        if text == "}" and depth == 0:
            pieces.append("")
        if text not in ("{", "}", "const"):  # a copy can add and remove these at will
            word = "name" if kind in Name else "number" if kind in Number else text
            pieces[-1] += chr(0x100 + zlib.crc32(word.encode()) % 0x4000)
    return pieces


def shape_of(code: str, stub: str) -> str:
    """Less what the stub gave everybody, and with the functions in order of length."""
    pieces = _pieces(code)
    for given in _pieces(stub.partition("not_implemented")[0]):
        pieces = [piece.removeprefix(given) for piece in pieces]
    return "".join(sorted(pieces, key=len))
