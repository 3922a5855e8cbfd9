"""What a traced call is asked to count, and what it counted."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from attnlab.errors import Finding
from attnlab.units import format_bytes

LINE_BYTES = 64
GRADING_CACHE_BYTES = 64 * 1024
MAX_CACHE_BYTES = 2**28
MAX_RECORDED = 1_000_000
_WORK_FOR_TURNS = 5000


@dataclass(frozen=True)
class TraceSettings:
    cache_bytes: int = GRADING_CACHE_BYTES  # 0 simulates no cache
    ways: int | None = None  # None is fully associative
    find_races: bool = True
    record: int = 0
    interleave: bool = False  # threads take short turns, and do not each run to a barrier
    is_sealed: bool = False  # it stops at an access that the counts would miss, or be altered by

    def __post_init__(self) -> None:
        for name, top in (("cache_bytes", MAX_CACHE_BYTES), ("record", MAX_RECORDED)):
            value = getattr(self, name)
            if not isinstance(value, numbers.Integral) or not 0 <= int(value) <= top:
                raise ValueError(f"{name} must be an integer from 0 to {top:,}, not {value!r}")
        if self.ways is not None and (not isinstance(self.ways, int) or self.ways < 1):
            raise ValueError(f"ways must be a positive integer or None, not {self.ways!r}")
        if self.cache_bytes % (step := LINE_BYTES * (self.ways or 1)):
            raise ValueError(f"cache_bytes must be a multiple of {step}, not {self.cache_bytes}")

    def words(self) -> list[int]:
        lines = int(self.cache_bytes) // LINE_BYTES
        switches = self.find_races, self.record, self.interleave, self.is_sealed
        return [lines, self.ways or lines, *map(int, switches)]


@dataclass(frozen=True)
class Counts:
    """The same on every machine, to within what compilers differ by."""

    cache_bytes: int
    traffic_bytes: int  # fetched into the simulated cache
    traffic_by_tensor: dict[str, int]
    heap_bytes: int  # at its peak
    stack_bytes: int  # at its deepest, summed over threads
    static_bytes: int  # written outside the tensors, the heap and the stacks
    work_by_thread: list[int]  # loads and stores
    longest_path: int  # loads and stores that no number of cores could overlap
    elements_read: dict[str, int]  # distinct ones, by tensor
    elements_written: dict[str, int]
    # With several threads: reads outside parallel regions, and distinct ones by a thread in them.
    serial_reads: dict[str, int]
    most_read_by_a_thread: dict[str, int]
    vector_fmas: int
    fma_distance: int  # the median number of vec::fma calls from a result to its use, up to 16
    findings: tuple[Finding, ...]  # the first race, and the first read of unwritten memory
    # The recorded accesses to tensors: fields tensor, offset, write, miss and thread.
    accesses: np.ndarray = field(repr=False, compare=False)

    @property
    def scratch_bytes(self) -> int:
        return self.heap_bytes + self.stack_bytes + self.static_bytes

    @property
    def busiest_share(self) -> float:
        """1.0 for serial code; 0.25 for work spread evenly over four threads."""
        return self.longest_path / max(sum(self.work_by_thread), 1)

    @property
    def is_lopsided(self) -> bool:
        """Several threads had work enough to take turns at, and one did nearly all of it."""
        work = self.work_by_thread
        return len(work) > 1 and max(work) > max(0.9 * sum(work), _WORK_FOR_TURNS)

    def finding(self, kind: str) -> Finding | None:
        return next((finding for finding in self.findings if finding.kind == kind), None)

    def __repr__(self) -> str:
        lines = []
        if self.cache_bytes:
            parts = (f"{name} {format_bytes(n)}" for name, n in self.traffic_by_tensor.items())
            through = f"through a {format_bytes(self.cache_bytes)} cache ({', '.join(parts)})"
            lines.append(f"traffic  {format_bytes(self.traffic_bytes)} {through}")
        lines.append(f"scratch  {format_bytes(self.scratch_bytes)}")
        if len(self.work_by_thread) > 1:
            spread = f"the longest path holds {self.busiest_share:.0%} of the work"
            lines.append(f"threads  {len(self.work_by_thread)}; {spread}")
        return "\n".join([*lines, *map(str, self.findings)])

    @classmethod
    def from_reply(
        cls,
        raw: Mapping[str, Any],
        tensors: Sequence[str],
        settings: TraceSettings,
        findings: tuple[Finding, ...],
    ) -> "Counts":
        def by_tensor(key: str, unit: int = 1) -> dict[str, int]:
            return {name: count * unit for name, count in zip(tensors, raw[key], strict=True)}

        tensor, offset, write, miss, thread = np.array(raw["log"], np.int64).reshape(-1, 5).T
        accesses = np.rec.fromarrays(  # type: ignore[call-overload]
            [np.array(tensors, str)[tensor], offset, write.astype(bool), miss.astype(bool), thread],
            names=["tensor", "offset", "write", "miss", "thread"],
        )
        fmas_so_far = np.cumsum(raw["fma_distances"])
        return cls(
            cache_bytes=settings.cache_bytes,
            traffic_bytes=raw["misses"] * LINE_BYTES,
            traffic_by_tensor=by_tensor("tensor_misses", LINE_BYTES),
            heap_bytes=raw["heap_bytes"],
            stack_bytes=raw["stack_bytes"],
            static_bytes=raw["static_bytes"],
            work_by_thread=raw["work"],
            longest_path=raw["longest_path"],
            elements_read=by_tensor("elements_read"),
            elements_written=by_tensor("elements_written"),
            serial_reads=by_tensor("serial_reads"),
            most_read_by_a_thread=by_tensor("most_read_by_a_thread"),
            vector_fmas=int(fmas_so_far[-1]),
            fma_distance=int(np.searchsorted(fmas_so_far, fmas_so_far[-1] / 2)),
            findings=findings,
            accesses=accesses,
        )
