"""Wraps the expressions of a cell in the hooks of attnlab/mutation.h. No line moves."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tree_sitter import Node

from attnlab.backends.mutation.parsing import ParsedCell, field, parts
from attnlab.backends.mutation.sites import LAUNCH, Context, Form, Role, Site
from attnlab.backends.mutation.twins import array_twins
from attnlab.building.source import code_only

HOOK = "attnlab_mutation::"
_FORMS: dict[str, Form] = {
    **dict.fromkeys(("identifier", "qualified_identifier"), "name"),
    **dict.fromkeys(("number_literal", "true", "false"), "literal"),
    **dict.fromkeys(("subscript_expression", "field_expression", "pointer_expression"), "element"),
    **dict.fromkeys(("cast_expression", "sizeof_expression"), "other"),
    "call_expression": "call",
    "binary_expression": "binary",
    "unary_expression": "unary",
    "conditional_expression": "choice",
}
_TAKES_SIZES = re.compile(r"alloc|mem(cpy|set|move)|^(fill|copy)(_n)?$|^(resize|assign)$", re.I)
_STORES = re.compile(r"^(store|atomic\w+)$")
_SHUFFLE = re.compile(r"__shfl_(\w+_)?sync")
_TAKES_REFERENCES = ("swap", "tie", "exchange", "ref", "move", "forward", "addressof")


class ExpressionWriter:
    """`references` has, for each function of the answer's own, its parameters that are references.

    The lines in `left_alone` get no hook.
    """

    def __init__(
        self,
        parsed: ParsedCell,
        sites: list[Site],
        references: dict[str, set[int]],
        member_twins: dict[str, list[str]],
        left_alone: Collection[int],
    ) -> None:
        self.parsed = parsed
        self.sites = sites
        self.context = Context()
        self._references = references
        self._member_twins = member_twins
        self._left_alone = left_alone
        self._operands: list[Site] = []  # those so far of the expression that is being written

    def function(self, node: Node) -> str:
        raise NotImplementedError

    @contextmanager
    def inside(self, **changes: Any) -> Iterator[None]:
        outside, self.context = self.context, replace(self.context, **changes)
        try:
            yield
        finally:
            self.context = outside

    @contextmanager
    def gathering(self) -> Iterator[list[Site]]:
        """The outermost sites of what is written meanwhile."""
        outside, self._operands = self._operands, []
        try:
            yield self._operands
        finally:
            self._operands = outside

    def is_left_alone(self, offset: int) -> bool:
        return self.parsed.line(offset) in self._left_alone

    def site(self, form: Form, offset: int, text: str = "", **more: Any) -> Site:
        place = self.parsed.cell.name, self.parsed.line(offset)
        site = Site(len(self.sites), form, *place, " ".join(text.split()), self.context, **more)
        for operand in site.operands:
            operand.parent = site
        self.sites.append(site)
        return site

    def joined(self, node: Node, write: Callable[[Node], str]) -> str:
        """The node's text, with each of its parts as `write` gives it."""
        pieces, position = [], node.start_byte
        for part in parts(node):
            pieces += [self.parsed.between(position, part.start_byte), write(part)]
            position = part.end_byte
        return "".join([*pieces, self.parsed.between(position, node.end_byte)])

    def value(self, node: Node, role: Role = "value") -> str:
        """An expression whose value is read."""
        text = self.parsed.text(node)
        if node.type == "parenthesized_expression":
            return self.joined(node, lambda inner: self.value(inner, role))
        form = _FORMS.get(node.type)
        is_function = text in self._references and not self.context.variable(text)
        if not form or is_function or text == "NULL" or self.is_left_alone(node.start_byte):
            return self.unread(node, role)
        with self.gathering() as operands:
            inner = self.unread(node, role)
        if form == "name":
            inner = self._or_twin(node, node, array_twins(text, self.context, False), inner)
        operator = self._operator(node)
        form = "other" if text.startswith("&") and form == "element" else form
        site = self.site(
            form, node.start_byte, text, role=role, operator=operator, operands=operands
        )
        self._operands.append(site)
        written = f"{HOOK}{'element' if form == 'element' else 'value'}({site.number}, {inner})"
        return self._across_the_warp(node, site, written) if self.context.is_device else written

    def _or_twin(self, node: Node, name: Node, twins: list[str], written: str) -> str:
        """`written` is the node, in which a mutant may put one of the twins for `name`."""
        if not twins or self.is_left_alone(node.start_byte):
            return written
        before = self.parsed.between(node.start_byte, name.start_byte)
        after = self.parsed.between(name.end_byte, node.end_byte)
        return self._or_one_of("twin", name, [before + twin + after for twin in twins], written)

    def _or_one_of(self, form: Form, node: Node, others: list[str], written: str) -> str:
        """A mutant may choose one of these texts, which have no hooks, in place of `written`."""
        point = self.site(form, node.start_byte, self.parsed.text(node), choices=len(others))
        for number, other in enumerate(others, 1):
            plain = " ".join(code_only(other).split())
            written = f"({HOOK}value({point.number}, 0) == {number} ? {plain} : {written})"
        return written

    def _across_the_warp(self, node: Node, site: Site, written: str) -> str:
        variable = site.variable
        if site.form == "name" and variable and re.search(r"float$", variable.declaration):
            if "constexpr" not in variable.declaration:
                point = self.site("reduction", node.start_byte, site.text, choices=2)
                return f"{HOOK}reduced({point.number}, {written})"
        elif _SHUFFLE.fullmatch(site.operator):
            text, kinds = code_only(self.parsed.text(node)), ("xor_", "down_", "")
            others = [_SHUFFLE.sub(f"__shfl_{kind}sync", text, count=1) for kind in kinds]
            return self._or_one_of("shuffle", node, others, written)
        return written

    def _operator(self, node: Node) -> str:
        if node.type == "call_expression":
            callee = re.sub(r"<.*>", "", self.parsed.text(field(node, "function")))
            return re.split(r"::|\.|->", callee)[-1].strip()
        operator = node.child_by_field_name("operator")
        return self.parsed.text(operator) if operator else ""

    def unread(self, node: Node, role: Role = "value") -> str:
        """An expression that is written to, or whose value is dropped. Its parts are still read."""

        def read(part: Node) -> str:
            return self.value(part, role)

        def unread(part: Node) -> str:
            return self.unread(part, role)

        def only(name: str, write: Callable[[Node], str]) -> str:
            wanted = node.child_by_field_name(name)
            return self.joined(node, lambda n: write(n) if n == wanted else self.parsed.text(n))

        match node.type:
            case "binary_expression" | "unary_expression" | "initializer_list" | "argument_list":
                return self.joined(node, read)
            case "parenthesized_expression" | "comma_expression" | "update_expression":
                return self.joined(node, unread)
            case "conditional_expression":
                test = field(node, "condition")
                return self.joined(
                    node, lambda n: self.value(n, "condition" if n == test else role)
                )
            case "pointer_expression":
                return self.joined(node, unread if self._operator(node) == "&" else read)
            case "subscript_expression":
                base = field(node, "argument")
                written = self.joined(node, lambda n: self._base(n) if n == base else self._all(n))
                twins = array_twins(self.parsed.text(base), self.context, is_indexed=True)
                return self._or_twin(node, base, twins, written)
            case "field_expression":
                member = field(node, "field")
                twins = self._member_twins.get(self.parsed.text(member), [])
                return self._or_twin(node, member, twins, only("argument", self._base))
            case "cast_expression":
                is_read = not re.search(r"&|^void$", self.parsed.text(field(node, "type")))
                return only("value", read if is_read else unread)
            case "compound_literal_expression" | "initializer_pair":
                return only("value", read)
            case "new_expression":
                return only("declarator", lambda lengths: self._all(lengths, "size"))
            case "call_expression":
                return self._call(node, role)
            case "assignment_expression":
                return self._assignment(node, role)
            case "lambda_expression":
                with self.gathering():
                    return self.function(node)
        return self.parsed.text(node)

    def _all(self, node: Node, role: Role = "index") -> str:
        return self.joined(node, lambda part: self.value(part, role))

    def _base(self, node: Node) -> str:
        """What is indexed, called or has a member taken. Another of its type may stand for it."""
        variable = self.context.variable(self.parsed.text(node))
        if not variable:
            return self.unread(node)
        own = variable.declaration.replace("const ", "")
        twins = (v for v in self.context.scope if v.declaration.replace("const ", "") == own)
        # The sanitizer checks an array's bounds only where it is indexed by name.
        if "[" in variable.declaration or all(twin is variable for twin in twins):
            return variable.text
        with self.gathering():
            return self.value(node)

    def _call(self, node: Node, role: Role) -> str:
        callee, name = field(node, "function"), self._operator(node)
        by_reference = self._references.get(name, set())
        takes_references = name in _TAKES_REFERENCES or self.parsed.text(callee).endswith("&>")
        variable = self.context.variable(name)
        is_callback = (
            variable and variable.position is not None and "View" not in variable.declaration
        )
        if name not in self._references and variable and not is_callback:
            role = "index"
        elif _TAKES_SIZES.search(name):
            role = "size"

        def argument(part: Node, position: int) -> str:
            if (
                takes_references
                or position in by_reference
                or (is_callback and _FORMS.get(part.type) == "element")
            ):
                return self.unread(part, role)
            written = self.value(part, role)
            if self._operands and self._operands[-1].text == " ".join(
                self.parsed.text(part).split()
            ):
                self._operands[-1].callee = name, position
            return written

        def size(part: Node) -> str:
            written = self.value(part, "launch")
            if part.parent and self._operands:
                self._operands[-1].callee = LAUNCH, parts(part.parent).index(part)
            return written

        def write(part: Node) -> str:
            if part == callee:
                return self._base(part)
            if part.type == "kernel_call_syntax":
                stream = parts(part)[3:]  # where a 0 is a null pointer
                return self.joined(part, lambda n: self.parsed.text(n) if n in stream else size(n))
            return self.joined(part, lambda n: argument(n, parts(part).index(n)))

        written = self.joined(node, write)
        if _STORES.match(name) and self._operands:
            self._operands[-1].is_shown = True
        return written

    def _assignment(self, node: Node, role: Role) -> str:
        left, operator = field(node, "left"), self._operator(node)
        written: dict[Node, str] = {}
        with self.gathering() as indices:
            written[left] = self.unread(left)
        with self.gathering() as right:
            written[field(node, "right")] = self.value(field(node, "right"), role)
        if self.is_left_alone(node.start_byte):
            return self.joined(node, written.__getitem__)
        where = node.start_byte, self.parsed.text(left)
        target = self.site("target", *where, operator=operator, operands=indices)
        assigned = self.site(
            "assigned",
            *where,
            role=role,
            operator=operator,
            operands=[target, *right],
            is_shown=role != "step",
        )
        self._operands.append(assigned)
        written[left] = f"{HOOK}place({target.number}, {written[left]})"
        return f"{HOOK}place({assigned.number}, {self.joined(node, written.__getitem__)})"
