"""A backward slice: all that the values at some sites were worked out from."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from attnlab.backends.mutation.sites import Site

_FILLS = re.compile(r"[mM]em(set|cpy)|^fill")


def _identity(variable: Site | None) -> object:
    """A member has a site in each method."""
    return variable.text if variable and variable.is_member else variable


class Slicer:
    def __init__(self, sites: Sequence[Site]) -> None:
        self._assignments: dict[object, list[Site]] = defaultdict(list)
        self._results: dict[str, list[Site]] = defaultdict(list)
        self._calls: dict[str, list[Site]] = defaultdict(list)
        self._constants = {site.text: site for site in sites if site.form == "constant"}
        destination = None  # of the call whose arguments these are
        for site in sites:
            if site.form == "assigned":
                self._assignments[_identity(site.variable)].append(site)
            elif site.is_shown and site.form != "variable":
                self._results[site.context.function].append(site)
            if site.callee and site.callee[1] == 0:
                destination = site.variable
            if site.callee and site.role == "size" and _FILLS.search(site.callee[0]):
                self._assignments[_identity(destination)].append(site)
            if site.callee:
                self._calls[site.callee[0]].append(site)

    def _sources(self, site: Site, through_stores: bool) -> Iterator[Site]:
        yield from site.operands
        if site.form == "variable":
            yield from self._assignments[_identity(site)] if through_stores else ()
            if site.is_counter:
                yield from site.limits
            if site.position is not None:
                calls = self._calls[site.context.function]
                yield from (
                    each for each in calls if each.callee == (site.context.function, site.position)
                )
        elif site.form in ("name", "element", "target", "call"):
            yield from filter(None, [site.variable or self._constants.get(site.text)])
            yield from self._results[site.operator] if site.form == "call" else ()

    def distances(self, seeds: Iterable[Site], through_stores: bool = True) -> dict[Site, int]:
        """How many lines lie between each site of the slice and a seed, nearest first."""
        found = dict.fromkeys(seeds, 0)
        waiting = deque(found)
        while waiting:
            site = waiting.popleft()
            for source in (
                source for source in self._sources(site, through_stores) if source not in found
            ):
                is_beside = (source.cell, source.line) == (site.cell, site.line)
                found[source] = found[site] + (not is_beside)
                waiting.appendleft(source) if is_beside else waiting.append(source)
        return found
