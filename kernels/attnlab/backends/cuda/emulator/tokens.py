"""The user's own tokens in preprocessed text, with their lines and their matching brackets."""

import re
from dataclasses import dataclass
from pathlib import Path

from attnlab.building.toolchain import INCLUDE_DIRECTORY

_LINE_MARKER = re.compile(r'^# (\d+) "(.*)"(.*)\n', re.MULTILINE)
_TOKEN = re.compile(
    r"""^[ \t]*\#.*
    | (?:u8|[uUL])?R"([^(\s]*)\((?s:.*?)\)\1"
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])+'
    | [^\W\d]\w* | \.?\d(?:[eEpP][+-]|['\w.])*
    | :: | -> | [=!<>]= | \S""",
    re.VERBOSE | re.MULTILINE,
)
_CLOSERS = {")": "(", "]": "[", "}": "{"}
_SYSTEM_FLAG = "3"


@dataclass(frozen=True)
class Token:
    text: str
    start: int
    file: str  # as the line marker spells it
    line: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class UnbalancedError(Exception):
    def __init__(self, bracket: Token) -> None:
        self.bracket = bracket


class Tokens:
    def __init__(self, text: str, precompiled: Path | None = None) -> None:
        """`precompiled` holds the text of any headers that this one leaves out."""
        self.text = text
        self._precompiled = precompiled
        self.all: list[Token] = []
        self.pragmas: list[Token] = []
        self._is_users: dict[str, bool] = {}
        self._library_parts: list[str] = []
        markers = list(_LINE_MARKER.finditer(text))
        ends = [*(marker.start() for marker in markers[1:]), len(text)]
        for marker, end in zip(markers, ends, strict=True):
            file = marker[2]
            is_library = _SYSTEM_FLAG in marker[3] or file.startswith(
                ("<", f"{INCLUDE_DIRECTORY}/")
            )
            if self._is_users.setdefault(file, not is_library):
                self._read(marker.end(), end, file, int(marker[1]))
            elif "/c++/" not in file:  # what is in namespace std is called by another name
                self._library_parts.append(text[marker.end() : end])
        self.words = [token.text for token in self.all]
        self._partners: dict[int, int] = {}

    @property
    def files(self) -> list[str]:
        return [file for file, is_users in self._is_users.items() if is_users]

    def library_mentions(self, name: str) -> bool:
        if self._precompiled:
            text, self._precompiled = self._precompiled.read_text("utf-8", "replace"), None
            self._library_parts += Tokens(text)._library_parts
        call = re.compile(rf"\b{name} ?\(")
        return any(name in part and call.search(part) for part in self._library_parts)

    def _read(self, start: int, end: int, file: str, line: int) -> None:
        for found in _TOKEN.finditer(self.text, start, end):
            line += self.text.count("\n", start, found.start())
            start = found.start()
            token = Token(found[0], start, file, line)
            (self.pragmas if found[0].lstrip().startswith("#") else self.all).append(token)

    def pair_brackets(self) -> None:
        opened: list[int] = []
        for at, word in enumerate(self.words):
            if word in _CLOSERS.values():
                opened.append(at)
            elif word in _CLOSERS:
                if not opened or self.words[opened[-1]] != _CLOSERS[word]:
                    # A } more often shows that something before it was left open.
                    raise UnbalancedError(self.all[opened[-1] if opened and word == "}" else at])
                self._partners[at], self._partners[opened.pop()] = opened[-1], at
        if opened:
            raise UnbalancedError(self.all[opened[-1]])

    def word(self, at: int) -> str:
        return self.words[at] if 0 <= at < len(self.words) else ""

    def partner(self, at: int) -> int:
        return self._partners[at]

    def outermost(self, start: int, end: int) -> list[int]:
        """The positions in a range, where a bracket's opener stands for all that it encloses."""
        found = []
        while start < end:
            found.append(start)
            start = max(self._partners.get(start, start), start) + 1
        return found

    def between(self, first: int, last: int) -> str:
        """The text strictly between two tokens."""
        return self.text[self.all[first].end : self.all[last].start]

    def on_one_line(self, first: int, last: int) -> str:
        """The same, without its line breaks and line markers."""
        lines = self.between(first, last).split("\n")
        return " ".join(line for line in lines if not line.startswith("#"))
