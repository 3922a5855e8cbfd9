"""Adds hooks for variables, loops and the points between statements.

Text is only ever added after a token, on its line, so a pragma stays next to its statement.
"""

import re
from dataclasses import replace
from typing import Any

from tree_sitter import Node

from attnlab.backends.mutation.expressions import HOOK, ExpressionWriter
from attnlab.backends.mutation.parsing import declared_name, descendants, field, parts, token_before
from attnlab.backends.mutation.sites import Form, Role, Site

_LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")
_CONDITIONALS = ("preproc_if", "preproc_ifdef", "preproc_else", "preproc_elif")
_HOLDS_DEFINITIONS = (
    *("translation_unit", "namespace_definition", "declaration_list", "template_declaration"),
    *("struct_specifier", "class_specifier", "field_declaration_list", "linkage_specification"),
    *_CONDITIONALS,
)
_BUILT_INS = [
    f"{name}.{axis}" for name in ("threadIdx", "blockIdx", "blockDim", "gridDim") for axis in "xyz"
]
_NUMERIC_MACRO = re.compile(r"[\s(+-]*(\.?\d[\w.+-]*|INFINITY|FLT_\w+)[\s)]*(//.*|/\*.*)?")


def _next_statement(node: Node) -> Node | None:
    following = node.next_named_sibling
    while following and (following.type == "comment" or following.type == "preproc_call"):
        following = following.next_named_sibling
    return following


