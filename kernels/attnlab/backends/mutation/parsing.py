"""A cell's syntax tree. It is made from the text as written, so every node has its own line."""

import re
from collections.abc import Iterator

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from attnlab.building.source import Source

_LANGUAGE = Language(tree_sitter_cuda.language())
_PRAGMA = re.compile(rb"^[ \t]*#[ \t]*pragma\b(?:\\\n|.)*", re.MULTILINE)
# These say nothing about values, and stand in places where the grammar has no room for them.
_QUALIFIER = re.compile(
    rb"\b(__launch_bounds__|__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)"
    rb"|\b(__restrict__|__restrict|__forceinline__|__noinline__)\b"
)


def _blank(match: re.Match[bytes]) -> bytes:
    return re.sub(rb"[^\n]", b" ", match[0])


def descendants(node: Node, *types: str) -> Iterator[Node]:
    for child in node.named_children:
        if child.type in types:
            yield child
        yield from descendants(child, *types)


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def field(node: Node, name: str) -> Node:
    """One that the grammar always gives to a node of this type."""
    child = node.child_by_field_name(name)
    assert child, f"{node.type} has no {name}"
    return child


def declared_name(declarator: Node | None) -> Node | None:
    while declarator and declarator.type not in ("identifier", "field_identifier"):
        inner = declarator.child_by_field_name("declarator")
        is_wrapper = declarator.type in ("reference_declarator", "parenthesized_declarator")
        declarator = inner or (parts(declarator)[0] if is_wrapper else None)
    return declarator


def token_before(node: Node) -> Node:
    """Its previous sibling, other than a comment; or itself, if it has none."""
    before = node.prev_sibling
    while before and before.type == "comment":
        before = before.prev_sibling
    return before or node


class ParsedCell:
    def __init__(self, cell: Source) -> None:
        self.cell = cell
        self.data = cell.code.encode(errors="replace")
        self.pragmas = {match.end(): match for match in _PRAGMA.finditer(self.data)}
        plain = bytearray(_QUALIFIER.sub(_blank, _PRAGMA.sub(_blank, self.data)))
        root = Parser(_LANGUAGE).parse(bytes(plain)).root_node
        # Without types, `vector<float> s(Br * Bc);` reads as a function. With braces it cannot.
        for body in descendants(root, "compound_statement"):
            for declaration in (node for node in parts(body) if node.type == "declaration"):
                for declarator in declaration.children_by_field_name("declarator"):
                    if declarator.type == "function_declarator":
                        brackets = field(declarator, "parameters")
                        plain[brackets.start_byte], plain[brackets.end_byte - 1] = b"{}"
        self.root = Parser(_LANGUAGE).parse(bytes(plain)).root_node

    def between(self, start: int, end: int) -> str:
        return self.data[start:end].decode(errors="replace")

    def text(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def line(self, offset: int) -> int:
        return self.data.count(b"\n", 0, offset) + self.cell.first_line

    def pragmas_before(self, statement: Node) -> dict[int, str]:
        """By line."""
        start = token_before(statement).end_byte
        return {
            self.line(match.start()): match[0].decode(errors="replace")
            for end, match in self.pragmas.items()
            if start <= end <= statement.start_byte
        }
