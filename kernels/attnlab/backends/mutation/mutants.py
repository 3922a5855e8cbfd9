"""The single edits that may repair an answer, each as rules for the runtime.

None is about attention. A weight says roughly how often such an edit is the repair, given that its
site is at fault, and only decides what is tried first.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal

import numpy as np

from attnlab.backends.mutation.journal import (
    CONSTANT,
    LATER_VISITS,
    SELF,
    Kind,
    Operand,
    Rule,
    last,
    live,
)
from attnlab.backends.mutation.journal import Operation as Op
from attnlab.backends.mutation.sites import READS, Site

Change = Literal[
    "value",  # of an expression
    "guard",  # a NaN or an infinity is set aside
    "stale",  # a variable is read as it was before an assignment
    "assignment",  # = for +=, and the like
    "extra",  # a statement is left out
    "jump",
    "exit",  # the rest of a pass is left out, on a condition
    "clear",  # a vector is emptied
    "repeated",  # a first value is given once, and not in every pass
    "copy",  # what is stored in a copy of an element reaches the element
    "unset",  # a variable is given a first value
    "reset",  # a sum or a maximum starts afresh
    "rescale",  # it is multiplied once in each pass
    "update",  # a new value is saved at the end of a block
    "barrier",
    "reduction",
    "shuffle",
]


@dataclass(frozen=True)
class Mutant:
    site: Site  # whose line is at fault
    change: Change
    weight: float
    rules: tuple[Rule, ...]
    other: Site | None = None  # the pass of a reset, the variable of an update, and so on

    @property
    def is_of_a_value(self) -> bool:
        """The others add or remove a step, which a case that passes often does not mind."""
        return self.change in ("value", "assignment", "exit")

    @property
    def is_chained(self) -> bool:
        """One rule works on another's result, which a survey does not have."""
        return len({rule.site for rule in self.rules}) < len(self.rules)


_ARITHMETIC = {"+": Op.ADD, "-": Op.SUBTRACT, "*": Op.MULTIPLY, "/": Op.DIVIDE, "%": Op.MODULO}
_COMPARISONS = {
    "<": Op.LESS,
    "<=": Op.LESS_EQUAL,
    ">": Op.GREATER,
    ">=": Op.GREATER_EQUAL,
    "==": Op.EQUAL,
    "!=": Op.NOT_EQUAL,
}
_SWITCHES: dict[str, tuple[Change, float]] = {
    "skip": ("extra", 0.15),
    "jump": ("jump", 0.5),
    "barrier": ("barrier", 0.5),
    "clear": ("clear", 0.7),
    "copy": ("copy", 0.5),
}
_FLT_MAX = float(np.finfo(np.float32).max)
_STARTS = (0.0, -math.inf, -_FLT_MAX, 1.0)
_LITERAL = re.compile(r"-?(\d[\d.]*(e[+-]?\d+)?f?|INFINITY|FLT_\w+)")
_TILE_SIZE = re.compile(r"\.tile_[qk]$")
_MOST_SWAPPED = 12
_LOG2_E = math.log2(math.e)
_INTEGERS, _REALS = (Kind.SIGNED, Kind.UNSIGNED), (Kind.REAL, Kind.VECTOR)
# What a variable may be missing from an expression as.
_INTEGER_TERMS = {
    Op.ADD: 0.3,
    Op.SUBTRACT: 0.2,
    Op.MIN: 0.3,
    Op.MULTIPLY: 0.25,
    Op.DIVIDE: 0.1,
    Op.MAX: 0.1,
    Op.MODULO: 0.03,
}
_REAL_TERMS = {Op.MULTIPLY: 0.6, Op.DIVIDE: 0.3, Op.SUBTRACT: 0.3, Op.ADD: 0.2, Op.MAX: 0.3}


def _set(site: Site, constant: float, scope: int = -1) -> Rule:
    return Rule(site.number, Op.COPY, CONSTANT, constant=constant, scope=scope)


def _with(site: Site, operation: Op, constant: float = 0.0) -> Rule:
    return Rule(site.number, operation, SELF, CONSTANT, constant)


