"""Finds the functions and the device variables in CUDA source, and where each may run.

This is no C++ parser. It reads declarations only as far as their brackets and CUDA's own words.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from attnlab.backends.cuda.emulator.tokens import Tokens

SPACES = ("__global__", "__device__", "__host__", "__constant__", "__managed__")
ATTRIBUTES = ("__attribute__", "alignas", "__launch_bounds__")
_NOT_CALLS = (*ATTRIBUTES, "decltype", "sizeof", "alignof", "noexcept", "static_assert")


@dataclass(frozen=True)
class Function:
    name: str
    head: range  # token positions, up to the opening brace
    parameters: range
    body: range  # with both braces
    specifiers: frozenset[str]
    is_member: bool

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.specifiers

    @property
    def on_device(self) -> bool:
        return self.is_kernel or "__device__" in self.specifiers

    @property
    def on_host(self) -> bool:
        return "__host__" in self.specifiers or not self.on_device


@dataclass
class Outline:
    tokens: Tokens
    functions: list[Function] = field(default_factory=list)
    variables: list[range] = field(default_factory=list)  # each ends before its semicolon
    host_constants: list[range] = field(default_factory=list)  # likewise

    def __post_init__(self) -> None:
        self._read_scope(0, len(self.tokens.words), in_class=False)

    def top_level(self, span: range) -> Iterator[int]:
        """Positions outside all brackets, the angle brackets of templates among them."""
        depth = 0
        positions = self.tokens.outermost(span.start, span.stop)
        for at in positions:
            word = self.tokens.word(at)
            if "operator" in (self.tokens.word(at - 1), self.tokens.word(at - 2)) and word != "(":
                continue
            depth += word == "<"
            if not depth:
                yield at
            depth -= word == ">" and depth > 0

    def declared_names(self, span: range) -> list[int]:
        """The position of each name in a declaration such as `float a[4] = {}, *b`."""
        words = self.tokens.words
        names: list[int] = []
        name, in_value = None, False
        for at in [*self.tokens.outermost(span.start, span.stop), span.stop]:
            if not in_value and at < span.stop and at not in self.top_level(span):
                continue
            if at == span.stop or words[at] == ",":
                names += [] if name is None else [name]
                name, in_value = None, False
            elif words[at] == "=":
                in_value = True
            elif in_value:
                continue
            elif words[at] == "(" and words[at + 1] == "*":
                name = next(n for n in range(at, span.stop) if words[n].isidentifier())
            elif words[at].isidentifier() and words[at] not in (*ATTRIBUTES, *SPACES, "__shared__"):
                name = at
        return names

    def _parameter_list(self, head: range) -> int | None:
        """The opening parenthesis of a function's parameters, if this declares a function."""
        words = self.tokens.words
        is_operator = False
        for at in self.top_level(head):
            is_operator |= words[at] == "operator"
            if words[at] == "=" and not is_operator:
                return None
            if words[at] == "(" and words[at + 1] == "*":
                return None
            if words[at] == "(" and self.tokens.word(at - 1) not in _NOT_CALLS:
                return None if words[at + 1][0] in "0123456789-" else at  # as in `Lock lock(1)`
        return None

    def _read_scope(self, start: int, end: int, in_class: bool) -> None:
        tokens = self.tokens
        for at in tokens.outermost(start, end):
            if tokens.words[at] not in ("{", ";"):
                continue
            head = range(start, at)
            outer = {tokens.words[n] for n in self.top_level(head)}
            opener = self._parameter_list(head)
            if tokens.words[at] == ";":
                if opener is None and not in_class and outer & set(SPACES):
                    self.variables.append(head)
                elif not in_class and self._is_host_constant(head):
                    self.host_constants.append(head)
            elif opener is not None and not self._is_member_initialiser(opener, at):
                self._add_function(head, opener, outer, in_class)
            elif "namespace" in outer or tokens.word(at - 1).startswith('"'):
                self._read_scope(at + 1, tokens.partner(at), in_class=False)
            else:
                if opener is None and outer & {"struct", "class", "union"} and "=" not in outer:
                    self._read_scope(at + 1, tokens.partner(at), in_class=True)
                continue
            start = (at if tokens.words[at] == ";" else tokens.partner(at)) + 1

    def _is_host_constant(self, declaration: range) -> bool:
        """Only the plainest form, such as `constexpr int kTile = 64`."""
        before, equals, _ = " ".join(map(self.tokens.word, declaration)).partition(" = ")
        words = before.replace("std ::", "").split()
        is_plain = all(map(str.isidentifier, words)) and not {"using", "extern", *SPACES} & set(
            words
        )
        return bool(equals and is_plain and {"const", "constexpr"} & set(words))

    def _is_member_initialiser(self, opener: int, brace: int) -> bool:
        after = [self.tokens.words[at] for at in self.tokens.outermost(opener, brace)]
        return ":" in after and after[-1] not in ("(", "{")

    def _add_function(self, head: range, opener: int, outer: set[str], in_class: bool) -> None:
        tokens = self.tokens
        before = list(self.top_level(range(head.start, opener)))
        name = before[-1] if before else opener
        body = range(head.stop, tokens.partner(head.stop) + 1)
        function = Function(
            tokens.words[name],
            head,
            range(opener + 1, tokens.partner(opener)),
            body,
            frozenset(outer & {*SPACES, "constexpr"}),
            in_class or tokens.word(name - 1) == "::",
        )
        self.functions.append(function)
        # A lambda or a local class's method may be marked for the device inside a host function.
        for at in body if not function.on_device else ():
            if tokens.words[at] == "__device__":
                rest = tokens.outermost(at, body.stop)
                if brace := next((n for n in rest if tokens.words[n] == "{"), None):
                    marks = frozenset(set(tokens.words[at - 1 : at + 2]) & set(SPACES))
                    inner = range(brace, tokens.partner(brace) + 1)
                    self.functions.append(
                        Function("lambda", range(at, brace), range(0), inner, marks, True)
                    )

    def owners(self) -> dict[int, Function]:
        """For each token in a function's body, the innermost function that holds it."""
        return {at: function for function in self.functions for at in function.body}
