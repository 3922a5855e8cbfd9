"""Expands a cell's own function-like macros in place, since one may hold a loop or an index."""

import re
from dataclasses import replace

from attnlab.building.source import Source, code_only

_DEFINITION = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)\(([\w\s,]*)\)((?:\\\n|.)*)", re.M)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.MULTILINE)
_MOST_EXPANSIONS = 2000


def _arguments(code: str, start: int) -> list[tuple[int, int]]:
    """The span of each, from just after the opening bracket. Empty if it never closes."""
    spans, depth = [], 0
    for bracket in re.compile(r"[(),]").finditer(code, start):
        if depth == 0 and bracket[0] != "(":
            spans.append((start, bracket.start()))
            start = bracket.end()
        depth += {"(": 1, ")": -1}.get(bracket[0], 0)
        if depth < 0:
            return spans
    return []


def _substituted(body: str, arguments: dict[str, str]) -> str:
    return re.sub(r"\w+", lambda word: arguments.get(word[0], word[0]), body)


def expanded(cell: Source) -> Source:
    """No line moves. A macro with a string, a # or two definitions is left as it is."""
    text, code = cell.code, code_only(cell.code)
    definitions = _DEFINITION.findall(text)
    names = [name for name, _, _ in definitions]
    macros = {
        name: (re.findall(r"\w+", parameters), code_only(body.replace("\\\n", " ")))
        for name, parameters, body in definitions
        if names.count(name) == 1 and not re.search(rf"""[#"']|\b{name}\b""", body)
    }
    code = _DIRECTIVE.sub(lambda directive: re.sub(r".", " ", directive[0]), code)
    use, position = re.compile(rf"\b({'|'.join(macros)})\s*\("), 0
    for _ in range(_MOST_EXPANSIONS if macros else 0):
        if not (found := use.search(code, position)):
            break
        (parameters, body), spans = macros[found[1]], _arguments(code, found.end())
        position = found.end()
        if spans and len(spans) == max(len(parameters), 1):
            given = (text[start:end] for start, end in spans)
            new = _substituted(body, dict(zip(parameters, given, strict=False)))
            position, end = found.start(), spans[-1][1] + 1
            if new.count("\n") or text.count("\n", position, end):
                position = end
                continue
            text = text[:position] + new + text[end:]
            code = code[:position] + code_only(new) + code[end:]
    return replace(cell, code=text)