def _negated(site: Site) -> Rule:
    return _with(site, Op.EQUAL)


def _other_division(site: Site) -> Rule:
    dividend, divisor = (last(operand.number) for operand in site.operands)
    return Rule(site.number, Op.MODULO if site.operator == "/" else Op.DIVIDE, dividend, divisor)


def _regroupings(site: Site) -> Iterator[list[Rule]]:
    """(a + b) / c for a + b / c, and the other way round."""
    for side, inner in enumerate(site.operands if site.operator in _ARITHMETIC else ()):
        if inner.form == "binary" and inner.operator in _ARITHMETIC and len(inner.operands) == 2:
            outer_op, inner_op = _ARITHMETIC[site.operator], _ARITHMETIC[inner.operator]
            (a, b), c = (
                (last(s.number) for s in inner.operands),
                last(site.operands[1 - side].number),
            )
            if side:
                yield [Rule(site.number, outer_op, c, a), Rule(site.number, inner_op, SELF, b)]
            else:
                yield [Rule(site.number, outer_op, b, c), Rule(site.number, inner_op, a, SELF)]


def _operand(donor: Site) -> Operand:
    is_addressed = donor.form == "variable" and "constexpr" not in donor.declaration
    return live(donor.number) if is_addressed else last(donor.number)


class Mutator:
    """`seen` has the type and tag of each site that has run."""

    def __init__(self, sites: Sequence[Site], seen: np.ndarray) -> None:
        self._kinds = (seen["type"] // 64).tolist()
        self._tags = seen["tag"].tolist()
        self._sites = [site for site in sites if self._kinds[site.number]]
        self._constants = [site for site in self._sites if site.form == "constant"]
        self._by_function: dict[str, list[Site]] = defaultdict(list)
        for site in self._sites:
            self._by_function[site.context.function].append(site)
        read = {site.variable for site in sites if site.form in READS}
        # What is worked out and never used is most likely what some line lacks.
        self._unused = {s for s in sites if s.form == "variable" and s.operands and s not in read}
        self._donors_of: dict[object, list[Site]] = {}

    def _kind(self, site: Site) -> int:
        kind: int = self._kinds[site.number]
        return kind

    def _donors(self, site: Site, kinds: Sequence[int]) -> list[Site]:
        """What the site's line could have used: variables, constants and recent elements."""
        context = site.context
        if (key := (id(context.scope), context.function, tuple(kinds))) not in self._donors_of:
            elements = (
                other
                for other in self._by_function[context.function]
                if other.form in ("element", "assigned") and other.number < site.number + 40
                if other.variable is None or other.variable in context.scope
                if self._kind(other) in _REALS or not re.search(r"shape|Idx|Dim", other.text)
            )
            constants = (
                constant
                for constant in self._constants
                if constant.context.function == context.function or not constant.context.is_device
            )
            by_text = {donor.text: donor for donor in (*elements, *constants, *context.scope)}
            self._donors_of[key] = [d for d in by_text.values() if self._kind(d) in kinds]
        return [donor for donor in self._donors_of[key] if donor.text != site.text]

    def mutants(self) -> Iterator[Mutant]:
        for site in self._sites:
            if site.parent and site.parent.operator == "-" and _LITERAL.fullmatch(site.parent.text):
                continue  # the sign is part of it
            if site.form in READS:
                for weight, rules in self._of_value(site):
                    yield Mutant(site, "value", weight, tuple(rules))
                yield from self._of_real_read(site)
            else:
                yield from self._of_statement(site)
        yield from self._renamings()

    def _of_value(self, site: Site) -> Iterator[tuple[float, Iterable[Rule]]]:
        kind = self._kind(site)
        yield from self._of_operator(site)
        if kind == Kind.BOOL:
            yield from ((0.3, [rule]) for rule in (_negated(site), _set(site, 0), _set(site, 1)))
        elif kind in (Kind.POINTER, Kind.OBJECT):
            tag = self._tags[site.number]
            twins = [d for d in self._donors(site, [kind]) if self._tags[d.number] == tag]
            for twin in twins if site.form == "name" else ():
                yield 0.5 / len(twins), [Rule(site.number, Op.COPY, _operand(twin))]
        elif kind in (*_INTEGERS, *_REALS):
            yield from ((weight, [rule]) for weight, rule in self._of_number(site))

    def _of_number(self, site: Site) -> Iterator[tuple[float, Rule]]:
        is_real = self._kind(site) in _REALS
        parent = site.parent
        is_whole = not parent or parent.form != "binary" or parent.operator in _COMPARISONS
        written = site if site.form in READS or not site.operands else site.operands[-1]
        is_literal = written.form == "literal" or _LITERAL.fullmatch(written.text)
        donors = self._donors(site, _REALS if is_real else _INTEGERS)
        # What a variable that is only passed on lacks, its own definition lacks too.
        passed_on = 0.4 if site.form == "name" and (site.callee or site.role == "launch") else 1
        # Any tile size is right, so another can only hide a bug, unless two are mixed up.
        if _TILE_SIZE.search(site.text) and site.form == "element":
            tiles = (d for d in donors if "tile" in d.text.lower())
            yield from ((1.0, Rule(site.number, Op.COPY, _operand(tile))) for tile in tiles)
            return
        replaced = 1.0 if site.form in ("name", "element") and not is_literal else 0.2
        for donor in donors:
            share = (6 if donor in self._unused else 1) / len(donors) ** 0.75
            yield replaced * share, Rule(site.number, Op.COPY, _operand(donor))
            if is_whole or site.form in ("name", "element"):
                for operation, weight in (_REAL_TERMS if is_real else _INTEGER_TERMS).items():
                    weight *= share * (1 if is_whole else 0.5) * (0.2 if is_literal else passed_on)
                    weight *= 4 if (operation, donor.text) == (Op.MULTIPLY, "gridDim.x") else 1
                    yield weight, Rule(site.number, operation, SELF, _operand(donor))
        if is_real:
            yield from ((0.7 if is_literal else 0.02, _set(site, start)) for start in _STARTS)
            yield 0.15, _with(site, Op.MULTIPLY, -1)
            yield 0.05, Rule(site.number, Op.DIVIDE, CONSTANT, SELF, 1)
            yield from ((0.08, _with(site, op, _LOG2_E)) for op in (Op.MULTIPLY, Op.DIVIDE))
            yield from ((0.05, _with(site, op)) for op in (Op.EXP, Op.LOG, Op.SQRT))
            return
        for table in (v for v in site.context.scope if "View1<const int" in v.declaration):
            yield 0.3, Rule(site.number, Op.LOOK_UP, SELF, live(table.number))
        if site.text.startswith("sizeof"):
            sizes = {
                s.text: s for s in self._sites[::-1] if s.form == "other" and "sizeof" in s.text
            }
            yield from ((1.0, Rule(site.number, Op.COPY, last(s.number))) for s in sizes.values())
        is_axis = parent and re.search(r"\b(shape|stride)\[", parent.text) and is_literal
        for constant in range(4) if is_axis else (0, 1):
            yield 0.5 if is_literal else 0.03, _set(site, constant)
        weight = (0.35 if is_whole or is_literal else 0.1) * passed_on
        yield from ((weight, _with(site, Op.ADD, step)) for step in (1, -1))
        yield weight / 2, _with(site, Op.MAX)
        for factor in (2, 4, 8):
            is_bytes = site.role in ("size", "launch") or not parent
            lacks_sizeof = (
                site.callee and "mem" in site.callee[0].lower() and "sizeof" not in site.text
            )
            likely = 4 if lacks_sizeof else 1 if is_bytes else 0.1
            yield weight * likely, _with(site, Op.MULTIPLY, factor)
            yield weight * (0.2 if is_bytes else 0.05), _with(site, Op.DIVIDE, factor)

    def _of_operator(self, site: Site) -> Iterator[tuple[float, Iterable[Rule]]]:
        operands, operator = site.operands, site.operator
        values = [last(operand.number) for operand in operands]

        def instead(operation: Op, *of: Operand) -> list[Rule]:
            return [Rule(site.number, operation, of[0], of[-1])]

        if site.form == "binary" and len(operands) == 2:
            if operator in ("&&", "||"):
                yield 0.5, map(_negated, (site, *operands))
                return
            is_comparison = operator in _COMPARISONS
            for symbol, operation in (_COMPARISONS if is_comparison else _ARITHMETIC).items():
                if symbol != operator:
                    yield 0.6 if is_comparison else 0.4, instead(operation, *values)
            if not is_comparison:
                yield from ((0.3, instead(Op.COPY, kept)) for kept in values)
            if operator in ("-", "/", "%"):
                yield 0.7, instead(_ARITHMETIC[operator], *values[::-1])
            yield from ((0.5, rules) for rules in _regroupings(site))
            if operator == "/":
                yield 0.8, instead(Op.CEIL_DIVIDE, *values)
            if operator in ("/", "%") and self._kind(site) in _INTEGERS:  # a / b for a / (c / b)
                for donor in (donors := self._donors(site, _INTEGERS)):
                    divided = Rule(site.number, Op.DIVIDE, SELF, _operand(donor))
                    yield 0.2 / len(donors) ** 0.75, [*instead(Op.MULTIPLY, *values), divided]
        elif site.form == "unary" and operands:
            yield 0.4, instead(Op.COPY, *values)
        elif site.form == "call" and operands:
            if re.fullmatch(r"f?m(in|ax)f?", operator) and len(operands) == 2:
                yield 0.6, instead(Op.MIN if "max" in operator else Op.MAX, *values)
            if re.search("exp|log", operator):
                yield from ((0.4, instead(op, values[0])) for op in (Op.EXP, Op.EXP2, Op.LOG))
            if site.role != "index" and operands[0].role != "index":
                yield from ((0.1, instead(Op.COPY, kept)) for kept in values)

    def _renamings(self) -> Iterator[Mutant]:
        """One name for another throughout a statement, two names swapped, or a constant changed."""
        uses: dict[object, dict[str, list[Site]]] = defaultdict(lambda: defaultdict(list))
        for site in (site for site in self._sites if site.form == "name"):
            uses[site.cell, site.context.statement, site.line][site.text].append(site)
            uses["everywhere"][site.text].append(site)
        everywhere = uses.pop("everywhere", {})
        for constant in self._constants:
            if sites := [s for s in everywhere.get(constant.text, ()) if not s.variable]:
                for _, rule in self._of_number(constant):
                    if rule.left == CONSTANT or rule.right == CONSTANT:
                        rules = tuple(rule._replace(site=site.number) for site in sites)
                        is_real = self._kind(constant) in _REALS
                        yield Mutant(constant, "value", 0.3 if is_real else 0.04, rules)

        def renamed(sites: Iterable[Site], donor: Site) -> tuple[Rule, ...]:
            return tuple(Rule(site.number, Op.COPY, _operand(donor)) for site in sites)

        for names in uses.values():
            integers = [sites for sites in names.values() if self._kind(sites[0]) in _INTEGERS]
            for sites in (sites for sites in integers if len(sites) > 1):
                donors = self._donors(sites[0], _INTEGERS)
                for donor in donors:
                    yield Mutant(
                        sites[0], "value", 0.7 / len(donors) ** 0.75, renamed(sites, donor)
                    )
        leaves: dict[object, list[Site]] = defaultdict(list)
        for site in self._sites:
            is_leaf = site.form == "literal" or (site.form == "name" and site.variable)
            if is_leaf and (self._kind(site) in _INTEGERS or site.form == "name"):
                leaves[site.cell, site.context.statement, site.line].append(site)
        divisions = (s for s in self._sites if s.operator in ("/", "%") and len(s.operands) == 2)
        for a, b in combinations(divisions, 2):
            if a.operator != b.operator and a.cell == b.cell and abs(a.line - b.line) <= 1:
                yield Mutant(a, "value", 0.5, (_other_division(a), _other_division(b)))
        for sites in leaves.values():
            yield from self._swaps(sites[:_MOST_SWAPPED])
            literals = [site for site in sites if site.text.isdigit()][:_MOST_SWAPPED]
            for a, b in permutations(literals, 2):
                yield Mutant(a, "value", 0.2, (_set(a, int(b.text)),))

    def _swaps(self, leaves: list[Site]) -> Iterator[Mutant]:
        def as_other(site: Site, other: Site) -> Rule:
            if other.variable:
                return Rule(site.number, Op.COPY, _operand(other.variable))
            return _set(site, int(other.text) if other.text.isdigit() else 0)

        for a, b in combinations(leaves, 2):
            if a.text == b.text or a.form != b.form or self._kind(a) != self._kind(b):
                continue
            swap = as_other(a, b), as_other(b, a)
            yield Mutant(a, "value", 0.4 if a.parent is b.parent else 0.25, swap)
            # Swapped axes often come with the other one's length.
            between = (c for c in leaves if a.number < c.number < b.number and c.form == "name")
            for third in (c for c in between if a.parent and c.parent is a.parent):
                for donor in (donors := self._donors(third, _INTEGERS)):
                    renamed = Rule(third.number, Op.COPY, _operand(donor))
                    yield Mutant(a, "value", 0.3 / len(donors) ** 0.75, (*swap, renamed))

    def _of_real_read(self, site: Site) -> Iterator[Mutant]:
        if self._kind(site) not in _REALS:
            return
        if site.operator == "/":
            for operation in (Op.UNLESS_NAN, Op.UNLESS_INFINITE):
                yield Mutant(site, "guard", 0.4, (_with(site, operation),))
        for other in self._by_function[site.context.function]:
            if other.form == "target" and other.text == site.text and other.line < site.line:
                rule = Rule(site.number, Op.COPY, last(other.number))
                yield Mutant(site, "stale", 0.3, (rule,), other)

    def _of_statement(self, site: Site) -> Iterator[Mutant]:
        stored = (
            site.operands[-1] if site.operands and site.form in ("variable", "assigned") else None
        )
        if stored and self._kind(site) in _REALS and self._kind(stored) in _INTEGERS:
            # As in `float m = 0`, where the literal's own type cannot hold what is needed.
            yield from (Mutant(site, "value", w, (rule,)) for w, rule in self._of_number(site))
        if site.form in _SWITCHES:
            change, weight = _SWITCHES[site.form]
            # The end of a block is where a barrier is most often forgotten.
            yield Mutant(site, change, weight * (1 + (site.text == "after")), (_set(site, 1),))
        elif site.form == "exit":
            yield from self._guards(site)
        elif site.form == "variable" and site.is_unset:
            yield from (Mutant(site, "unset", 1.0, (_set(site, start),)) for start in _STARTS[:2])
        elif site.form in ("reduction", "shuffle"):
            for how in (1, 2, 3)[: 2 + (site.form == "shuffle")]:
                weight = 0.7 if site.form == "shuffle" else 0.15
                yield Mutant(site, site.form, weight, (_set(site, how),))
        elif site.form == "assigned" and len(site.operands) == 2:
            yield from self._of_assignment(site, *site.operands)
        elif site.form == "end":
            yield from self._updates(site)
            yield from self._first_values(site)

    def _guards(self, point: Site) -> Iterator[Mutant]:
        """On a variable that the next statement uses."""
        names = set(re.findall(r"\w+", point.text))
        integers = [donor for donor in self._donors(point, _INTEGERS) if donor.form == "variable"]
        for variable in (v for v in point.context.scope if v.text in names):
            varies = variable.is_counter or len(variable.context.passes) > 1
            if not (varies or point.context.is_device):
                continue
            own, tests = _operand(variable), list[tuple[float, Op, Operand, float]]()
            if self._kind(variable) == Kind.REAL:
                tests = [(0.3, Op.EQUAL, CONSTANT, special) for special in (-math.inf, 0)]
            elif self._kind(variable) in _INTEGERS:
                tests = [(0.1, op, CONSTANT, 0) for op in (Op.LESS_EQUAL, Op.NOT_EQUAL)]
                for bound in (bound for bound in integers if bound is not variable):
                    weight = 0.2 / len(integers) ** 0.75
                    tests += [
                        (weight, op, _operand(bound), 0) for op in (Op.GREATER_EQUAL, Op.GREATER)
                    ]
            for weight, operation, other, constant in tests:
                rule = Rule(point.number, operation, own, other, constant)
                yield Mutant(point, "exit", weight, (rule,), variable)

    def _of_assignment(self, site: Site, target: Site, right: Site) -> Iterator[Mutant]:
        old, new = last(target.number), last(right.number)
        others = {"=": Rule(site.number, Op.COPY, new)} | {
            f"{symbol}=": Rule(site.number, _ARITHMETIC[symbol], old, new) for symbol in "+-*/"
        }
        for operator, rule in others.items():
            if operator != site.operator:
                yield Mutant(site, "assignment", 0.8 if operator in ("=", "+=") else 0.2, (rule,))
        yield Mutant(site, "extra", 0.15, (Rule(site.number, Op.COPY, old),))
        if site.operator == "=" and _LITERAL.fullmatch(right.text):
            for start, _ in site.context.passes[:-1]:
                rule = Rule(site.number, Op.COPY, old, scope=start.number, until=LATER_VISITS)
                yield Mutant(site, "repeated", 0.7, (rule,), start)
        if site.operator == "=" and all(read.text != site.text for read in right.within()):
            return
        variable = target.variable
        is_alias = (
            not variable
            or variable.is_member
            or re.search(r"[*&]|auto|View|span|static|thread_local", variable.declaration)
        )
        for call in self._sites if is_alias else ():
            is_other = call.context.function != site.context.function
            if (
                call.form == "skip"
                and is_other
                and re.split(r"\W", call.text)[0] in self._by_function
            ):
                rule = _set(target, 0, call.number)._replace(until=call.number + 1)
                yield Mutant(target, "reset", 0.3, (rule,), call)
        for depth, (start, _) in enumerate(site.context.passes, 1):
            if is_alias or variable in start.context.scope:
                for first in _STARTS[:3]:
                    rule = _set(target, first, start.number)
                    weight = 0.5 if first == 0 else 0.2
                    yield Mutant(
                        target,
                        "reset",
                        weight * 0.9 ** (len(site.context.passes) - depth),
                        (rule,),
                        start,
                    )
        for donor in self._donors(site, _REALS) if self._kind(site) in _REALS else ():
            rule = Rule(target.number, Op.MULTIPLY, SELF, _operand(donor), scope=donor.number)
            yield Mutant(target, "rescale", 0.06, (rule,), donor)

    def _updates(self, end: Site) -> Iterator[Mutant]:
        """Something that the block reads, and that lives on, takes a value that it worked out."""
        own = end.context.scope[int(end.operator) :]
        reals = [variable for variable in own if self._kind(variable) in _REALS]
        inside = [
            site
            for site in self._by_function[end.context.function]
            if own
            and own[0].context.statement <= site.context.statement
            and site.number < end.number
        ]
        written = {site.text for site in inside if site.form == "target"}
        read = {
            site.text: site if site.form == "element" else site.variable
            for site in inside
            if site.form in ("name", "element") and self._kind(site) in _REALS
            if site.variable not in own and site.text not in written
            if not (site.variable and "const" in site.variable.declaration)
        }
        for target in filter(None, read.values()):
            for source in reals:
                rule = Rule(end.number, Op.STORE, live(target.number), _operand(source))
                yield Mutant(end, "update", 0.3, (rule,), target)

    def _first_values(self, end: Site) -> Iterator[Mutant]:
        """A method that gives some members their first values may have left one out."""
        own = self._by_function[end.context.function]
        stores = [site for site in own if site.form == "assigned" and site.variable]
        if not any(_LITERAL.fullmatch(site.operands[-1].text) for site in stores if site.operands):
            return
        for member in end.context.scope if len(end.context.passes) == 1 else ():
            is_set = any(site.variable is member for site in stores)
            if member.is_member and self._kind(member) == Kind.REAL and not is_set:
                for first in _STARTS[:2]:
                    rule = Rule(end.number, Op.STORE, live(member.number), CONSTANT, first)
                    yield Mutant(end, "update", 0.4, (rule,), member)
