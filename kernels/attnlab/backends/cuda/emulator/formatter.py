"""Names the threads and the memory in the emulator's records."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from attnlab.running.findings import AddressContext, Raw, Words
from attnlab.running.lines import LineTable
from attnlab.units import format_bytes

SPACES = ("global", "shared", "constant", "managed", "pinned")
VERBS = ("reads", "writes", "atomically updates")


@dataclass
class RecordFormatter:
    """Makes sense of the records of one run."""

    context: AddressContext

    @property
    def lines(self) -> LineTable:
        return self.context.lines

    def name(self, region: Raw | None, address: int | None = None) -> str:
        if not region:
            return "memory"
        if region["tensor"] >= 0:
            place = self.context.tensor_at(region["begin"] if address is None else address)
            return place[0] if place else "a tensor"
        if region["name"]:
            return str(region["name"])
        if not (origin := self.lines.line(region["frames"])):
            return "a buffer"
        # Inside a helper, every buffer has the same name.
        variable = re.search(r"Malloc\w*\([^,]*&\s*([\w.]+)\s*[,)]", origin.text)
        if variable and not origin.callers:
            return variable[1]
        return f"the buffer from line {(origin.callers or [origin])[-1].line}"

    def element(self, raw: Raw) -> str:
        """Such as "byte 12 of tile"."""
        region, address = raw["region"], raw["address"]
        if region["tensor"] >= 0 and (place := self.context.tensor_at(address)):
            return f"element {place[1]} of {place[0]}"
        return f"byte {address - region['begin']} of {self.name(region)}"


def _index(xyz: Sequence[int], size: Sequence[int]) -> str:
    """With as many axes as the block or the grid has."""
    x, y, z = xyz
    return f"({x}, {y}, {z})" if size[2] > 1 else f"({x}, {y})" if size[1] > 1 else str(x)


def thread_of(raw: Raw, prefix: str = "") -> str:
    return f"thread {_index(raw[f'{prefix}thread'], raw['block_size'])}"


def block_of(raw: Raw, prefix: str = "") -> str:
    return f"block {_index(raw[f'{prefix}block'], raw['grid_size'])}"


def who(raw: Raw, prefix: str = "") -> str:
    return f"{thread_of(raw, prefix)} of {block_of(raw, prefix)}" if "thread" in raw else "the host"


def does(raw: Raw) -> str:
    return f"{who(raw)} {VERBS[raw['op']]}"


def says(kind: str, template: str) -> Callable[[Raw, RecordFormatter], Words]:
    """`template` may name the record's fields, and who, does and memory."""

    def explain(raw: Raw, formatter: RecordFormatter) -> Words:
        extra = {"who": who(raw), "memory": formatter.name(raw.get("region"), raw.get("address"))}
        extra["does"] = does(raw) if "op" in raw else ""
        extra["size"] = format_bytes(raw["bytes"] % 2**64) if "bytes" in raw else ""
        return kind, template.format(**raw, **extra)

    return explain
