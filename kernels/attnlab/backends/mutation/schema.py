"""A mutant schema: one text of an answer that can behave as any of its mutants."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from attnlab.backends.mutation.macros import expanded
from attnlab.backends.mutation.parsing import ParsedCell, declared_name, descendants, parts
from attnlab.backends.mutation.sites import Site
from attnlab.backends.mutation.statements import CellWriter
from attnlab.backends.mutation.twins import member_twins
from attnlab.building.source import Source


@dataclass(frozen=True)
class Schema:
    source: Source  # with its hooks
    sites: list[Site]


def _reference_parameters(cells: list[ParsedCell]) -> dict[str, set[int]]:
    """For each function and named lambda, the positions of those that it can write through."""
    references: dict[str, set[int]] = defaultdict(set)
    for cell in cells:
        for node in descendants(cell.root, "function_definition", "lambda_expression"):
            owner = node.parent if node.type == "lambda_expression" else node
            name = declared_name(owner.child_by_field_name("declarator") if owner else None)
            declarator = node.child_by_field_name("declarator")
            if name and declarator:
                listed = next(descendants(declarator, "parameter_list"), None)
                texts = map(cell.text, parts(listed) if listed else [])
                references[cell.text(name)] |= {
                    n for n, text in enumerate(texts) if re.match(r"(?!const\b[^*]*$).*&", text)
                }
    return dict(references)


def schema_of(source: Source, is_cuda: bool, left_alone: Collection[tuple[str, int]]) -> Schema:
    """`left_alone` has the cell and number of each line that must get no hook."""
    cells = [ParsedCell(expanded(cell)) for cell in source.cells]
    references, sites, written = _reference_parameters(cells), list[Site](), []
    twins = member_twins(cells)
    for parsed in cells:
        lines = {line for name, line in left_alone if name == parsed.cell.name}
        code = CellWriter(parsed, sites, references, twins, lines).write(source.name, is_cuda)
        written.append(replace(parsed.cell, code=code, includes=()))
    return Schema(replace(written[-1], includes=tuple(written[:-1])), sites)
