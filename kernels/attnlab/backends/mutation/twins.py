"""Members and arrays that are declared alike, so that one may have been meant for another.

The runtime can swap two variables by their addresses. These it has never seen, or cannot tell apart
by type, so the schema spells out each alternative.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from attnlab.backends.mutation.parsing import ParsedCell, declared_name, descendants, parts
from attnlab.backends.mutation.sites import Context

MOST_TWINS = 5
# The members of View, Options and dim3, which a class of the answer's own may have too.
_TAKEN = ("data", "shape", "stride", "scale", "causal", "tile_q", "tile_k", "size", *"xyzw")


def member_twins(cells: Iterable[ParsedCell]) -> dict[str, list[str]]:
    """For each data member whose name only one class has, that class's others of its type."""
    alike: dict[object, list[str]] = defaultdict(list)
    for cell in cells:
        for body in descendants(cell.root, "field_declaration_list"):
            for member in (part for part in parts(body) if part.type == "field_declaration"):
                declarators = member.children_by_field_name("declarator")
                for declarator in declarators:
                    if (name := declared_name(declarator)) and "(" not in cell.text(declarator):
                        head = cell.between(member.start_byte, declarators[0].start_byte)
                        shape = cell.text(declarator).replace(cell.text(name), "", 1)
                        alike[body.id, "".join((head + shape).split())].append(cell.text(name))
    names = [name for group in alike.values() for name in group]
    return {
        name: [other for other in group if other != name][:MOST_TWINS]
        for group in alike.values()
        for name in group
        if names.count(name) == 1 and name not in _TAKEN
    }


def array_twins(name: str, context: Context, is_indexed: bool) -> list[str]:
    """Once they are indexed, the first extents need not agree."""

    def kind(declaration: str) -> str:
        return re.sub(r"\[[^\]]*\]", "[]", declaration, count=1) if is_indexed else declaration

    if not (own := context.variable(name)) or "[" not in own.declaration:
        return []
    visible = (v for v in context.scope if v is not own and context.variable(v.text) is v)
    return [v.text for v in visible if kind(v.declaration) == kind(own.declaration)][:MOST_TWINS]
