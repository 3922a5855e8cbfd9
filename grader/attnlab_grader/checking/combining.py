"""Cases that have several families' difficulties at once, such as a mask and a negative scale."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attnlab_grader.exercises.model import Case


def combined(cases: Mapping[str, Sequence[Case]]) -> Iterator[tuple[list[str], Case]]:
    """Each pair of lengths once, with other families' settings, and the names of all those.

    Each setting's values take turns. No seed has a say, so a mark is the same with any.
    """
    first_with: dict[str, dict[Any, Case]] = {}
    shapes: dict[object, Case] = {}
    for case in (case for own in cases.values() for case in own):
        for name, value in case.settings.items():
            first_with.setdefault(name, {}).setdefault(value, case)
        if case.with_settings:
            shapes.setdefault(case.lengths, case)
    for turn, case in enumerate(shapes.values()):
        settings, sources = {}, {id(case.arguments)}  # several families may share a call
        for name, known in first_with.items():
            others = [value for value in known if value != case.settings[name]] or list(known)
            settings[name] = others[turn % len(others)]
            sources.add(id(known[settings[name]].arguments))
        if case.with_settings and (other := case.with_settings(**settings)):
            yield [n for n, own in cases.items() if sources & {id(c.arguments) for c in own}], other