class CellWriter(ExpressionWriter):
    """`entry` is the function that Python calls."""

    def write(self, entry: str, is_cuda: bool) -> str:
        self._entry, self._is_cuda = entry, is_cuda
        self._constants: list[Site] = []
        self._returns_reference = self._returns_void = self._may_wait = False
        self._collapsed = 0  # how many more loops OpenMP needs perfectly nested
        self._unbound: list[Site] = []  # their counters
        root, data = self.parsed.root, self.parsed.data
        before, after = self.parsed.between(0, root.start_byte), data[root.end_byte :].decode()
        return before + self._definition(root) + after

    def _definition(self, node: Node) -> str:
        text = self.parsed.text(node)
        if node.type == "function_definition":
            return self.function(node)
        if node.type in _HOLDS_DEFINITIONS:
            return self.joined(node, self._definition)
        if node.type == "field_declaration" and not re.search(r"\b(static|constexpr)\b", text):
            initial = node.children_by_field_name("default_value")
            return self.joined(
                node, lambda n: self.value(n) if n in initial else self._definition(n)
            )
        if node.parent == self.parsed.root:
            self._note_constants(node)
        return text

    def _note_constants(self, node: Node) -> None:
        names: list[Node | None] = []
        if node.type == "preproc_def" and (body := node.child_by_field_name("value")):
            names = (
                [field(node, "name")] if _NUMERIC_MACRO.fullmatch(self.parsed.text(body)) else []
            )
        elif node.type == "declaration" and re.match(
            r"(static |inline )*const", self.parsed.text(node)
        ):
            names = [declared_name(d) for d in node.children_by_field_name("declarator")]
        for name in filter(None, names):
            self._constants.append(self.site("constant", name.start_byte, self.parsed.text(name)))

    def _hook(self, name: str, site: Site, *arguments: str) -> str:
        return f" {HOOK}{name}({', '.join([str(site.number), *arguments])});"

    def _point(self, form: Form, offset: int, text: str = "", **more: Any) -> str:
        return f"{HOOK}taken({self.site(form, offset, text, **more).number})"

    def _declare(self, declaration: Node, declarator: Node | None, **more: Any) -> Site | None:
        if not (name := declared_name(declarator)) or not declarator:
            return None
        first = next(iter(declaration.children_by_field_name("declarator")), declarator)
        shape = declarator.child_by_field_name("declarator") if "init" in declarator.type else None
        text = self.parsed.text(name)
        written = self.parsed.between(declaration.start_byte, first.start_byte).split("(")[-1]
        written += re.sub(rf"\b{text}\b", "", self.parsed.text(shape or declarator))
        site = self.site(
            "variable", name.start_byte, text, declaration=" ".join(written.split()), **more
        )
        self.context = replace(self.context, scope=(*self.context.scope, site))
        return site

    def _bind(self, variable: Site) -> str:
        if variable.line in self._left_alone or re.search(
            r"__shared__|extern", variable.declaration
        ):
            return ""
        if "constexpr" in variable.declaration:
            return self._hook("value", variable, variable.text)
        if "[" in variable.declaration and not variable.is_unset:
            return ""
        if re.search(r"\[.*[a-z]", variable.declaration) and any(
            self.context.variable(word) for word in re.findall(r"\w+", variable.declaration)
        ):
            return ""  # its length may vary, and then no template can take it
        return self._hook("unset" if variable.is_unset else "place", variable, variable.text)

    def function(self, node: Node) -> str:
        if not (body := node.child_by_field_name("body")) or body.type != "compound_statement":
            return self.parsed.text(node)
        head = self.parsed.between(node.start_byte, body.start_byte)
        declarator = node.child_by_field_name("declarator")
        is_lambda = node.type == "lambda_expression"
        name = declared_name(declarator)
        outside = self._returns_reference, self._returns_void, self._collapsed, self._unbound
        result = head.rpartition(")")[2] if is_lambda else head.partition("(")[0]
        self._returns_reference = bool(re.search(r"&|decltype", result))
        self._returns_void = bool(re.search(r"\bvoid\s+\w", head))
        self._collapsed, self._unbound = 0, []
        if not is_lambda:
            self._may_wait = self._is_cuda and not re.search("constexpr|__host__", head)
        changes: dict[str, Any] = {"is_device": self.context.is_device or "__device__" in head}
        if not is_lambda:
            is_device = bool(re.search("__global__|__device__", head))
            is_device &= "constexpr" not in head and "__host__" not in head
            changes = {"function": self.parsed.text(name) if name else "", "is_device": is_device}
        with self.inside(**changes):
            is_method = not is_lambda and not re.search(r"\b(static|friend|constexpr)\b", head)
            members = self._declare_members(node) if is_method else []
            lists = descendants(declarator, "parameter_list") if declarator else iter(())
            parameters = parts(found) if (found := next(lists, None)) else []
            declared = [
                self._declare(parameter, parameter.child_by_field_name("declarator"), position=n)
                for n, parameter in enumerate(parameters)
            ]
            start = "".join(map(self._bind, filter(None, [*members, *declared])))
            if not is_lambda:
                start += self._bind_constants(node, "__global__" in head)
            written = head + self._pass(body, node, start)
        self._returns_reference, self._returns_void, self._collapsed, self._unbound = outside
        return written

    def _declare_members(self, method: Node) -> list[Site | None]:
        """They are in its scope, wherever in the class they stand."""
        body = method.parent
        body = body.parent if body and body.type == "template_declaration" else body
        fields = parts(body) if body and body.type == "field_declaration_list" else []
        return [
            self._declare(member, declarator, is_member=True)
            for member in fields
            if member.type == "field_declaration"
            if not re.search(r"\b(static|constexpr)\b|\s:\s*\d", self.parsed.text(member))
            for declarator in member.children_by_field_name("declarator")
            if "(" not in self.parsed.text(declarator)
        ]

    def _bind_constants(self, function: Node, is_kernel: bool) -> str:
        """They hold for a whole call, or a whole thread, so they are looked at once."""
        names = _BUILT_INS * is_kernel
        sites = []
        if self.context.function == self._entry:
            sites = [*self._constants]
            names = ["vec::width"] * (b"vec::" in self.parsed.data)
            for options in (v.text for v in self.context.scope if "Options" in v.declaration):
                names += [f"{options}.{member}" for member in ("scale", "tile_q", "tile_k")]
        if self.is_left_alone(field(function, "body").start_byte):
            return ""
        sites += [self.site("constant", function.start_byte, name) for name in names]
        return "".join(self._hook("value", site, site.text) for site in sites)

    def _pass(
        self, body: Node, owner: Node, start: str, gap: str = "", is_openmp: bool = False
    ) -> str:
        """A loop's or a function's body, as a block that begins with `start`."""
        kind = "loop" if owner.type in _LOOPS else "function"
        site = self.site("pass", owner.start_byte, kind, operator="omp" * is_openmp)
        start = f" {HOOK}taken({site.number});{start}"
        if body.type == "compound_statement":
            return gap + self._block(body, start, site)
        line = self.parsed.line(body.start_byte)
        with self.inside(passes=(*self.context.passes, (site, line))):
            start += self._before(body, site)
            return f"{{{start} {gap}{self.statement(body)} }}"

    def _block(self, node: Node, start: str = "", of_pass: Site | None = None) -> str:
        passes = self.context.passes

        def write(part: Node) -> str:
            if of_pass:
                here = (*passes, (of_pass, self.parsed.line(part.start_byte)))
                of_pass.statements.append((here[-1][1], self.parsed.line(part.end_byte)))
                self.context = replace(self.context, passes=here)
            written = self._in_block(part)
            if of_pass and (following := _next_statement(part)):
                written += self._before(following, of_pass)
            if part == parts(node)[-1] and part.type not in _CONDITIONALS:
                written += "".join(map(self._write_back, self.context.scope[len(outer) :]))
                written += f" {self._point('end', part.end_byte, operator=str(len(outer)))};"
            return written

        outer = self.context.scope
        if of_pass and (first := next(iter(parts(node)), None)):
            start += self._before(first, of_pass)
        with self.inside():
            return f"{{{start}{self.joined(node, write)[1:]}"

    def _write_back(self, variable: Site) -> str:
        """For a copy of an element, which may have been meant as a reference to it."""
        element = variable.operands[-1] if len(variable.operands) == 1 else None
        if not element or re.search(r"const|[&*]|View", variable.declaration):
            return ""
        if not (element.variable and re.fullmatch(r"\w+[\[(][^;/]*[\])]", element.text)):
            return ""
        if element.variable is variable or element.line in self._left_alone:
            return ""
        point = replace(variable, number=len(self.sites), form="copy", parent=variable, operands=[])
        self.sites.append(point)
        return f" if ({HOOK}taken({point.number})) {HOOK}store({element.text}, {variable.text});"

    def _before(self, statement: Node, of_pass: Site) -> str:
        """The points at which something may be missing before a statement of a pass."""
        text, offset, hooks = self.parsed.text(statement), statement.start_byte, ""
        if self.is_left_alone(offset) or statement.type.startswith("preproc"):
            return ""
        if leave := "continue" if of_pass.text == "loop" else "return" * self._returns_void:
            hooks += f" if ({self._point('exit', offset, text)}) {leave};"
        for name in set(re.findall(r"(?<![\w.>])(\w+)\.(?:push|emplace)_back\(", text)):
            if self.context.variable(name):
                hooks += f" if ({self._point('clear', offset, name)}) {name}.clear();"
        return hooks

    def _in_block(self, node: Node) -> str:
        if node.type in _CONDITIONALS:
            return self.joined(node, self._in_block)
        written = self.statement(node, in_block=True)
        is_statement = node.type.endswith(("_statement", "_loop")) or node.type == "declaration"
        following = _next_statement(node)
        if self._may_wait and is_statement and node.type != "case_statement":
            wait = "__syncthreads()" if self.context.is_device else "cudaDeviceSynchronize()"
            after = following.start_byte if following else node.end_byte
            if not self.is_left_alone(node.end_byte):
                point = self._point("barrier", after, "before" if following else "after")
                written += f" if ({point}) {wait};"
        return written

    def statement(self, node: Node, in_block: bool = False) -> str:
        text, pragmas = self.parsed.text(node), self.parsed.pragmas_before(node)
        is_simple = node.type in ("expression_statement", "declaration", "return_statement")
        if node.has_error and is_simple:
            return text
        self.context = replace(self.context, statement=node.start_byte)
        if "atomic" in " ".join(pragmas.values()):
            return self.joined(node, self._atomic_update)
        if node.type == "declaration":
            written, variables = self._declaration(node)
            return written + "".join(map(self._bind, variables)) * in_block
        parallel = (
            line for line, pragma in pragmas.items() if re.search(r"omp\s+parallel", pragma)
        )
        with self.inside(parallel=next(parallel, self.context.parallel)), self.gathering():
            if node.type in _LOOPS:
                return self._loop(node, " ".join(pragmas.values()))
            return self._other_statement(node, text)

    def _atomic_update(self, node: Node) -> str:
        """OpenMP must still see `x += y`, so only what is within x and y gets hooks."""
        if node.type != "assignment_expression" or self._operator(node) == "=":
            return self.parsed.text(node)
        left = field(node, "left")
        with self.gathering():
            return self.joined(node, lambda n: self.unread(n) if n == left else self.value(n))

    def _other_statement(self, node: Node, text: str) -> str:
        is_free = not self.is_left_alone(node.start_byte)
        match node.type:
            case "compound_statement":
                return self._block(node)
            case "if_statement" | "switch_statement":
                return self._branch(node)
            case "else_clause" | "case_statement" | "labeled_statement" | "try_statement":
                return self.joined(node, self.statement)
            case "expression_statement":
                written = self.joined(node, self.unread)
                if not (is_free and parts(node)):
                    return written
                if (first := parts(node)[0]).type == "update_expression":
                    return self._counted(first, written)
                if first.type == "call_expression":
                    return self._optional(node, written)
                return written
            case "return_statement" if parts(node):
                local = self.context.variable(self.parsed.text(parts(node)[0]))
                may_be_moved = local and re.search(r"auto|std::", local.declaration)
                if self._returns_reference or self._returns_void or may_be_moved:
                    return self.joined(node, self.unread)
                with self.gathering() as results:
                    written = self.joined(node, self.value)
                for result in results:
                    result.is_shown = True
                return written
            case "return_statement" | "break_statement" | "continue_statement" if is_free:
                if not (self.context.passes and self.context.passes[-1][0].text == "loop"):
                    return self._optional(node, text)
                other = "break" if node.type == "continue_statement" else "continue"
                if other == "break" and self.context.passes[-1][0].operator == "omp":
                    return text
                return (
                    f"{{ if ({self._point('jump', node.start_byte, text[:-1])}) {other}; {text} }}"
                )
        return text

    def _optional(self, node: Node, written: str) -> str:
        """The site after the "skip" is the statement's end."""
        skip = self._point("skip", node.start_byte, self.parsed.text(node))
        return f"{{ if (!{skip}) {written} {self._point('done', node.start_byte)}; }}"

    def _counted(self, update: Node, written: str) -> str:
        name = self.parsed.text(field(update, "argument"))
        if not self.context.variable(name):
            return written
        site = self.site("assigned", update.start_byte, name, is_shown=True)
        return f"{{ {written}{self._hook('place', site, name)} }}"

    def _declaration(self, node: Node, role: Role = "value") -> tuple[str, list[Site]]:
        declarators = node.children_by_field_name("declarator")
        head = self.parsed.between(node.start_byte, declarators[0].start_byte if declarators else 0)
        is_static = re.search(r"\b(constexpr|static|thread_local|__shared__)\b", head)
        variables: list[Site] = []

        def write(part: Node) -> str:
            if part not in declarators:
                return self.parsed.text(part)
            initial = part.child_by_field_name("value") if part.type == "init_declarator" else None
            with self.gathering() as operands:
                written = self.joined(part, lambda n: inner(n, part, initial))
            more = {"is_unset": not initial and not is_static, "is_shown": bool(initial)}
            if variable := self._declare(node, part, operands=operands, **more):
                variables.append(variable)
            return written

        def inner(part: Node, declarator: Node, initial: Node | None) -> str:
            if part != initial or "constexpr" in head:
                return self.parsed.text(part)
            shape = field(declarator, "declarator").type
            is_null = shape == "pointer_declarator" and part.type == "number_literal"
            if shape == "reference_declarator" or is_null:
                return self.unread(part)
            is_listed = part.type in ("argument_list", "initializer_list")
            if is_listed and re.search(r"dim3|vector", head):
                return self.value(part, "launch" if "dim3" in head else "size")
            return self.value(part, role)

        return self.joined(node, write), variables

    def _condition(self, node: Node, role: Role) -> str:
        with self.gathering() as found:
            is_wrapped = node.type == "condition_clause"
            written = self._all(node, role) if is_wrapped else self.value(node, role)
        self.context = replace(self.context, guards=(*self.context.guards, *found))
        return written

    def _branch(self, node: Node) -> str:
        condition = field(node, "condition")
        is_constant = "constexpr" in self.parsed.between(node.start_byte, condition.start_byte)

        def write(part: Node) -> str:
            if part == condition:
                return self.parsed.text(part) if is_constant else self._condition(part, "condition")
            if node.type == "switch_statement":  # nothing may stand before its first case
                with self.inside(passes=()):
                    return self.joined(part, self.statement)
            return self.statement(part)

        return self.joined(node, write)

    def _loop(self, node: Node, pragmas: str) -> str:
        if is_openmp := bool(re.search(r"omp\b.*\b(for|simd)\b", pragmas)):
            collapse = re.search(r"collapse\s*\(\s*(\d+)", pragmas)
            self._collapsed = int(collapse[1]) if collapse else 1
        is_openmp |= self._collapsed > 0
        body = field(node, "body")

        def right_side(part: Node, role: Role) -> str:
            """OpenMP must still see the counter itself."""
            right = part.child_by_field_name("right")
            with self.gathering() as found:
                written = self.joined(
                    part, lambda n: self.value(n, role) if n == right else self.parsed.text(n)
                )
            self.context = replace(self.context, guards=(*self.context.guards, *found))
            return written

        def write(part: Node) -> str:
            if part.type == "declaration":
                written, counters = self._declaration(part, "start")
                for counter in counters:
                    counter.is_counter = True
                self._unbound += counters
                return written
            if node.type == "for_range_loop":
                if part == node.child_by_field_name("declarator"):
                    more = {"is_shown": True, "is_copy": part.type == "identifier"}
                    self._unbound += filter(None, [self._declare(node, part, **more)])
                return self.parsed.text(part)
            if part == node.child_by_field_name("condition"):
                return right_side(part, "bound") if is_openmp else self._condition(part, "bound")
            role: Role = "step" if part == node.child_by_field_name("update") else "start"
            return self.parsed.text(part) if is_openmp else self.unread(part, role)

        first = len(self.sites)
        head = self.joined(node, lambda part: "\0" if part == body else write(part))
        for counter in (site for site in self.sites[first:] if site.is_counter):
            counter.limits = self.sites[counter.number + 1 :]
        before, _, after = head.partition("\0")
        # The body's own pragmas and comments go inside the braces that it is given.
        gap = self.parsed.between(token_before(body).end_byte, body.start_byte)
        return before.removesuffix(gap) + self._loop_body(node, gap, is_openmp) + after

    def _loop_body(self, loop: Node, gap: str, is_openmp: bool) -> str:
        body = field(loop, "body")
        self._collapsed = max(self._collapsed - 1, 0)
        if self._collapsed:
            is_block = body.type == "compound_statement"
            return gap + (self.joined(body, self.statement) if is_block else self.statement(body))
        counters, self._unbound = self._unbound, []
        return self._pass(body, loop, "".join(map(self._bind, counters)), gap, is_openmp)
