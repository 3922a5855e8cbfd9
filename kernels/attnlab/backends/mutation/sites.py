"""The places in a cell at which the runtime sees a value."""

from dataclasses import dataclass, field
from typing import Literal

Form = Literal[
    # An expression that is read.
    "name", "literal", "element", "call", "binary", "unary", "choice", "other",
    "variable",  # as it comes into scope
    "constant",  # a macro, a global or a built-in, which a mutant may use anywhere
    "target",  # the left side of an assignment, before it
    "assigned",  # and after it
    "pass",  # the start of a loop's body, or of a function's
    "end",  # of a block
    "skip",  # before a statement that may be left out
    "done",  # and after it
    "jump",  # a break, continue or return that may be another of them
    "exit",  # between two statements, where a guard may leave the loop's pass or the function
    "clear",  # before a statement that appends to a vector, which may be emptied first
    "copy",  # at the end of a variable's block, where it may be stored back in its element
    "reduction",  # a lane's value that may be combined with the rest of its warp's
    "shuffle",  # one that may be of another kind
    "twin",  # a member or an array, for which another that is declared alike may stand
    "barrier",  # where a block's threads may be made to wait, or the host for the device
]  # fmt: skip
READS = ("name", "literal", "element", "call", "binary", "unary", "choice", "other")
LAUNCH = "<<<>>>"  # as the callee of a launch's sizes

# What an expression is for.
Role = Literal["value", "index", "start", "bound", "step", "condition", "size", "launch"]


@dataclass(frozen=True)
class Context:
    function: str = ""
    is_device: bool = False
    scope: tuple["Site", ...] = ()  # the variables, outermost first
    # The start of each enclosing loop or function, with the line of its statement that leads here.
    passes: tuple[tuple["Site", int], ...] = ()
    guards: tuple["Site", ...] = ()  # the conditions of the enclosing loops and ifs
    parallel: int = 0  # the line of the enclosing `omp parallel`
    statement: int = 0  # where it starts, in bytes

    def variable(self, name: str) -> "Site | None":
        return next((site for site in reversed(self.scope) if site.text == name), None)


@dataclass(eq=False)
class Site:
    number: int
    form: Form
    cell: str
    line: int
    text: str
    context: Context = field(repr=False)
    role: Role = "value"
    operator: str = ""  # or the name of the function that is called
    operands: list["Site"] = field(default_factory=list, repr=False)
    parent: "Site | None" = field(default=None, repr=False)
    declaration: str = ""  # of a variable: its type and qualifiers, as written
    is_copy: bool = False  # a variable of a range-based for that is no reference
    is_member: bool = False  # a variable of the class whose method this is
    is_unset: bool = False  # a variable with no initialiser
    is_counter: bool = False  # a loop's variable
    limits: list["Site"] = field(default_factory=list, repr=False)  # that end or advance a counter
    # Of a pass: the first and the last line of each statement in its body.
    statements: list[tuple[int, int]] = field(default_factory=list, repr=False)
    choices: int = 0  # of a reduction, a shuffle or a twin: the alternatives, numbered from 1
    position: int | None = None  # of a parameter
    callee: tuple[str, int] | None = None  # of an argument: the function, and its position
    is_shown: bool = False  # its values are what its line assigns or returns

    @property
    def variable(self) -> "Site | None":
        """That this name, element or target is, or is a part of."""
        name = self.text.lstrip("*(& ")
        length = next((n for n, c in enumerate(name) if not (c.isalnum() or c == "_")), len(name))
        return self.context.variable(name[:length])

    def within(self) -> list["Site"]:
        """This site, and all that it is worked out from in its own statement."""
        return [self, *(site for operand in self.operands for site in operand.within())]
